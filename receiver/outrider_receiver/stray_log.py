"""A copy on disk of assembly's strays. The journal forgets them with the next save, long before their trace may."""

import logging
import time
from pathlib import Path

from msgspec import msgpack

from outrider_core.assembly.strays import GENERATION_BYTES, Packed, Strays
from outrider_receiver.records import Kind, Record
from outrider_receiver.segments import Segments
from outrider_receiver.threads import in_thread

log = logging.getLogger(__name__)

# So that little traffic does not leave them on disk for good.
_GENERATION_SECONDS = 3_600


class StrayLog:
    def __init__(self, directory: Path, strays: Strays) -> None:
        self._files = files = Segments(directory, GENERATION_BYTES)
        self._strays = strays
        self._rolled_at = time.monotonic()
        self._fails = False
        for entry in files.scan(0, files.end):
            for payload in filter(None, files.read([entry])):
                strays.restore(msgpack.decode(payload, type=Packed))
        strays.take_unsaved()

    async def save(self) -> None:
        """Before the save that accounts for them. A failure holds nothing up: they are still in memory."""
        unsaved, is_old = self._strays.take_unsaved(), time.monotonic() > self._rolled_at + _GENERATION_SECONDS
        if not (unsaved or is_old):
            return
        try:
            await in_thread(self._write, unsaved, is_old)
            self._fails = False
        except OSError as error:
            if not self._fails:
                log.warning("cannot write %s, so a restart may leave gaps: %s", self._files.directory, error.strerror)
            self._fails = True

    def _write(self, unsaved: Packed, is_old: bool) -> None:
        files = self._files
        if is_old:
            self._rolled_at = time.monotonic()
            files.delete_before(files.starts[-1])
            files.roll()
        if unsaved:
            files.append([Record(Kind.KEPT, "", msgpack.encode(unsaved), len(unsaved), time.time())])
            files.delete_before(files.starts[-2:][0])
