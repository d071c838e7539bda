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
Sentence = Annotated[str, Field(min_length=1)]


class Rubric(Section):
    name: Word = "default"
    version: Word | None = None  # else a hash of the rubric
    instructions: str = ""
    criteria: Annotated[dict[Word, Sentence], Field(min_length=1, max_length=20)]


class JudgeSettings(Section):
    endpoint: HttpUrl
    model: Annotated[str, Field(min_length=1, max_length=256)]
    api_key: Annotated[SecretStr, AfterValidator(_fits_a_header)] | None = None
    rubric: Rubric = Rubric(criteria={"helpfulness": "The response gives the user what the request asked for."})
    agents: list[str] | None = None
    sample_rate: Fraction = 1
    usd_per_day: NonNegativeFloat = 1
    concurrency: Annotated[int, Field(ge=1, le=64)] = 2
    timeout_seconds: Annotated[float, Field(gt=0, le=3_600)] = 60
    max_characters: Annotated[int, Field(ge=100)] = 8_000
    max_tokens: PositiveInt = 2_000
    json_schema: bool = True


class Rule(Section):
    """A check of the response. It scores 1 if all that is given holds, else 0."""

    agent: str | None = None
    matches: Expression | None = None
    never_matches: Expression | None = None
    max_characters: PositiveInt | None = None

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.matches or self.never_matches or self.max_characters):
            raise ValueError("expected at least one of matches, never_matches, max_characters")
        return self


class Scale(Section):
    worst: float
    best: float

    @model_validator(mode="after")
    def _differ(self) -> Self:
        if self.worst == self.best:
            raise ValueError("worst and best must differ")
        return self


class OutcomeSettings(Section):
    enabled: bool = True
    max_days: PositiveFloat = 90
    max_size: ByteSize = ByteSize(2 * 10**9)
    built_in_rules: bool = True
    rules: dict[Word, Rule] = Field(default_factory=dict)
    signals: dict[Word, Fraction] = Field(default_factory=dict)
    evaluations: dict[str, Scale] = Field(default_factory=dict)
    judge: JudgeSettings | None = None
