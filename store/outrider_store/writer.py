"""What one replica's assembly reads from the store and writes to it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import DecodeError, msgpack
from msgspec.structs import astuple
from sqlalchemy import Connection, delete, func, insert, select

from outrider_core.assembly.baselines import WINDOW_DAYS, Sample
from outrider_core.assembly.changes import Changes, Stored, Update
from outrider_core.assembly.endings import Session
from outrider_core.assembly.run import Marks
from outrider_core.assembly.summary import SessionKey
from outrider_core.faults import OnFault, reraise
from outrider_core.step import Step, unpack_steps
from outrider_store import mail
from outrider_store.database import Database, Round, StoreError, Unstorable
from outrider_store.membership import Superseded
from outrider_store.numbering import numbered
from outrider_store.packing import SUMMARY_COLUMNS, pack_spans, summary_from
from outrider_store.rows import with_keys, with_rows
from outrider_store.spend import KEY_BYTES
from outrider_store.tables import baselines, checkpoints

# What a trajectory takes beside its segments: its row and its index entries.
_ROW_BYTES = 300
# The day of a session's row that is only there to be locked.
_BLANK = -1
_SUMMARY = ", ".join(SUMMARY_COLUMNS)
_SAVE_SUMMARIES = f"""
    INSERT INTO trajectories (number, version, saved_at, bytes, owner, {_SUMMARY}) VALUES {{rows}}
    ON CONFLICT (id) DO UPDATE SET bytes = trajectories.bytes + excluded.bytes, marks = NULL,
        {", ".join(f"{name} = excluded.{name}" for name in ("version", "saved_at", "owner", *SUMMARY_COLUMNS[1:]))}
    WHERE trajectories.version = excluded.version - 1
    RETURNING id, number"""
_SAVE_ENDINGS = """
    UPDATE trajectories SET status = ?, anomalies = ?, saved_at = ?, version = version + 1, owner = NULL
    WHERE version = ? AND id IN ({rows}) RETURNING id"""
_RELEASE = "UPDATE trajectories SET owner = NULL WHERE owner = ? AND id IN ({rows})"
_SESSION = "id, environment, tenant, agent_id, day, last_ns, tokens"
_LOCK_SESSIONS = f"""
    INSERT INTO sessions ({_SESSION}, saved_at) VALUES {{rows}}
    ON CONFLICT (id, environment, tenant) DO UPDATE SET saved_at = sessions.saved_at RETURNING {_SESSION}"""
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
    def __init__(self, database: Database, name: str) -> None:
        """`name` is that of the replica's journal."""
        self.on_fault: OnFault = reraise
        self._database = database
        self._name = name
        self._source: Database | Round = database
        # Runs first in each save.
        self.guard: Joined = lambda _: None

    def work_in_rounds(self) -> Round:
        """From now on, all that is read between two saves takes one transaction."""
        self._source = Round(self._database)
        return self._source

    def checkpoints(self) -> list[tuple[int, bytes]]:
        own = select(checkpoints.c.number, checkpoints.c.state).where(checkpoints.c.writer == self._name)
        with self._database.reading() as connection:
            return [(number, state) for number, state in connection.execute(own.order_by(checkpoints.c.number))]

    def load(self, trace_ids: Iterable[bytes]) -> dict[bytes, Stored]:
        """Leaves out a trajectory whose rows cannot be decoded."""
        wanted = list(trace_ids)
        try:
            with self._source.reading() as connection:
                return _load(connection, wanted, self._name)
        except DecodeError:
            if len(wanted) == 1:
                self.on_fault(f"what is stored of trace {wanted[0].hex()}")
                return {}
        return self.load(wanted[::2]) | self.load(wanted[1::2])

    def sessions(self, keys: Collection[SessionKey], to_change: bool = True) -> dict[SessionKey, Session]:
        """In a round, those to be changed stay locked until the save, so that no two replicas begin one session."""
        with self._source.reading() as connection:
            if to_change and isinstance(self._source, Round):
                blanks = [(*key, "", _BLANK, 0, 0, 0.0) for key in sorted(keys) if _fits_an_index(key)]
                rows = with_rows(connection, _LOCK_SESSIONS, blanks)
            else:
                query = f"SELECT {_SESSION} FROM sessions WHERE id IN ({{rows}})"
                rows = with_keys(connection, query, sorted({key[0] for key in keys}))
        return {key: Session(*row[3:]) for row in rows if (key := row[:3]) in keys and row[4] != _BLANK}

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
            partial(mail.send, sender=self._name, steps_by_trace=changes.mail),
            partial(self._release, changes=changes),
            *joined,
        ]
        save_updates = partial(self._save_updates, changes=changes, now=now)
        try:
            self._commit(checkpoint, changes, [partial(save_updates, updates=updates), *rest])
        except Exception as error:
            if _may_pass(error):
                raise
            apart: list[tuple[str, Joined]] = [
                (f"a save of trace {one.summary.id.hex()}", partial(save_updates, updates=[one])) for one in updates
            ]
            apart += [("one save's sessions, baselines or spend", write) for write in rest]
            self._commit(checkpoint, changes, [partial(self._try, *piece) for piece in apart])

    def _try(self, what: str, write: Joined, connection: Connection) -> None:
        try:
            with self._database.savepoint(connection):
                write(connection)
        except Exception as error:
            if _may_pass(error):
                raise
            self.on_fault(what)

    def _commit(self, checkpoint: Checkpoint, changes: Changes, writes: Iterable[Joined]) -> None:
        own = checkpoints.c.writer == self._name
        with self._source.writing() as connection:
            self.guard(connection)
            if connection.scalar(select(checkpoints.c.number).where(own, checkpoints.c.number == checkpoint.number)):
                return  # `changes.refused` is as the hidden commit left it
            changes.refused.clear()
            if checkpoint.whole:
                connection.execute(delete(checkpoints).where(own))
            connection.execute(
                insert(checkpoints).values(writer=self._name, number=checkpoint.number, state=checkpoint.state)
            )
            for write in writes:
                write(connection)

    def _save_updates(self, connection: Connection, updates: list[Update], changes: Changes, now: float) -> None:
        ended = _save_endings(connection, [change for change in updates if change.only_ended], now)
        updates = [change for change in updates if change.summary.id not in ended]
        packed = pack_spans([change.spans for change in updates])
        sizes = [
            len(change.steps) + len(spans) + (_ROW_BYTES if change.version == 1 else 0)
            for change, spans in zip(updates, packed, strict=True)
        ]
        rows = [
            (one.version, now, size, self._name if changes.marks.get(one.summary.id) else None, *astuple(one.summary))
            for one, size in zip(updates, sizes, strict=True)
        ]
        rows = numbered(connection, rows, [one.summary.start_ns for one in updates])
        numbers: dict[bytes, int] = dict(with_rows(connection, _SAVE_SUMMARIES, rows))
        segments, refused = [], {}
        for change, spans in zip(updates, packed, strict=True):
            if (number := numbers.get(change.summary.id)) is None:
                refused[change.summary.id] = _steps_with_spans(change)
            elif change.steps:
                segments.append((number, change.version, change.steps, spans))
        segments.sort()
        with_rows(connection, "INSERT INTO segments (trajectory, version, steps, spans) VALUES {rows}", segments)
        mail.send(connection, self._name, refused)
        changes.refused.update(refused)

    def _release(self, connection: Connection, changes: Changes) -> None:
        """Of the trajectories that were closed without a change to their row."""
        closed = [one for one, marks in changes.marks.items() if marks is None and one not in changes.updates]
        with_keys(connection, _RELEASE, sorted(closed), [self._name])


