"""Ways to run long work that is written as a generator, which pauses now and then."""

import asyncio
import time
from collections.abc import Generator, Iterable
from typing import Any, overload

_SLICE_SECONDS = 0.003


@overload
async def in_slices[T](work: Generator[Any, None, T]) -> T: ...
@overload
async def in_slices(work: Iterable[object]) -> object: ...
async def in_slices(work: Iterable[object]) -> object:
    """Lets the event loop turn every few milliseconds, so that a stop never waits behind a large request."""
    slices, turn_at = iter(work), time.monotonic() + _SLICE_SECONDS
    try:
        while True:
            next(slices)
            if time.monotonic() > turn_at:
                await asyncio.sleep(0)
                turn_at = time.monotonic() + _SLICE_SECONDS
    except StopIteration as end:
        return end.value


def at_once[T](work: Generator[Any, None, T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result
