"""The last resort against a bug that some input sets off: a restart would only meet that input again."""

from collections.abc import Callable

# Called while the exception is being handled, with what it has cost.
OnFault = Callable[[str], None]


def reraise(_: str) -> None:
    raise
