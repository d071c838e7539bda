"""What the replicas share about sampling: verdicts, clocks, failed sessions and the latest costs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection

from outrider_core.sampling.policy import Decided, Needs, Recalled
from outrider_core.sampling.verdicts import DROPPED, INCOMPLETE, WAITING, Verdict, describe_verdict
from outrider_store.database import Database
from outrider_store.rows import with_keys, with_rows

_NEW_VERDICTS = "INSERT INTO sampling_verdicts AS old (id, verdict, writer, position) VALUES {rows} ON CONFLICT (id)"
_RULING = "id, verdict, writer, position"
# A drop is made a split while mail for its trace is unread: that may bring an error.
_MERGE_VERDICTS = f"""{_NEW_VERDICTS} DO UPDATE SET
    verdict = CASE
        WHEN old.verdict = {DROPPED} OR old.verdict < excluded.verdict THEN old.verdict
        WHEN old.verdict = {WAITING} AND old.writer NOT IN ('', excluded.writer) AND excluded.verdict > {Verdict.SPLIT}
            AND (excluded.writer <> '' OR (excluded.verdict = {DROPPED} AND old.id IN (SELECT trace_id FROM mail)))
            THEN {Verdict.SPLIT}
        ELSE excluded.verdict END,
    writer = CASE WHEN old.verdict = {WAITING} AND old.writer = '' THEN excluded.writer ELSE old.writer END,
    position = CASE WHEN old.verdict = {WAITING} AND excluded.writer <> '' THEN excluded.position ELSE old.position END
    RETURNING {_RULING}"""
_OVERRULE = f"""
    UPDATE sampling_verdicts SET verdict = CASE WHEN verdict = {DROPPED} THEN {INCOMPLETE} ELSE ? END
    WHERE verdict > ? AND id IN ({{rows}})"""
_START_CLOCKS = """
    INSERT INTO sampling_clocks (id, environment, tenant, kind, name, version, started_at, saved_at) VALUES {rows}
    ON CONFLICT (id) DO UPDATE SET saved_at = excluded.saved_at
    RETURNING environment, tenant, kind, name, version, started_at"""
_SAVE_FAILED = """
    INSERT INTO sampling_failed_sessions (id, environment, tenant, saved_at) VALUES {rows}
    ON CONFLICT (id, environment, tenant) DO UPDATE SET saved_at = excluded.saved_at"""
_SAVE_COSTS = """
    INSERT INTO sampling_costs (environment, tenant, agent_id, writer, costs, saved_at) VALUES {rows}
    ON CONFLICT (agent_id, environment, tenant, writer)
    DO UPDATE SET costs = excluded.costs, saved_at = excluded.saved_at"""
_FAILED = "SELECT id, environment, tenant FROM sampling_failed_sessions WHERE id IN ({rows})"
_COSTS = "SELECT environment, tenant, agent_id, costs FROM sampling_costs WHERE agent_id IN ({rows}) ORDER BY saved_at"


class Ruling(NamedTuple):
    verdict: Verdict
    writer: str
    position: int


class Sampling:
    def __init__(self, database: Database) -> None:
        self._database = database

    def recall(self, needs: Needs, now: float) -> Recalled:
        """Also starts the clocks that are new."""
        recalled = Recalled()
        if needs.clocks:
            new = sorted((sha256("\0".join(clock).encode()).digest(), *clock, now, now) for clock in needs.clocks)
            with self._database.writing() as connection:
                rows = with_rows(connection, _START_CLOCKS, new)
            recalled.clocks = {row[:-1]: row[-1] for row in rows}
        if needs.sessions or needs.agents:
            with self._database.reading() as connection:
                recalled.failed_sessions = set(with_keys(connection, _FAILED, {key[0] for key in needs.sessions}))
                rows = with_keys(connection, _COSTS, {agent[2] for agent in needs.agents})
            recalled.costs = {row[:-1]: row[-1] for row in rows}
        return recalled

    def rulings(self, trace_ids: Iterable[bytes]) -> dict[bytes, Ruling]:
        query = f"SELECT {_RULING} FROM sampling_verdicts WHERE id IN ({{rows}})"
        with self._database.reading() as connection:
            return _rulings(with_keys(connection, query, trace_ids))

    def open_elsewhere(self, trace_ids: Iterable[bytes], writer: str) -> set[bytes]:
        query = "SELECT id FROM trajectories WHERE owner <> ? AND id IN ({rows})"
        with self._database.reading() as connection:
            return {row[0] for row in with_keys(connection, query, trace_ids, [writer])}

    def describe(self, trace_ids: Sequence[bytes]) -> list[dict[str, str | None]]:
        """For the API: what became of each trace."""
        found = self.rulings(trace_ids)
        return [describe_verdict(found[one].verdict if one in found else None) for one in trace_ids]

    def overrule(self, kept: Mapping[bytes, Verdict]) -> None:
        """For traces that a replica has forwarded without asking."""
        with self._database.writing() as connection:
            for verdict in set(kept.values()):
                trace_ids = sorted(trace_id for trace_id, its in kept.items() if its is verdict)
                with_keys(connection, _OVERRULE, trace_ids, (int(verdict), int(verdict)))


def save(
    connection: Connection,
    decided: Decided,
    saved_before: Collection[bytes],
    only_announced: Collection[bytes],
    writer: str,
    position: int,
    now: float,
) -> dict[bytes, Ruling]:
    """Merges one replica's verdicts with the stored ones, and returns those that stand.

    A drop is final, a trace that waits at two replicas is kept, and so is one that was saved without sampling.
    Of those `only_announced`, this replica has an SDK's reports and no exported span, which makes no split.
    """
    unsampled = [(trace_id, int(Verdict.UNSAMPLED), writer, position) for trace_id in sorted(saved_before)]
    with_rows(connection, f"{_NEW_VERDICTS} DO NOTHING", unsampled)
    proposed = [
        (trace_id, int(verdict), "" if trace_id in only_announced else writer, position)
        for trace_id, verdict in sorted(decided.verdicts.items())
    ]
    standing = with_rows(connection, _MERGE_VERDICTS, proposed)
    with_rows(connection, _SAVE_FAILED, [(*key, now) for key in sorted(decided.failed_sessions)])
    with_rows(connection, _SAVE_COSTS, [(*agent, writer, packed, now) for agent, packed in decided.costs.items()])
    return _rulings(standing)


def forget(connection: Connection, numbers: Iterable[int]) -> None:
    """Before the trajectories of these numbers are deleted."""
    trace_ids = "SELECT id FROM trajectories WHERE number IN ({rows})"
    with_keys(connection, f"DELETE FROM sampling_verdicts WHERE id IN ({trace_ids})", numbers)


def _rulings(rows: Iterable[tuple[bytes, int, str, int]]) -> dict[bytes, Ruling]:
    return {trace_id: Ruling(Verdict(verdict), writer, position) for trace_id, verdict, writer, position in rows}
