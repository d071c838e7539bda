"""The exception that ends a stopped run."""

from typing import Any, Self


class Stopped(BaseException):
    """The run was stopped by an operator, an alert or a budget.

    Like `KeyboardInterrupt` it is no `Exception`, so that the retry loops of clients and frameworks let it through.

    Attributes:
        reason: For people.
        code: For programs: `operator`, `alert`, or the budget limit that was crossed, such as `usd_per_hour`.
        trajectory_id: 32 hex digits.
    """

    def __init__(self, reason: str = "", code: str = "", trajectory_id: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.code = code
        self.trajectory_id = trajectory_id

    @classmethod
    def like(cls, other: "Stopped") -> Self:
        return cls(other.reason, other.code, other.trajectory_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stopped, (self.reason, self.code, self.trajectory_id)


class StoppedInTransit(Stopped, Exception):
    """A stop on its way through library code that can only pass on an `Exception`."""


def find_stop(error: BaseException | None) -> Stopped | None:
    """The stop that `error` is, or that it holds as an exception group, as task groups raise them."""
    if isinstance(error, BaseExceptionGroup) and not error.subgroup((KeyboardInterrupt, SystemExit)):
        return next(filter(None, map(find_stop, error.exceptions)), None)
    return error if isinstance(error, Stopped) else None
