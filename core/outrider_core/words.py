"""The product's words, as the API, the store and the metrics spell them."""

import re
from datetime import date
from enum import StrEnum

# Days are numbered in UTC, from this one.
DAY_ZERO = date(1970, 1, 1)
DAY = 86_400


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


def parse_trajectory_id(text: str) -> bytes | None:
    """Tempo's search results leave out leading zeros."""
    return bytes.fromhex(text.rjust(32, "0")) if re.fullmatch(r"[0-9a-fA-F]{1,32}", text) else None
