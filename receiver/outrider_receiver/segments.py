"""The journal's files. Every method blocks: call it in a thread."""

import logging
import os
import uuid
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from isal.isal_zlib import crc32

from outrider_receiver.records import LONGEST_HEADER, MAGIC, Entry, Record, decode_header, encode_header

log = logging.getLogger(__name__)
_sync = getattr(os, "fdatasync", os.fsync)


def write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        _sync(file.fileno())
    draft.replace(path)


def _payload(descriptor: int, entry: Entry, start: int) -> bytes | None:
    payload = os.pread(descriptor, entry.size, entry.end - entry.size - start)
    return payload if crc32(payload) == entry.checksum else None


class Segments:
    """Files named by the position of their first byte. One thread writes, and any may read."""

    def __init__(self, directory: Path, segment_size: int) -> None:
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.damaged_bytes = 0
        self._segment_size = segment_size
        self.starts = sorted(int(path.stem) for path in directory.glob("*.log"))
        identity = directory / "id"
        if not self.starts or not identity.exists():
            # Positions saved for a journal that is gone mean nothing in this one.
            write_atomically(identity, uuid.uuid4().hex.encode())
        self.name = identity.read_text().strip()
        self.end = self._recover() if self.starts else 0
        self._descriptor = self._open(self.starts[-1] if self.starts else 0)

    def _path(self, start: int) -> Path:
        return self.directory / f"{start:020d}.log"

    def _recover(self) -> int:
        """Cuts off what a crash left half written. It was never acknowledged."""
        start = self.starts[-1]
        path = self._path(start)
        size = path.stat().st_size
        end = start
        entries = list(self._scan_file(start, start, start + size, quiet=True))
        with path.open("rb") as file:
            # A file may have grown before its data reached the disk.
            for entry in reversed(entries):
                if _payload(file.fileno(), entry, start) is not None:
                    end = entry.end
                    break
        if end - start < size:
            log.warning("dropping %d half-written bytes at the end of %s", start + size - end, path)
            os.truncate(path, end - start)
        return end

    def _open(self, start: int) -> int:
        descriptor = os.open(self._path(start), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        folder = os.open(self.directory, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        if start not in self.starts[-1:]:
            self.starts = [*self.starts, start]
        return descriptor

    def roll(self) -> None:
        if self.end > self.starts[-1]:
            previous, self._descriptor = self._descriptor, self._open(self.end)
            os.close(previous)

    def extend_to(self, position: int) -> None:
        """For a reader that had come further than what is left. New records there would pass for old ones."""
        if position > self.end:
            log.error("%s has lost its last %d bytes", self.directory, position - self.end)
            self.end = position
            self.roll()

    def _mend(self) -> None:
        """A record anywhere but at its position, or in a file that someone has deleted, could never be read."""
        found, size = os.fstat(self._descriptor), self.end - self.starts[-1]
        if not found.st_nlink or found.st_size < size:
            previous, self._descriptor = self._descriptor, self._open(self.end)
            os.close(previous)
        elif found.st_size > size:
            os.ftruncate(self._descriptor, size)

    def append(self, records: list[Record]) -> list[Entry]:
        """On disk when it returns, and not there at all when it raises."""
        self._mend()
        if self.end - self.starts[-1] >= self._segment_size:
            self.roll()
        entries, position = [], self.end
        try:
            with open(self._descriptor, "wb", closefd=False) as file:
                for record in records:
                    header, entry = encode_header(record, position)
                    file.writelines((header, record.payload))
                    entries.append(entry)
                    position = entry.end
            _sync(self._descriptor)
        except OSError:
            os.ftruncate(self._descriptor, self.end - self.starts[-1])
            raise
        self.end = position
        return entries

    def scan(self, position: int, end: int) -> Iterator[Entry]:
        starts = self.starts
        for start, following in zip(starts, [*starts[1:], end], strict=True):
            if position < following and start < end:
                yield from self._scan_file(start, max(position, start), min(following, end))

    def _scan_file(self, start: int, position: int, end: int, quiet: bool = False) -> Iterator[Entry]:
        whole_to = position
        with suppress(FileNotFoundError), self._path(start).open("rb", buffering=0) as file:
            while position < end and (header := os.pread(file.fileno(), LONGEST_HEADER, position - start)):
                entry = decode_header(header, position)
                if entry is not None and entry.end <= end:
                    if position > whole_to and not quiet:
                        self._note_damage(position - whole_to, whole_to)
                    yield entry
                    position = whole_to = entry.end
                else:
                    found = os.pread(file.fileno(), 65_536, position - start + 1).find(MAGIC)
                    position += 1 + (found if found >= 0 else 65_536 - len(MAGIC))
        if end > whole_to and not quiet:
            self._note_damage(end - whole_to, whole_to)

    def read(self, entries: list[Entry]) -> list[bytes]:
        """The payload of each entry; empty, which is a valid request, where it is damaged."""
        starts, payloads = self.starts, []
        opened: dict[int, int] = {}
        try:
            for entry in entries:
                start = starts[bisect_right(starts, entry.position) - 1]
                if start not in opened:
                    with suppress(FileNotFoundError):
                        opened[start] = os.open(self._path(start), os.O_RDONLY)
                payload = _payload(opened[start], entry, start) if start in opened else None
                if payload is None:
                    self._note_damage(entry.size, entry.position)
                payloads.append(payload or b"")
        finally:
            for descriptor in opened.values():
                os.close(descriptor)
        return payloads

    def _note_damage(self, size: int, position: int) -> None:
        self.damaged_bytes += size
        log.error("skipping %d damaged bytes at position %d of %s", size, position, self.directory)

    def delete_before(self, position: int) -> None:
        while len(self.starts) > 1 and self.starts[1] <= position:
            self._path(self.starts[0]).unlink(missing_ok=True)
            self.starts = self.starts[1:]

    def close(self) -> None:
        os.close(self._descriptor)
