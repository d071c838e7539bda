"""The `outcomes` section of the configuration, and the judge's rubric."""

import re
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    HttpUrl,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

from outrider_core.settings import Section
from outrider_outcomes.pattern import Pattern


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", text):
        raise ValueError("expected up to 64 letters, digits, dots, dashes or underscores")
    return text


def _expression(text: str) -> str:
    Pattern(text, for_text=True)
    return text


def _fits_a_header(key: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]*", key.get_secret_value().strip()):
        raise ValueError("expected printable ASCII without spaces")
    return key


Word = Annotated[str, AfterValidator(_word)]
Expression = Annotated[str, AfterValidator(_expression)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Title = Annotated[str, Field(max_length=64, pattern=r"^\PC+$")]
Sentence = Annotated[str, Field(min_length=1)]


class Rubric(Section):
    name: Title = "default"
    """The rubric's name, which its scores carry."""
    version: Title | None = None
    """Only scores under one version are compared. If unset, a hash of the rubric."""
    instructions: str = ""
    """What the judge should know about the agent and its users."""
    criteria: Annotated[dict[Word, Sentence], Field(min_length=1, max_length=20)]
    """Each criterion's name, and a sentence that is true of a good response."""


class JudgeSettings(Section):
    endpoint: HttpUrl
    """The base URL of an OpenAI-compatible API, such as `https://api.openai.com/v1`."""
    model: Annotated[str, Field(min_length=1, max_length=256)]
    """The model that grades."""
    api_key: Annotated[SecretStr, AfterValidator(_fits_a_header)] | None = None
    """The key for that API."""
    rubric: Rubric = Rubric(criteria={"helpfulness": "The response gives the user what the request asked for."})
    """These keys, or the name of a YAML file that has them, relative to the configuration. If unset, there is one
    criterion, `helpfulness`.
    """
    agents: list[str] | None = None
    """The agents whose runs are judged. If unset, all."""
    sample_rate: Fraction = 1
    """The share of records that are judged."""
    usd_per_day: NonNegativeFloat = 1
    """The most that the judge may spend in a UTC day, on all replicas together."""
    concurrency: Annotated[int, Field(ge=1, le=64)] = 2
    """The most calls at a time, on each replica."""
    timeout_seconds: Annotated[float, Field(gt=0, le=3_600)] = 60
    """How long one call may take."""
    max_characters: Annotated[int, Field(ge=100)] = 8_000
    """A longer request or response loses its middle before it is sent."""
    max_tokens: PositiveInt = 2_000
    """The longest answer, reasoning included."""
    json_schema: bool = True
    """Set it to `false` for an endpoint that refuses `response_format`."""


class Rule(Section):
    """A check of the response. It scores 1 if all that is given holds, else 0."""

    agent: str | None = None
    """The agent whose responses are checked. If unset, all."""
    matches: Expression | None = None
    """A regular expression that the response must contain."""
    never_matches: Expression | None = None
    """A regular expression that the response must not contain."""
    max_characters: PositiveInt | None = None
    """The longest response that passes."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.matches or self.never_matches or self.max_characters):
            raise ValueError("expected at least one of matches, never_matches, max_characters")
        return self


class Scale(Section):
    worst: float
    """The value that scores 0."""
    best: float
    """The value that scores 1."""

    @model_validator(mode="after")
    def _differ(self) -> Self:
        if self.worst == self.best:
            raise ValueError("worst and best must differ")
        return self


class OutcomeSettings(Section):
    enabled: bool = True
    """Whether each finished trajectory gets a record."""
    max_days: PositiveFloat = 90
    """How long records are kept."""
    max_size: ByteSize = ByteSize(2 * 10**9)
    """Past this size the oldest records go, whatever their age."""
    built_in_rules: bool = True
    """Whether `answered`, `no_refusal`, `no_secret` and `no_loop` score each record."""
    rules: dict[Word, Rule] = Field(default_factory=dict)
    """Your own checks of the response, by name. Each scores 1 if all that it asks holds, else 0."""
    signals: dict[Word, Fraction] = Field(default_factory=dict)
    """The score for each feedback signal, added to the built-in ones or in their place."""
    evaluations: dict[str, Scale] = Field(default_factory=dict)
    """The scale of each evaluation event whose values do not run from 0 to 1, by its name."""
    judge: JudgeSettings | None = None
    """A model that grades requests and responses. It is off unless this section is given."""
