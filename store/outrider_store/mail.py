"""Steps that reached one replica while another had their trajectory open."""

from collections.abc import Iterable, Mapping

import zstandard
from sqlalchemy import Connection, select

from outrider_core.step import Step, pack_steps, unpack_steps
from outrider_store.database import notify
from outrider_store.rows import with_keys, with_rows
from outrider_store.tables import mail

MAIL = "mail"
MOST_AT_ONCE = 2_000
_COLLECT = f"""
    SELECT number, trace_id, steps FROM mail
    WHERE COALESCE((SELECT owner FROM trajectories WHERE id = trace_id), sender) IN ({{rows}})
    ORDER BY number LIMIT {MOST_AT_ONCE}"""


def send(connection: Connection, sender: str, steps_by_trace: Mapping[bytes, list[Step]]) -> None:
    if steps_by_trace:
        compress = zstandard.ZstdCompressor(level=-1).compress
        rows = [(trace_id, sender, compress(pack_steps(steps))) for trace_id, steps in steps_by_trace.items()]
        with_rows(connection, "INSERT INTO mail (trace_id, sender, steps) VALUES {rows}", rows)
        notify(connection, MAIL)


def collect(connection: Connection, name: str) -> tuple[list[int], dict[bytes, list[Step]]]:
    """The numbers of the oldest letters for that writer, and their steps. They stay until `discard`."""
    rows = with_keys(connection, _COLLECT, [name])
    traces: dict[bytes, list[Step]] = {}
    for _, trace_id, packed in rows:
        traces.setdefault(trace_id, []).extend(_unpack(packed))
    return [row[0] for row in rows], traces


def discard(connection: Connection, numbers: Iterable[int]) -> None:
    with_keys(connection, "DELETE FROM mail WHERE number IN ({rows})", numbers)


def on_its_way(connection: Connection, trace_id: bytes) -> list[Step]:
    letters = connection.scalars(select(mail.c.steps).where(mail.c.trace_id == trace_id).order_by(mail.c.number))
    return [step for packed in letters for step in _unpack(packed)]


def _unpack(packed: bytes) -> list[Step]:
    return unpack_steps(zstandard.decompress(packed))
