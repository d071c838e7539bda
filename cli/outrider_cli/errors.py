"""What a command tells the user instead of a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Problem(Exception):
    pass


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        sys.exit("\n".join(f"outrider: {line}" for line in str(problem).splitlines()))
