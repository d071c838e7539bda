"""What one replica's assembly reads from the store and writes to it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import DecodeError
from msgspec.structs import asdict, astuple
from sqlalchemy import Connection, delete, func, insert, select, update

from outrider_core.assembly.baselines import WINDOW_DAYS, Sample
from outrider_core.assembly.changes import Changes, Stored, Update
from outrider_core.assembly.endings import Session
from outrider_core.assembly.merging import merge_summaries
from outrider_core.assembly.summary import SessionKey
from outrider_core.faults import OnFault, reraise
from outrider_core.settings import CoreSettings
from outrider_core.step import unpack_steps
from outrider_store.database import Database, StoreError, Unstorable, with_keys, with_rows
from outrider_store.packing import SUMMARY_COLUMNS, pack_spans, summary_from
from outrider_store.tables import baselines, checkpoints, trajectories

# What a trajectory takes beside its segments: its row and its index entries.
_ROW_BYTES = 300
_SUMMARY = ", ".join(SUMMARY_COLUMNS)
_SAVE_SUMMARIES = f"""
    INSERT INTO trajectories (version, saved_at, bytes, {_SUMMARY}) VALUES {{rows}}
    ON CONFLICT (id) DO UPDATE SET bytes = trajectories.bytes + excluded.bytes,
        {", ".join(f"{name} = excluded.{name}" for name in ("version", "saved_at", *SUMMARY_COLUMNS[1:]))}
    WHERE trajectories.version = excluded.version - 1
    RETURNING id, number"""
_SAVE_ENDINGS = """
    UPDATE trajectories SET status = ?, anomalies = ?, saved_at = ?, version = version + 1
    WHERE version = ? AND id IN ({rows}) RETURNING id"""
_SAVE_SESSIONS = """
    INSERT INTO sessions (id, environment, tenant, agent_id, day, last_ns, tokens, saved_at) VALUES {{rows}}
    ON CONFLICT (id, environment, tenant) DO UPDATE SET
        agent_id = excluded.agent_id, day = excluded.day, saved_at = excluded.saved_at, tokens = {tokens},
        last_ns = CASE WHEN excluded.last_ns > sessions.last_ns THEN excluded.last_ns ELSE sessions.last_ns END"""
_SAVE_SAMPLES = """
    INSERT INTO baselines (day, environment, tenant, agent_id, measure, bucket, count) VALUES {rows}
    ON CONFLICT (day, environment, tenant, agent_id, measure, bucket)
    DO UPDATE SET count = baselines.count + excluded.count"""

# A write that must stand or fall with a save.
Joined = Callable[[Connection], None]


@dataclass(frozen=True)
class Checkpoint:
    number: int
    state: bytes
    whole: bool  # makes the earlier ones needless


class Writer:
    def __init__(self, database: Database, name: str, settings: CoreSettings) -> None:
        """`name` is that of the replica's journal."""
        self.on_fault: OnFault = reraise
        self._database = database
        self._name = name
        self._settings = settings

    def checkpoints(self) -> list[tuple[int, bytes]]:
        own = select(checkpoints.c.number, checkpoints.c.state).where(checkpoints.c.writer == self._name)
        with self._database.reading() as connection:
            return [(number, state) for number, state in connection.execute(own.order_by(checkpoints.c.number))]

    def load(self, trace_ids: Iterable[bytes]) -> dict[bytes, Stored]:
        """Leaves out a trajectory whose rows cannot be decoded."""
        wanted = list(trace_ids)
        try:
            with self._database.reading() as connection:
                return {stored.summary.id: stored for stored in _load(connection, wanted).values()}
        except DecodeError:
            if len(wanted) == 1:
                self.on_fault(f"what is stored of trace {wanted[0].hex()}")
                return {}
        return self.load(wanted[::2]) | self.load(wanted[1::2])

    def sessions(self, keys: Collection[SessionKey]) -> dict[SessionKey, Session]:
        query = "SELECT id, environment, tenant, agent_id, day, last_ns, tokens FROM sessions WHERE id IN ({rows})"
        with self._database.reading() as connection:
            rows = with_keys(connection, query, sorted({key[0] for key in keys}))
        return {key: Session(*row[3:]) for row in rows if (key := row[:3]) in keys}

    def samples(self, today: int) -> list[Sample]:
        """The baselines of all replicas, over the days that count."""
        key = [baselines.c[name] for name in ("environment", "tenant", "agent_id", "measure", "bucket")]
        query = select(*key, func.sum(baselines.c["count"])).where(baselines.c.day > today - WINDOW_DAYS).group_by(*key)
        with self._database.reading() as connection:
            rows: Sequence[Any] = connection.execute(query).all()
        return [Sample._make((today, *row[:-1], int(row[-1]))) for row in rows]

    def save(self, changes: Changes, checkpoint: Checkpoint, now: float, joined: Iterable[Joined] = ()) -> None:
        """All or nothing, but for values that can never be stored. Safe to repeat, even after a hidden commit."""
        # Every writer takes its row locks in one order, so that none waits for another in a circle.
        updates = [changes.updates[trace_id] for trace_id in sorted(changes.updates)]
        rest: list[Joined] = [
            partial(_save_sessions, sessions=changes.sessions, now=now),
            partial(_save_samples, samples=changes.samples),
            *joined,
        ]
        try:
            self._commit(checkpoint, [partial(self._save_updates, updates=updates, now=now), *rest])
        except Exception as error:
            if _may_pass(error):
                raise
            apart: list[tuple[str, Joined]] = [
                (f"a save of trace {one.summary.id.hex()}", partial(self._save_updates, updates=[one], now=now))
                for one in updates
            ]
            apart += [("one save's sessions, baselines or spend", write) for write in rest]
            self._commit(checkpoint, [partial(self._try, *piece) for piece in apart])

    def _try(self, what: str, write: Joined, connection: Connection) -> None:
        try:
            with self._database.savepoint(connection):
                write(connection)
        except Exception as error:
            if _may_pass(error):
                raise
            self.on_fault(what)

    def _commit(self, checkpoint: Checkpoint, writes: Iterable[Joined]) -> None:
        own = checkpoints.c.writer == self._name
        with self._database.writing() as connection:
            if connection.scalar(select(checkpoints.c.number).where(own, checkpoints.c.number == checkpoint.number)):
                return
            if checkpoint.whole:
                connection.execute(delete(checkpoints).where(own))
            connection.execute(
                insert(checkpoints).values(writer=self._name, number=checkpoint.number, state=checkpoint.state)
            )
            for write in writes:
                write(connection)

    def _save_updates(self, connection: Connection, updates: list[Update], now: float) -> None:
        ended = _save_endings(connection, [change for change in updates if change.only_ended], now)
        updates = [change for change in updates if change.summary.id not in ended]
        packed = pack_spans([change.spans for change in updates])
        sizes = [
            len(change.steps) + len(spans) + (_ROW_BYTES if change.version == 1 else 0)
            for change, spans in zip(updates, packed, strict=True)
        ]
        rows = [(one.version, now, size, *astuple(one.summary)) for one, size in zip(updates, sizes, strict=True)]
        numbers: dict[bytes, int] = dict(with_rows(connection, _SAVE_SUMMARIES, rows))
        segments = []
        for change, spans, size in zip(updates, packed, sizes, strict=True):
            number, version = numbers.get(change.summary.id), change.version
            if number is None:
                number, version = self._merge(connection, change, size, now)
            if change.steps:
                segments.append((number, version, change.steps, spans))
        with_rows(connection, "INSERT INTO segments (trajectory, version, steps, spans) VALUES {rows}", segments)

    def _merge(self, connection: Connection, change: Update, size: int, now: float) -> tuple[int, int]:
        """Another replica has written this row, which the refused upsert left locked for us."""
        [(number, stored)] = _load(connection, [change.summary.id]).items()
        steps = stored.steps + (unpack_steps(change.steps) if change.steps else [])
        merged = merge_summaries(stored.summary, change.summary, steps, self._settings)
        # Past both counts, so that neither writer ever takes the row for its own again.
        version = max(stored.version, change.version) + 1
        values = asdict(merged)
        connection.execute(
            update(trajectories)
            .where(trajectories.c.number == number)
            .values(version=version, saved_at=now, bytes=trajectories.c.bytes + size, **values)
        )
        return number, version


