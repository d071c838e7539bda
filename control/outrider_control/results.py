"""What came of a stop or a resume."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Result(StrEnum):
    """Worst first."""

    KEY_ERROR = "key_error"
    ERROR = "error"
    SEND_FAILED = "send_failed"
    UNCONFIRMED = "unconfirmed"
    SUCCESS = "success"
    NO_TARGET = "no_target"


@dataclass(frozen=True)
class Answer:
    result: Result
    apps: tuple[str, ...] = ()
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.result} ({', '.join(self.apps)})" if self.apps else str(self.result)


def worst(answers: Iterable[Answer]) -> Answer:
    """With the names of the applications that gave it."""
    given = list(answers)
    result = min((answer.result for answer in given), key=list(Result).index, default=Result.NO_TARGET)
    same = [answer for answer in given if answer.result is result]
    apps = sorted({app for answer in same for app in answer.apps})
    return Answer(result, tuple(apps), next((answer.detail for answer in same if answer.detail), ""))


def store_away(fault: Exception, consequence: str) -> Answer:
    return Answer(Result.ERROR, (), f"the store is not available ({fault}); {consequence}")
