"""Hands what sampling keeps to the forwarder, by way of the journal, and counts what it kept and dropped."""

from collections.abc import Iterator, Mapping, Sequence

from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.endings import Ending
from outrider_core.assembly.summary_span import summary_requests
from outrider_core.sampling.verdicts import INCOMPLETE, Verdict
from outrider_receiver.journal import Journal
from outrider_receiver.metrics.health import Health
from outrider_receiver.records import Kind, Record
from outrider_receiver.sampling.pieces import Piece, mark_incomplete

ORDINARY = "ordinary"
_RECORD_BYTES = 2**20


class Outlet:
    def __init__(self, journal: Journal, health: Health) -> None:
        self._journal = journal
        self._health = health

    async def send_summaries(self, endings: list[Ending], verdicts: Mapping[bytes, Verdict]) -> None:
        await self.pass_on([], [(verdicts[ending.summary.id], ending) for ending in endings])

    async def pass_on(
        self, pieces: Sequence[tuple[Verdict | None, Piece]], endings: Sequence[tuple[Verdict, Ending]] = ()
    ) -> None:
        now, records = time.time(), []
        by_tenant: dict[str, list[tuple[bytes, int]]] = {}
        counts: dict[Verdict | None, list[int]] = {}
        for verdict, piece in pieces:
            request = mark_incomplete(piece.request) if verdict is INCOMPLETE else piece.request
            by_tenant.setdefault(piece.tenant, []).append((request, piece.spans))
            count = counts.setdefault(verdict, [0, 0])
            count[0] += piece.spans
            count[1] += len(piece.request)
        verdicts = {ending.summary.id: verdict for verdict, ending in endings}
        for tenant, summaries in summary_requests((ending for _, ending in endings), verdicts).items():
            by_tenant.setdefault(tenant, []).append(summaries)
        for tenant, requests in by_tenant.items():
            records += [Record(Kind.OUTBOUND, tenant, *joined, now) for joined in _join(requests)]
        if records:
            await self._journal.append(*records)
        for verdict, (spans, size) in counts.items():
            self._count("kept", ORDINARY if verdict is None else verdict.reason, spans, size)

    def count_dropped(self, spans: int, size: int) -> None:
        self._count("dropped", Verdict.REST.reason, spans, size)

    def count_lost(self, spans: int) -> None:
        self._health.add(catalogue.SPOOL_LOST, spans)

    def _count(self, decision: str, reason: str, spans: int, size: int) -> None:
        self._health.add(catalogue.SAMPLED_SPANS, spans, decision, reason)
        self._health.add(catalogue.SAMPLED_BYTES, size, decision, reason)


def _join(requests: list[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    """Into requests that a destination takes without splitting."""
    parts: list[bytes] = []
    size = spans = 0
    for request, its_spans in requests:
        if parts and size + len(request) > _RECORD_BYTES:
            yield b"".join(parts), spans
            parts, size, spans = [], 0, 0
        parts.append(request)
        size, spans = size + len(request), spans + its_spans
    yield b"".join(parts), spans