def _may_pass(error: Exception) -> bool:
    return isinstance(error, StoreError) and not isinstance(error, Unstorable)


def _save_samples(connection: Connection, samples: list[Sample]) -> None:
    with_rows(connection, _SAVE_SAMPLES, sorted(samples))


def _save_endings(connection: Connection, updates: list[Update], now: float) -> set[bytes]:
    """Returns the ids that it saved: all but those that another replica has written."""
    groups: dict[tuple[str, str, int], list[bytes]] = {}
    for change in updates:
        summary = change.summary
        groups.setdefault((summary.status, summary.anomalies, change.version), []).append(summary.id)
    return {
        row[0]
        for (status, anomalies, version), trace_ids in groups.items()
        for row in with_keys(connection, _SAVE_ENDINGS, trace_ids, (str(status), anomalies, now, version - 1))
    }


def _load(connection: Connection, trace_ids: Iterable[bytes]) -> dict[int, Stored]:
    rows = with_keys(
        connection, f"SELECT number, version, {_SUMMARY} FROM trajectories WHERE id IN ({{rows}})", trace_ids
    )
    found = {number: Stored(summary_from(summary), version, []) for number, version, *summary in rows}
    query = "SELECT trajectory, steps FROM segments WHERE trajectory IN ({rows}) ORDER BY trajectory, version"
    for number, steps in with_keys(connection, query, found):
        found[number].steps += unpack_steps(steps)
    return found


def _save_sessions(connection: Connection, sessions: dict[SessionKey, Session], now: float) -> None:
    for restarted, tokens in ((False, "sessions.tokens + excluded.tokens"), (True, "excluded.tokens")):
        rows = [
            (*key, session.agent, session.day, session.last_ns, session.added_tokens, now)
            for key, session in sessions.items()
            if session.restarted is restarted
        ]
        with_rows(connection, _SAVE_SESSIONS.format(tokens=tokens), sorted(rows))
