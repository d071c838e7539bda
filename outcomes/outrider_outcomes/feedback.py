"""What a user said about a run, or did next."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from outrider_core.dialects.values import as_name
from outrider_core.words import parse_trajectory_id
from outrider_outcomes.settings import OutcomeSettings, Word
from outrider_outcomes.text import MAX_COMMENT, redacted
from outrider_store.outcome_arrivals import Remark, remark_id

ASKED_AGAIN = "asked_again"
# Milder than 0 and 1, since an inference may be wrong.
_SIGNALS = {
    **dict.fromkeys((ASKED_AGAIN, "retried", "regenerated", "abandoned", "escalated", "rejected"), 0.25),
    "edited": 0.5,
    **dict.fromkeys(("accepted", "copied", "completed"), 0.9),
}


def signal_score(signal: str, settings: OutcomeSettings) -> float | None:
    return settings.signals.get(signal, _SIGNALS.get(signal))


def _in_range(given: object) -> object:
    try:
        score = float(given)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        score = None
    if score is None or isinstance(given, bool) or not 0 <= score <= 1:
        raise ValueError(f"expected a number from 0 to 1, not {str(given)[:40]}")
    return score


class Feedback(BaseModel):
    # A misspelt `score` would otherwise be lost without a word.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    trajectory_id: str | None = None
    """The run that the feedback is about. Give this or `session_id`."""
    session_id: str | None = None
    """The feedback goes to this session's last run that had begun by then."""
    environment: str | None = None
    """Narrows the session, as the header `X-Scope-OrgID` does."""
    score: Annotated[float, BeforeValidator(_in_range)] | None = None
    """From 0, the worst, to 1."""
    comment: Annotated[str, Field(max_length=MAX_COMMENT)] | None = None
    """What the user said."""
    signal: Word | None = None
    """What the user did next, such as `retried`. It marks the feedback `inferred`, not `explicit`."""
    id: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """Later feedback with this id replaces it, which makes a retry safe. The metrics keep the first."""

    @field_validator("trajectory_id")
    @classmethod
    def _is_an_id(cls, text: str | None) -> str | None:
        if text and not any(parse_trajectory_id(text) or b""):
            raise ValueError("expected 32 hex digits, not all zero")
        return text

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.trajectory_id or self.session_id):
            raise ValueError("give trajectory_id or session_id")
        if self.score is None and not (self.comment or self.signal):
            raise ValueError("give a score, a comment or a signal")
        return self

    @classmethod
    def from_sdk(cls, encoded: object, environment: str) -> Self | None:
        """None for what no SDK of ours would send."""
        try:
            given = cls.model_validate_json(str(encoded))
        except ValidationError:
            return None
        return given.model_copy(update={"environment": environment or None})

    def as_remark(self, settings: OutcomeSettings, tenant: str, time_ns: int, unique: object) -> Remark:
        """`unique` tells it from other feedback, unless it has an id of its own."""
        trace_id = parse_trajectory_id(self.trajectory_id or "")
        session_id = "" if trace_id else as_name(self.session_id)
        return Remark(
            remark_id(trace_id, session_id, tenant, self.signal, self.id or unique),
            "inferred" if self.signal else "explicit",
            time_ns,
            trace_id,
            session_id,
            environment=self.environment and as_name(self.environment),
            tenant=as_name(tenant) or None,
            name=self.signal or "",
            text=redacted(self.comment or "", MAX_COMMENT),
            score=signal_score(self.signal, settings) if self.score is None and self.signal else self.score,
        )
