"""The settings that decide how spans are read, priced and graded."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from outrider_core.dialects.keys import KEYS
from outrider_core.step import Kind


class Section(BaseModel):
    """A part of the configuration file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


Price = Annotated[Decimal, Field(ge=0)]


class OwnPrice(Section):
    """US dollars per million tokens. Cache rates default to the input rate."""

    input: Price
    output: Price = Decimal(0)
    cache_read: Price | None = None
    cache_write: Price | None = None
    cache_write_1h: Price | None = None


class AssumedPrice(Section):
    """What a budget charges for a call that has no price: per million tokens, or per call where usage is unknown."""

    input: NonNegativeFloat = 5
    output: NonNegativeFloat = 25
    call: NonNegativeFloat = 0.01


class PriceSettings(Section):
    assumed: AssumedPrice = AssumedPrice()
    aliases: dict[str, str] = {}
    models: dict[str, OwnPrice] = {}


class GradeBands(Section):
    """The number of model calls at which each grade begins."""

    middle: PositiveInt = 5
    heavy: PositiveInt = 15

    @model_validator(mode="after")
    def _ascend(self) -> Self:
        if self.heavy <= self.middle:
            raise ValueError("heavy must be greater than middle")
        return self


class Budget(Section):
    """Limits that hold in each scope apart. `agent`, `environment` and `tenant` narrow where; left out, everywhere."""

    agent: str | None = None
    environment: str | None = None
    tenant: str | None = None
    usd_per_hour: NonNegativeFloat | None = None
    usd_per_day: NonNegativeFloat | None = None
    usd_per_month: NonNegativeFloat | None = None
    usd_per_trajectory: NonNegativeFloat | None = None
    tokens_per_trajectory: PositiveInt | None = None
    llm_calls_per_trajectory: PositiveInt | None = None
    seconds_per_trajectory: PositiveFloat | None = None
    action: Literal["stop", "alert"] = "stop"

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        limits = [name for name in type(self).model_fields if "_per_" in name]
        if all(getattr(self, name) is None for name in limits):
            raise ValueError(f"expected at least one of {', '.join(limits)}")
        return self


class ServiceSettings(Section):
    agent: str | None = None
    content: bool | None = None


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
    services: dict[str, ServiceSettings] = {}
    attributes: dict[Fact, OneOrMore] = {}
    span_names: dict[str, SpanKind] = {}
    prices: PriceSettings = PriceSettings()
    grades: GradeBands = GradeBands()
    budgets: list[Budget] = []

    def attribute_keys(self) -> dict[str, tuple[str, ...]]:
        """For each fact, the attributes that may hold it: the user's first."""
        return {fact: (*self.attributes.get(fact, ()), *known) for fact, known in KEYS.items()}

    def keeps_content(self, service: str) -> bool:
        own = self.services.get(service)
        return self.content if own is None or own.content is None else own.content

    def default_agent(self, service: str) -> str:
        own = self.services.get(service)
        return (own and own.agent) or service
