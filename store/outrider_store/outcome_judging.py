"""The judge's queue and its daily spend, which all replicas share."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select, update

from outrider_core.words import DAY
from outrider_store.database import Database
from outrider_store.outcome_arrivals import Remark, add_remarks
from outrider_store.outcome_tables import judge_queue, judge_spend, outcomes, texts
from outrider_store.rows import with_rows

_ENQUEUE = """
    INSERT INTO judge_queue (number, saved_at, due_at, attempts) VALUES {rows}
    ON CONFLICT (number) DO UPDATE SET due_at = excluded.due_at, attempts = 0"""
_OPEN_DAY = "INSERT INTO judge_spend (day, usd) VALUES {rows} ON CONFLICT (day) DO NOTHING"


class Case(NamedTuple):
    number: int
    attempts: int  # before this one
    trace_id: bytes
    environment: str
    tenant: str
    request: str
    response: str
    claimed_until: float


def enqueue(connection: Connection, numbers: Iterable[int], now: float) -> None:
    with_rows(connection, _ENQUEUE, [(number, now, now, 0) for number in sorted(numbers)])


class Docket:
    def __init__(self, database: Database) -> None:
        self._database = database

    def claim(self, now: float, seconds: float) -> Case | None:
        """The newest that is due. Nobody else gets it for `seconds`, which also covers a replica that dies."""
        queue = judge_queue.c
        due = select(queue.number).where(queue.due_at <= now).order_by(queue.number.desc()).limit(1)
        with self._database.reading() as connection:
            if connection.scalar(due) is None:
                return None
        with self._database.writing() as connection:
            while (number := connection.scalar(due.with_for_update(skip_locked=True))) is not None:
                head = (outcomes.c.id, outcomes.c.environment, outcomes.c.tenant)
                case = select(queue.attempts, *head, texts.c.request, texts.c.response).where(
                    queue.number == number, outcomes.c.number == queue.number, texts.c.number == queue.number
                )
                if (row := connection.execute(case).first()) and row.request and row.response:
                    connection.execute(update(judge_queue).where(queue.number == number).values(due_at=now + seconds))
                    return Case._make((number, *row, now + seconds))
                connection.execute(delete(judge_queue).where(queue.number == number))  # erased meanwhile
        return None

    def reserve(self, day: int, usd: float, cap: float) -> bool:
        spend = judge_spend.c
        taking = update(judge_spend).where(spend.day == day, spend.usd + usd <= cap).values(usd=spend.usd + usd)
        with self._database.writing() as connection:
            with_rows(connection, _OPEN_DAY, [(day, 0.0)])
            return connection.execute(taking).rowcount == 1

    def correct(self, day: int, usd: float) -> None:
        """Adds the difference between what a call cost and what was reserved for it."""
        spend = judge_spend.c
        with self._database.writing() as connection:
            connection.execute(update(judge_spend).where(spend.day == day).values(usd=spend.usd + usd))

    def postpone(self, case: Case, until: float, attempts: int) -> None:
        own = (judge_queue.c.number == case.number, judge_queue.c.due_at == case.claimed_until)
        with self._database.writing() as connection:
            connection.execute(update(judge_queue).where(*own).values(due_at=until, attempts=attempts))

    def close(self, case: Case, scores: Collection[Remark], now: float) -> None:
        """Does nothing if the claim has passed on, or the record was revised meanwhile."""
        own = (judge_queue.c.number == case.number, judge_queue.c.due_at == case.claimed_until)
        record = select(outcomes.c.erased).where(outcomes.c.number == case.number).with_for_update()
        with self._database.writing() as connection:
            erased = connection.scalar(record)
            if connection.execute(delete(judge_queue).where(*own)).rowcount:
                add_remarks(connection, [one._replace(text="") if erased else one for one in scores], now)

    def state(self, now: float) -> tuple[int, float]:
        """How many records wait, and today's spend."""
        with self._database.reading() as connection:
            spent = connection.scalar(select(judge_spend.c.usd).where(judge_spend.c.day == int(now // DAY)))
            return connection.scalar(select(func.count()).select_from(judge_queue)) or 0, max(spent or 0.0, 0.0)
