"""Which writers are running, and what becomes of the open trajectories of one that is not."""

import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select, update

from outrider_store import mail, tables
from outrider_store.database import CHANNEL, HURRIED, Database, notify
from outrider_store.rows import with_keys, with_rows
from outrider_store.tables import checkpoints, messages, replicas, writers

ROSTER = "roster"
LEFT = -1  # in place of a heartbeat

_JOIN = """
    INSERT INTO writers (name, session, spend_number, pending_spend) VALUES {rows}
    ON CONFLICT (name) DO UPDATE SET session = excluded.session, gone_at = NULL"""
_APPEAR = """
    INSERT INTO replicas (name, beat, is_watched, about) VALUES {rows}
    ON CONFLICT (name) DO UPDATE SET beat = excluded.beat, about = excluded.about"""
_BEAT = f"""
    WITH own AS (
        UPDATE replicas SET beat = ?, is_watched = ?, about = ? WHERE name IN ({{rows}})
        RETURNING name, {HURRIED}, CASE WHEN ? THEN pg_notify('{CHANNEL}', '{ROSTER}') END)
    SELECT replicas.name, beat, is_watched, about,
        EXISTS (SELECT 1 FROM messages WHERE recipient = own.name), (SELECT sum(number) FROM figures)
    FROM own, replicas"""
_OTHERS = "SELECT name, beat, is_watched, about FROM replicas WHERE name NOT IN ({rows})"
# A stop waits for these two, so each is one round trip and does not wait for the disk.
_POST = f"""
    WITH posted AS (INSERT INTO messages (recipient, body) VALUES {{rows}} RETURNING recipient)
    SELECT pg_notify('{CHANNEL}', recipient), {HURRIED} FROM posted"""
_TAKE = f"""
    WITH taken AS (DELETE FROM messages WHERE recipient IN ({{rows}}) RETURNING number, body)
    SELECT body, {HURRIED} FROM taken ORDER BY number"""
_FREE = """
    UPDATE trajectories SET owner = NULL, version = version + 1, marks = handed.column2
    FROM (VALUES {rows}) AS handed WHERE id = handed.column1 AND owner = handed.column3 RETURNING id"""


class Superseded(Exception):
    """Another has taken over this writer's open trajectories, so what it holds in memory is void."""


class Seen(NamedTuple):
    """With a heartbeat. The last two stand in for notifications that were lost."""

    others: Sequence[Any]
    has_messages: bool
    figures: object  # changes with every stop and hold


class Membership:
    def __init__(self, database: Database, name: str) -> None:
        """`name` is that of the replica's journal."""
        self.name = name
        self._database = database
        self._session = uuid.uuid4().hex
        own = writers.c.name == name, writers.c.session == self._session
        self._own_row = select(writers.c.name).where(*own).with_for_update()

    def join(self) -> None:
        with self._database.writing() as connection:
            with_rows(connection, _APPEAR, [(self.name, time.time_ns(), False, b"")])
            with_rows(connection, _JOIN, [(self.name, self._session, time.time_ns(), b"")])
            connection.execute(delete(messages).where(messages.c.recipient == self.name))
            notify(connection, ROSTER)

    def confirm(self, connection: Connection) -> None:
        """Raises Superseded, or keeps a takeover waiting until the transaction ends."""
        if not connection.scalar(self._own_row):
            raise Superseded

    def beat(self, is_watched: bool, about: bytes, is_news: bool) -> Seen:
        """For PostgreSQL only."""
        with self._database.reading() as connection:
            rows = with_keys(connection, _BEAT, [self.name], (time.time_ns(), is_watched, about, is_news))
        if not rows:
            raise Superseded
        return Seen([row[:4] for row in rows if row[0] != self.name], *rows[0][4:])

    def leave(self) -> None:
        with self._database.writing() as connection:
            connection.execute(update(replicas).where(replicas.c.name == self.name).values(beat=LEFT, about=b""))
            notify(connection, ROSTER)

    def others(self) -> Sequence[Any]:
        """Rows of name, beat, whether it is watched, and what it says about itself."""
        with self._database.reading() as connection:
            return with_keys(connection, _OTHERS, [self.name])

    def take_over(self, name: str, beat: int, open_marks: Callable[[Iterable[bytes]], Mapping[bytes, bytes]]) -> int:
        """Frees a writer's open trajectories, unless its heart has beaten since. Returns how many.

        Whoever gets the next span of one takes it up. An empty letter to this replica sees to it that someone does.
        """
        with self._database.writing() as connection:
            if not connection.execute(
                delete(replicas).where(replicas.c.name == name, replicas.c.beat == beat)
            ).rowcount:
                return 0
            gone = {"session": None, "gone_at": time.time(), "pending_spend": b""}
            connection.execute(update(writers).where(writers.c.name == name).values(gone))
            self.confirm(connection)
            states = select(checkpoints.c.state).where(checkpoints.c.writer == name).order_by(checkpoints.c.number)
            handed = [(*pair, name) for pair in sorted(open_marks(connection.scalars(states)).items())]
            freed = with_rows(connection, _FREE, handed)
            mail.send(connection, self.name, {row[0]: [] for row in freed})
            connection.execute(update(tables.mail).where(tables.mail.c.sender == name).values(sender=self.name))
            connection.execute(delete(messages).where(messages.c.recipient == name))
            notify(connection, ROSTER)
        return len(freed)

    def post(self, bodies: Mapping[str, bytes]) -> None:
        """By recipient."""
        with self._database.reading() as connection:
            with_rows(connection, _POST, list(bodies.items()))

    def take_messages(self) -> list[bytes]:
        with self._database.reading() as connection:
            return [row[0] for row in with_keys(connection, _TAKE, [self.name])]