def _steps_with_spans(change: Update) -> list[Step]:
    steps = change.unpacked_steps()
    for step, span in zip(steps, change.spans, strict=True):
        step.span = span
    return steps


def _fits_an_index(key: SessionKey) -> bool:
    return len("".join(key).encode()) <= KEY_BYTES


def _may_pass(error: Exception) -> bool:
    return isinstance(error, (StoreError, Superseded)) and not isinstance(error, Unstorable)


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


def _load(connection: Connection, trace_ids: Iterable[bytes], name: str) -> dict[bytes, Stored]:
    query = f"SELECT number, version, owner, marks, {_SUMMARY} FROM trajectories WHERE id IN ({{rows}})"
    found = {}
    for number, version, owner, marks, *summary in with_keys(connection, query, trace_ids):
        handed_over = msgpack.decode(marks, type=Marks) if marks else None
        found[number] = Stored(
            summary_from(summary), version, [], owner == name, owner not in (None, name), handed_over
        )
    query = "SELECT trajectory, version, steps FROM segments WHERE trajectory IN ({rows}) ORDER BY trajectory, version"
    for number, version, steps in with_keys(connection, query, [n for n, one in found.items() if not one.is_foreign]):
        if version <= found[number].version:
            found[number].steps += unpack_steps(steps)
    return {stored.summary.id: stored for stored in found.values()}


def _save_sessions(connection: Connection, sessions: dict[SessionKey, Session], now: float) -> None:
    for restarted, tokens in ((False, "sessions.tokens + excluded.tokens"), (True, "excluded.tokens")):
        rows = [
            (*key, session.agent, session.day, session.last_ns, session.added_tokens, now)
            for key, session in sessions.items()
            if session.restarted is restarted
        ]
        with_rows(connection, _SAVE_SESSIONS.format(tokens=tokens), sorted(rows))
