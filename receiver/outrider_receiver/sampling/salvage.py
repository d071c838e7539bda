"""Reads what is left in damaged spools. Every method blocks. After a crash it starts over, and so may send twice."""

import logging
import shutil
import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outrider_core.assembly.endings import Ending
from outrider_receiver.sampling.pieces import Piece, check_piece, trace_ids_in
from outrider_receiver.sampling.spool import GARBLED, SCHEMA, decode_ending

log = logging.getLogger(__name__)

_BATCH_BYTES, _BATCH_ENDINGS = 4 * 2**20, 250
_LAST_NUMBER = 2**63 - 1
_PAGE_COUNT = slice(28, 32)  # in SQLite's header, where 0 stands for the size of the file


@dataclass
class Batch:
    pieces: list[Piece] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)

    @property
    def trace_ids(self) -> set[bytes]:
        return {piece.trace_id for piece in self.pieces} | {ending.summary.id for ending in self.endings}


class Salvage:
    def __init__(self, wrecks: Path) -> None:
        """`wrecks` has a folder for each spool."""
        self.has_work = wrecks.exists()
        self._wrecks = wrecks
        self._reading: Generator[Batch, None, int] | None = None
        self.batch = Batch()  # to be forwarded before `advance`

    def advance(self) -> int:
        """Returns the number of spans that are now known to be lost."""
        self.batch = Batch()
        if self._reading is None:
            if (wreck := min(self._wrecks.glob("*"), default=None)) is None:
                shutil.rmtree(self._wrecks, ignore_errors=True)
                self.has_work = False
                return 0
            self._reading = _empty(wreck, self._wrecks.with_suffix(".damaged"))
        reading, self._reading = self._reading, None
        try:
            self.batch, self._reading = next(reading), reading
        except StopIteration as end:
            return int(end.value)
        return 0


def _empty(wreck: Path, remains: Path) -> Generator[Batch, None, int]:
    """Returns the number of lost spans. Where the index is damaged too, that is the least that it can be."""
    saved = garbled = 0
    with closing(_open(wreck / "spool.db")) as database:
        batch, size, has_gaps = Batch(), 0, False
        for row in _rows(database, "pieces", "tenant, spans, request"):
            if piece := row and _piece(*row):
                batch.pieces.append(piece)
                saved, size = saved + piece.spans, size + len(piece.request)
            else:
                has_gaps, garbled = True, garbled + (row[1] if row and isinstance(row[1], int) else 0)
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = Batch(), 0
        for row in _rows(database, "held", "ending"):
            with suppress(*GARBLED):
                batch.endings += [decode_ending(row[0])] if row and row[0] else []
            if len(batch.endings) >= _BATCH_ENDINGS:
                yield batch
                batch = Batch()
        yield batch
        lost = max(_indexed_spans(database) - saved, garbled, int(has_gaps))
    if lost:
        shutil.rmtree(remains, ignore_errors=True)
        wreck.rename(remains)
        log.error("forwarded %d spans from a damaged spool, and lost at least %d; it is in %s", saved, lost, remains)
    else:
        shutil.rmtree(wreck)
        log.warning("forwarded all %d spans from a damaged spool", saved)
    return lost


def _open(path: Path) -> sqlite3.Connection:
    with suppress(sqlite3.Error):
        return _connect(path, "SELECT * FROM pieces, held LIMIT 0")
    # The first page has only the header and the schema, which are those of any spool.
    with closing(sqlite3.connect(":memory:")) as new, suppress(OSError), path.open("r+b") as file:
        new.executescript(SCHEMA)
        page = bytearray(new.serialize()[: new.execute("PRAGMA page_size").fetchone()[0]])
        page[_PAGE_COUNT] = bytes(4)
        if path.stat().st_size > len(page):
            file.write(page)
    with suppress(sqlite3.Error):
        return _connect(path, "")
    return _connect(":memory:", "")  # in which every row is unreadable


def _connect(path: Path | str, trial: str) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    try:
        database.executescript(f"PRAGMA writable_schema = ON; {trial}")  # or it refuses a file that was cut short
    except sqlite3.Error:
        database.close()
        raise
    return database


def _rows(database: sqlite3.Connection, table: str, columns: str) -> Iterator[tuple[Any, ...] | None]:
    """With None for each try that met damage. The tries get further apart, since numbers have wide gaps."""
    query, number, stride = f"SELECT number, {columns} FROM {table} WHERE number >= ? ORDER BY number LIMIT 1", 1, 1.0
    while number <= _LAST_NUMBER:
        try:
            found = database.execute(query, [number]).fetchall()
        except sqlite3.Error:
            yield None
            number, stride = number + int(stride), stride * 1.02
            continue
        if not found:
            return
        yield found[0][1:]
        number, stride = max(number, found[0][0]) + 1, 1.0


def _piece(tenant: str, spans: int, request: bytes) -> Piece | None:
    with suppress(*GARBLED):
        trace_ids = trace_ids_in(request)
        if len(trace_ids) == spans > 0 and isinstance(tenant, str):
            return check_piece(Piece(trace_ids[0], tenant, spans, request))
    return None


def _indexed_spans(database: sqlite3.Connection) -> int:
    with suppress(sqlite3.Error):
        return int(database.execute("SELECT total(spans) FROM pieces INDEXED BY pieces_trace").fetchone()[0])
    return 0
