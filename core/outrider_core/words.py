"""The product's words, as the API, the store and the metrics spell them."""

from enum import StrEnum


class Status(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"
    ABANDONED = "abandoned"


RUNNING, WAITING = ACTIVE = (Status.RUNNING, Status.WAITING)


class Grade(StrEnum):
    UNKNOWN = "unknown"
    LIGHT = "light"
    MIDDLE = "middle"
    HEAVY = "heavy"


GRADE_RANK = {grade: rank for rank, grade in enumerate(Grade)}


class Outcome(StrEnum):
    SUCCESS = "success"
    PARTIAL = "partial"
    ERROR = "error"
    STOPPED = "stopped"


class Anomaly(StrEnum):
    FAILED = "failed"
    STOPPED = "stopped"
    LOOP = "loop"
    SLOW = "slow"
    COSTLY = "costly"
    SESSION_TOKENS = "session_tokens"


# Environment and tenant.
Scope = tuple[str, str]
