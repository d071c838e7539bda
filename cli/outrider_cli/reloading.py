"""Notices that the configuration file has changed."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from outrider_cli.config import Settings
from outrider_cli.errors import Problem

log = logging.getLogger("outrider")

_RELOADED = {"budgets", "prices"}
_POLL_SECONDS = 0.5


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


class Reloader:
    """Compares contents, since Kubernetes and most editors replace a file instead of writing to it."""

    def __init__(self, path: Path | None, load: Callable[[], Settings]) -> None:
        self.problem = ""
        self._path = path
        self._load = load
        self._loaded = path and _read(path)
        self.first = load()

    async def run(self, apply: Callable[[Settings], None]) -> None:
        seen = self._loaded
        while self._path:
            await asyncio.sleep(_POLL_SECONDS)
            # Twice the same, so that a file which is still being written is left alone.
            before, seen = seen, _read(self._path)
            if seen != before or seen == self._loaded:
                continue
            self._loaded = seen
            try:
                # What a failed write leaves must not lift every budget.
                if seen is not None and not seen.strip():
                    raise Problem(f"{self._path}: the file is empty; to remove the budgets, write `budgets: []`")
                settings = self._load()
            except Problem as problem:
                self.problem = "; ".join(str(problem).splitlines())
                log.error("the old budgets and prices stay in force: %s", self.problem)
                continue
            self.problem = ""
            apply(settings)
            log.info("reloaded the budgets and prices")
            if waiting := [
                name for name, value in settings if name not in _RELOADED and value != getattr(self.first, name)
            ]:
                log.warning("a change of %s takes a restart", ", ".join(waiting))
