"""One replica's waiting spans and latest verdicts, in a database of its own. Every method blocks.

It is apart from the store, so that spans are sorted while that is away. Each method is one transaction.
"""

import logging
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from google.protobuf.message import DecodeError
from sqlalchemy import Connection

from outrider_core.assembly.endings import Ending
from outrider_core.sampling.policy import Version
from outrider_core.sampling.verdicts import DROPPED, INCOMPLETE, WAITING, Verdict
from outrider_receiver.sampling.pieces import Piece, check_piece
from outrider_store.database import Damaged, Database, DiskFails
from outrider_store.retention import used_bytes
from outrider_store.rows import with_keys, with_rows
from outrider_store.sampling import Ruling

log = logging.getLogger(__name__)

# Past these, a late span of agent work follows the store's verdict, and an ordinary one passes.
_MOST_VERDICTS = 1_000_000
# In a small spool they are fewer, and take about a quarter of it.
_LIMIT_PER_VERDICT = 256
SCHEMA = """
    PRAGMA journal_mode = DELETE; PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; VACUUM;
    PRAGMA journal_mode = WAL; BEGIN;
    CREATE TABLE progress (journal TEXT PRIMARY KEY, position INTEGER NOT NULL);
    -- The traces that have something here. `due` is the verdict, once that keeps it.
    CREATE TABLE held (
        number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, seen_at INTEGER NOT NULL, error_at INTEGER NOT NULL,
        due INTEGER, versions BLOB NOT NULL, ending BLOB);
    CREATE INDEX held_due ON held (number) WHERE due IS NOT NULL;
    CREATE TABLE pieces (
        number INTEGER PRIMARY KEY, trace INTEGER NOT NULL, tenant TEXT NOT NULL, spans INTEGER NOT NULL,
        request BLOB NOT NULL);
    -- With `spans`, it can tell what a damaged table has lost.
    CREATE INDEX pieces_trace ON pieces (trace, number, spans);
    CREATE TABLE verdicts (
        number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, verdict INTEGER NOT NULL, unreported INTEGER NOT NULL);
    CREATE INDEX verdicts_unreported ON verdicts (number) WHERE unreported;
    PRAGMA user_version = 1; COMMIT"""
# What is deleted is overwritten, so that dropped prompts do not linger.
_TUNING = "PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 4000"
_IS_MOSTLY_FREE = "SELECT 2 * freelist_count > page_count FROM pragma_page_count, pragma_freelist_count"
_HOLD = """
    INSERT INTO held (id, seen_at, error_at, versions) VALUES {rows} ON CONFLICT (id) DO UPDATE SET
        seen_at = excluded.seen_at, error_at = max(error_at, excluded.error_at), versions = excluded.versions
    RETURNING id, number"""
_HOLD_ENDINGS = """
    INSERT INTO held (id, seen_at, error_at, versions, ending) VALUES {rows}
    ON CONFLICT (id) DO UPDATE SET ending = excluded.ending"""
_NOTE_VERDICTS = """
    INSERT INTO verdicts (id, verdict, unreported) VALUES {rows} ON CONFLICT (id) DO UPDATE SET
        verdict = min(verdict, excluded.verdict), unreported = max(unreported, excluded.unreported)"""
_VERDICTS = "SELECT id, verdict FROM verdicts WHERE id IN ({rows})"
_DUE_PIECES = """
    SELECT pieces.number, due, id, tenant, spans, request FROM held CROSS JOIN pieces ON trace = held.number
    WHERE due IS NOT NULL ORDER BY held.number"""
_WITHOUT_PIECES = """
    SELECT id FROM held WHERE id IN ({rows}) AND NOT EXISTS (SELECT 1 FROM pieces WHERE trace = held.number)"""
_NO_ERROR = -1

_encode = msgspec.msgpack.Encoder().encode
_decode_versions = msgspec.msgpack.Decoder(set[Version]).decode
decode_ending = msgspec.msgpack.Decoder(Ending).decode
# SQLite does not notice a bad page that holds only part of a value.
GARBLED = (DecodeError, msgspec.DecodeError, TypeError, ValueError)
_NO_VERSIONS = _encode(())


class Held(msgspec.Struct, gc=False):
    """`seen_at` and `error_at` are the journal positions of its latest span, and of its latest error."""

    versions: set[Version]
    seen_at: int = 0
    error_at: int = _NO_ERROR


@dataclass
class Release:
    """Some of what is kept and has not gone to the journal yet."""

    pieces: dict[int, tuple[Verdict, Piece]] = field(default_factory=dict)
    endings: list[tuple[Verdict, Ending]] = field(default_factory=list)
    emptied: list[int] = field(default_factory=list)


