"""Sets the process up for a sidecar, and runs one in it."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import sys
from itertools import count

import uvloop

from outrider_access.listeners import ListenError
from outrider_access.secrets import UnusableSecret
from outrider_cli.config import misspelt_variables
from outrider_cli.data_directory import locked
from outrider_cli.errors import Problem
from outrider_cli.reloading import Reloader
from outrider_cli.sidecar import Companion, Sidecar
from outrider_store.database import StoreError

_M_ARENA_MAX = -8


async def _collect_garbage() -> None:
    """By the clock, not by allocations: spans make no cycles, and under load the collector would walk them all."""
    gc.freeze()
    gc.disable()
    for second in count(1):
        await asyncio.sleep(1)
        gc.collect(2 if second % 600 == 0 else 1 if second % 10 == 0 else 0)


def serve(configuration: Reloader, companion: Companion | None = None) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for name in ("outrider", "outrider_receiver", "outrider_control"):
        logging.getLogger(name).setLevel(logging.INFO)
    for variable, meant in misspelt_variables():
        logging.getLogger("outrider").warning("%s is no setting, and is ignored; did you mean %s?", variable, meant)
    os.umask(0o077)
    # Threads hand the GIL back this soon, so that a stop does not wait for a save.
    sys.setswitchinterval(0.0005)

    if platform.libc_ver()[0] == "glibc":
        # Otherwise each thread that has once handled a large request keeps that much memory for itself.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

    async def main() -> None:
        try:
            sidecar = Sidecar(configuration)
        except (ListenError, OSError, StoreError, UnusableSecret) as error:
            raise Problem(str(error)) from None
        collecting = asyncio.create_task(_collect_garbage())
        await sidecar.run(companion)
        collecting.cancel()

    with locked(configuration.first.data_dir):
        uvloop.run(main())
