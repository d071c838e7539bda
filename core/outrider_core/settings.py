"""The settings that decide how spans are read, priced and graded."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from outrider_core.dialects.keys import KEYS
from outrider_core.step import Kind

# A small number alone has lost its unit.
_SIZE = re.compile(r"\s*(?:\d*\.?\d+\s*[A-Za-z]+|\d{4,})\s*")


class Section(BaseModel):
    """A part of the configuration file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _whole_size(cls, given: object, field: ValidationInfo) -> object:
        """Pydantic reads only as far as it understands: `1,5GB` would be one byte, and retention would delete all."""
        is_size = cls.model_fields[field.field_name or ""].annotation is ByteSize
        if is_size and isinstance(given, str) and not _SIZE.fullmatch(given):
            raise ValueError("expected a size with its unit, such as 500MB or 1.5GB")
        return given


Price = Annotated[Decimal, Field(ge=0)]


class OwnPrice(Section):
    """US dollars per million tokens. Cache rates default to the input rate."""

    input: Price
    """For input tokens."""
    output: Price = Decimal(0)
    """For output tokens."""
    cache_read: Price | None = None
    """For tokens read from the prompt cache. If unset, the input rate."""
    cache_write: Price | None = None
    """For tokens written to the prompt cache. If unset, the input rate."""
    cache_write_1h: Price | None = None
    """For tokens written to the cache for an hour. If unset, the `cache_write` rate."""


class AssumedPrice(Section):
    """What a budget charges for a call that has no price: per million tokens, or per call where usage is unknown."""

    input: NonNegativeFloat = 5
    """US dollars per million input tokens."""
    output: NonNegativeFloat = 25
    """US dollars per million output tokens."""
    call: NonNegativeFloat = 0.01
    """US dollars per call whose usage is unknown."""


class PriceSettings(Section):
    assumed: AssumedPrice = AssumedPrice()
    """What budgets charge for a call that has no price."""
    aliases: dict[str, str] = {}
    """Maps a name in a request or response to the model to price it as."""
    models: dict[str, OwnPrice] = {}
    """Your own prices by model, in US dollars per million tokens."""


class GradeBands(Section):
    """The number of model calls at which each grade begins."""

    middle: PositiveInt = 5
    """The number of model calls at which `middle` begins."""
    heavy: PositiveInt = 15
    """The number at which `heavy` begins, which must be the greater."""

    @model_validator(mode="after")
    def _ascend(self) -> Self:
        if self.heavy <= self.middle:
            raise ValueError("heavy must be greater than middle")
        return self


class Budget(Section):
    """Limits that hold in each scope apart. `agent`, `environment` and `tenant` narrow where; left out, everywhere."""

    agent: str | None = None
    """The agent that it limits. If unset, each agent separately."""
    environment: str | None = None
    """The environment in which it applies. If unset, each one separately."""
    tenant: str | None = None
    """The tenant for which it applies. If unset, each one separately."""
    usd_per_hour: NonNegativeFloat | None = None
    """The agent's spend in the last 60 minutes."""
    usd_per_day: NonNegativeFloat | None = None
    """The agent's spend in the UTC day."""
    usd_per_month: NonNegativeFloat | None = None
    """The agent's spend in the UTC month."""
    usd_per_trajectory: NonNegativeFloat | None = None
    """The cost of one run."""
    tokens_per_trajectory: PositiveInt | None = None
    """The input and output tokens of one run."""
    llm_calls_per_trajectory: PositiveInt | None = None
    """The model calls of one run."""
    seconds_per_trajectory: PositiveFloat | None = None
    """The duration of one run, without its waits for people."""
    action: Literal["stop", "alert"] = "stop"
    """`alert` only reports what `stop` would have stopped."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        limits = [name for name in type(self).model_fields if "_per_" in name]
        if all(getattr(self, name) is None for name in limits):
            raise ValueError(f"expected at least one of {', '.join(limits)}")
        return self


class ServiceSettings(Section):
    agent: str | None = None
    """The agent for work whose spans name none. If unset, the service's name."""
    content: bool | None = None
    """Takes the place of `content` for this service."""


SPAN_KINDS = {
    kind.name.lower(): kind
    for kind in (Kind.AGENT, Kind.WORKFLOW, Kind.MODEL, Kind.TOOL, Kind.RETRIEVAL, Kind.THOUGHT, Kind.NODE)
}


def _one_of(words: Collection[str]) -> AfterValidator:
    def check(word: str) -> str:
        if word not in words:
            raise ValueError(f"expected one of {', '.join(sorted(words))}")
        return word

    return AfterValidator(check)


Fact = Annotated[str, _one_of(KEYS)]
SpanKind = Annotated[str, _one_of(SPAN_KINDS)]
OneOrMore = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class CoreSettings(Section):
    content: bool = True
    """Whether prompts, answers, arguments and results are stored. They are forwarded either way."""
    services: dict[str, ServiceSettings] = {}
    """Settings for single services, by `service.name`."""
    attributes: dict[Fact, OneOrMore] = {}
    """Maps a fact, such as `session_id`, to your own attributes, which are tried before the built-in ones."""
    span_names: dict[str, SpanKind] = {}
    """Maps a span's name to `agent`, `workflow`, `model`, `tool`, `retrieval`, `thought` or `node`."""
    prices: PriceSettings = PriceSettings()
    """Additions to the built-in price list. They reload when the file changes."""
    grades: GradeBands = GradeBands()
    """How trajectories are graded, unless their SDK gives bands of its own."""
    budgets: list[Budget] = []
    """Each entry needs at least one limit, and all that match apply. They reload when the file changes."""

    def attribute_keys(self) -> dict[str, tuple[str, ...]]:
        """For each fact, the attributes that may hold it: the user's first."""
        return {fact: (*self.attributes.get(fact, ()), *known) for fact, known in KEYS.items()}

    def keeps_content(self, service: str) -> bool:
        own = self.services.get(service)
        return self.content if own is None or own.content is None else own.content

    def default_agent(self, service: str) -> str:
        own = self.services.get(service)
        return (own and own.agent) or service