class Spool:
    def __init__(self, directory: Path, journal: str, limit: int) -> None:
        self.limit = limit
        self.wrecks = directory.with_suffix(".salvage")
        self._directory = directory
        self._journal = journal
        self.size = self.traces = 0
        try:
            self._open()
        except Damaged as error:
            self.start_anew(error)

    def start_anew(self, damage: Damaged) -> None:
        """Otherwise every trace that is kept from now on could get stuck behind one bad page."""
        self.close()
        self.wrecks.mkdir(exist_ok=True)
        self._directory.rename(self.wrecks / str(time.time_ns()))
        log.error("starting a new spool, and forwarding what can be read of the old one: %s", damage)
        self._open()

    def _open(self) -> None:
        self._directory.mkdir(exist_ok=True)
        self._database = Database(self._directory / "spool.db")
        with self._database.reading() as connection:
            if not connection.exec_driver_sql("PRAGMA user_version").scalar():
                _script(connection, SCHEMA)
        self.position()
        with suppress(DiskFails):
            self.tidy()

    def position(self) -> int | None:
        """How much of the journal has been sorted. None if this journal is new to the spool."""
        with self._database.reading() as connection:
            found = with_keys(connection, "SELECT position FROM progress WHERE journal IN ({rows})", [self._journal])
        return found[0][0] if found else None

    def look_up(self, trace_ids: Collection[bytes]) -> tuple[dict[bytes, Verdict], dict[bytes, set[Version]]]:
        """The verdicts that are known, and the versions of the traces that are held."""
        with self._database.reading() as connection, self._decoding():
            versions = with_keys(connection, "SELECT id, versions FROM held WHERE id IN ({rows})", trace_ids)
            return _verdicts(connection, trace_ids), {trace_id: _decode_versions(its) for trace_id, its in versions}

    def without_spans(self, trace_ids: Iterable[bytes]) -> set[bytes]:
        """Of the traces that are held."""
        with self._database.reading() as connection:
            return {row[0] for row in with_keys(connection, _WITHOUT_PIECES, trace_ids)}

    def hold(
        self, traces: Mapping[bytes, Held], pieces: Sequence[Piece], kept: Mapping[bytes, Verdict], position: int
    ) -> None:
        """Takes in the journal up to `position`. `kept` are verdicts that the store has yet to be told."""
        with self._database.writing() as connection:
            rows = [(trace_id, one.seen_at, one.error_at, _encode(one.versions)) for trace_id, one in traces.items()]
            numbers = dict(with_rows(connection, _HOLD, rows))
            with_rows(
                connection,
                "INSERT INTO pieces (trace, tenant, spans, request) VALUES {rows}",
                [(numbers[piece.trace_id], piece.tenant, piece.spans, piece.request) for piece in pieces],
            )
            _settle(connection, kept, unreported=kept)
            with_rows(connection, "REPLACE INTO progress VALUES {rows}", [(self._journal, position)])
            self.size = used_bytes(connection)

    def hold_endings(self, endings: Mapping[bytes, Ending]) -> None:
        rows = [(trace_id, 0, _NO_ERROR, _NO_VERSIONS, _encode(ending)) for trace_id, ending in endings.items()]
        with self._database.writing() as connection:
            with_rows(connection, _HOLD_ENDINGS, rows)

    def apply(self, rulings: Mapping[bytes, Ruling], orphans: Iterable[bytes] = ()) -> tuple[int, int]:
        """Follows verdicts that the store has committed, and keeps orphans. Returns the spans and bytes dropped."""
        with self._database.writing() as connection:
            known = _verdicts(connection, rulings)
            verdicts = {
                trace_id: min(ruling.verdict, known.get(trace_id, WAITING)) for trace_id, ruling in rulings.items()
            }
            own = dict.fromkeys(orphans, Verdict.UNSAMPLED)
            query = "SELECT id, number, error_at FROM held WHERE id IN ({rows})"
            doomed = []
            for trace_id, number, error_at in with_keys(connection, query, _having(verdicts, DROPPED)):
                ruling = rulings[trace_id]
                if error_at >= (ruling.position if ruling.writer == self._journal else 0):
                    own[trace_id] = INCOMPLETE  # the verdict did not know of this error
                else:
                    doomed.append(number)
            _settle(connection, verdicts | own, unreported=own)
            sizes = with_keys(
                connection, "SELECT total(spans), total(length(request)) FROM pieces WHERE trace IN ({rows})", doomed
            )
            with_keys(connection, "DELETE FROM pieces WHERE trace IN ({rows})", doomed)
            with_keys(connection, "DELETE FROM held WHERE number IN ({rows})", doomed)
            self.size = used_bytes(connection)
        return int(sum(spans for spans, _ in sizes)), int(sum(size for _, size in sizes))

    def keep(self, trace_ids: Collection[bytes], verdict: Verdict) -> None:
        with self._database.writing() as connection:
            _keep(connection, trace_ids, verdict)

    def keep_oldest(self, verdict: Verdict, most: int) -> bool:
        """Of the traces that wait. Returns whether there was any."""
        with self._database.writing() as connection:
            query = f"SELECT id FROM held WHERE due IS NULL ORDER BY number LIMIT {most}"
            _keep(connection, kept := connection.exec_driver_sql(query).scalars().all(), verdict)
        return bool(kept)

    def waiting(self, after: int, most: int) -> list[tuple[int, bytes, int]]:
        """The number, the id and `seen_at` of some traces."""
        query = f"SELECT number, id, seen_at FROM held WHERE number > {after} AND due IS NULL ORDER BY 1 LIMIT {most}"
        with self._database.reading() as connection:
            return [(row[0], row[1], row[2]) for row in connection.exec_driver_sql(query)]

    def due(self, most_bytes: int, most_traces: int) -> Release:
        release, size = Release(), 0
        with self._database.reading() as connection, self._decoding():
            with connection.exec_driver_sql(_DUE_PIECES) as rows:
                for number, verdict, *piece in rows:
                    release.pieces[number] = Verdict(verdict), check_piece(Piece(*piece))
                    size += len(piece[-1])
                    if size >= most_bytes:
                        break
            query = f"SELECT number, due, ending FROM held WHERE due IS NOT NULL ORDER BY 1 LIMIT {most_traces}"
            traces = {row[0]: row for row in connection.exec_driver_sql(query)}
            for trace, number in with_keys(
                connection, "SELECT trace, number FROM pieces WHERE trace IN ({rows})", traces
            ):
                if number not in release.pieces:
                    traces.pop(trace, None)
            release.emptied = list(traces)
            release.endings = [(Verdict(due), decode_ending(ending)) for _, due, ending in traces.values() if ending]
        return release

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except GARBLED:
            raise Damaged(self._database.name, "a value cannot be read") from None

    def delete(self, release: Release) -> None:
        with self._database.writing() as connection:
            with_keys(connection, "DELETE FROM pieces WHERE number IN ({rows})", release.pieces)
            with_keys(connection, "DELETE FROM held WHERE number IN ({rows})", release.emptied)
            self.size = used_bytes(connection)

    def unreported(self, most: int) -> dict[bytes, Verdict]:
        with self._database.reading() as connection:
            rows = connection.exec_driver_sql(f"SELECT id, verdict FROM verdicts WHERE unreported LIMIT {most}")
            return {trace_id: Verdict(verdict) for trace_id, verdict in rows}

    def note_reported(self, trace_ids: Iterable[bytes]) -> None:
        with self._database.writing() as connection:
            with_keys(connection, "UPDATE verdicts SET unreported = 0 WHERE id IN ({rows})", trace_ids)

    def tidy(self) -> None:
        """Forgets the oldest verdicts, empties the log, and gives free space back once it is most of the file."""
        most = min(_MOST_VERDICTS, self.limit // _LIMIT_PER_VERDICT)
        forget = f"DELETE FROM verdicts WHERE number < (SELECT max(number) FROM verdicts) - {most} AND NOT unreported"
        with self._database.reading() as connection:
            _script(connection, f"{_TUNING}; {forget}")
            if connection.exec_driver_sql(_IS_MOSTLY_FREE).scalar():
                _script(connection, "PRAGMA incremental_vacuum(4000)")
            _script(connection, "PRAGMA wal_checkpoint(TRUNCATE)")
            self.traces = connection.exec_driver_sql("SELECT count(*) FROM held").scalar_one()
            self.size = used_bytes(connection)

    def close(self) -> None:
        self._database.close()

    def remove(self) -> None:
        self.close()
        shutil.rmtree(self._directory)


def _script(connection: Connection, statements: str) -> None:
    connection.connection.cursor().executescript(statements)


def _having(verdicts: Mapping[bytes, Verdict], verdict: Verdict) -> list[bytes]:
    return [trace_id for trace_id, its in verdicts.items() if its is verdict]


def _verdicts(connection: Connection, trace_ids: Iterable[bytes]) -> dict[bytes, Verdict]:
    rows = with_keys(connection, _VERDICTS, trace_ids)
    return {trace_id: Verdict(verdict) for trace_id, verdict in rows}


def _keep(connection: Connection, trace_ids: Collection[bytes], verdict: Verdict) -> None:
    """Those that are kept already stay so for their own reason."""
    kept = dict.fromkeys(trace_ids, verdict)
    earlier = {trace_id: its for trace_id, its in _verdicts(connection, kept).items() if its.keeps}
    _settle(connection, kept | earlier, unreported=kept)


def _settle(connection: Connection, verdicts: Mapping[bytes, Verdict], unreported: Collection[bytes]) -> None:
    """Notes the verdicts, and makes what is held of the kept traces due."""
    rows = [(trace_id, int(one), trace_id in unreported) for trace_id, one in verdicts.items() if one is not WAITING]
    with_rows(connection, _NOTE_VERDICTS, rows)
    for verdict in set(verdicts.values()) - {DROPPED, WAITING}:
        with_keys(
            connection, "UPDATE held SET due = ? WHERE id IN ({rows})", _having(verdicts, verdict), [int(verdict)]
        )
