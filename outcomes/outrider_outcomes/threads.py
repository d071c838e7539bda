"""The outcome log's way to the store. Its own threads, so that a store that hangs takes none from the journal."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_threads = ThreadPoolExecutor(4, "outcomes")


def in_thread(work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
