"""The only way in: checks a request, and answers once it is on disk."""

import asyncio
import re
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.log_events import only_gen_ai
from outrider_receiver.forward.forwarder import Forwarder
from outrider_receiver.journal import Journal
from outrider_receiver.metrics.health import Health
from outrider_receiver.otlp import validation
from outrider_receiver.otlp.refusals import Busy, Malformed, Refusal
from outrider_receiver.otlp.room import Room
from outrider_receiver.otlp.validation import Checked
from outrider_receiver.pipeline import Pipeline
from outrider_receiver.records import Kind, Record, Signal
from outrider_receiver.settings import ReceiverSettings
from outrider_receiver.threads import in_thread

_MOST_UNWRITTEN_BYTES = 64 * 2**20
# Tempo's limit. Any other character could not travel on as a header.
_TENANT = re.compile(r"[ -~]{0,150}")


@dataclass(frozen=True, slots=True)
class Receipt:
    rejected: int = 0
    reason: str = ""


class Intake:
    def __init__(
        self, journal: Journal, forwarder: Forwarder, pipeline: Pipeline, settings: ReceiverSettings, health: Health
    ) -> None:
        self._pipeline = pipeline
        self._journal = journal
        self._forwarder = forwarder
        self._health = health
        self.room = Room(settings.max_request_size)
        self._parsing = asyncio.Lock()
        forwards_spans = forwarder.delivers(Signal.TRACES) and not settings.forward.only_own
        self._kinds = {
            Signal.TRACES: Kind.SAMPLED if pipeline.sampler else Kind.TRACES if forwards_spans else Kind.KEPT,
            Signal.LOGS: Kind.LOGS,
            Signal.METRICS: Kind.METRICS,
        }

    async def export(self, signal: Signal, request: bytes, tenant: str, transport: str, unreadable: int = 0) -> Receipt:
        """Takes an OTLP request. `unreadable` counts the items that were lost in turning it into protobuf."""
        tenant = tenant.strip(" ")  # as HTTP does, over which it could not travel on otherwise
        parts = await self._check_in_turn(signal, request, tenant)
        if signal is not Signal.TRACES and not self._forwarder.delivers(signal):
            events = [Checked(*only_gen_ai(part.request)) for part in parts if signal is Signal.LOGS]
            kept = await self._take(Kind.KEPT_LOGS, events, tenant, signal, transport)
            rejected = sum(part.items for part in parts) - kept + unreadable
            self._health.add(catalogue.REJECTED, rejected, signal, "no_destination")
            reason = f"Outrider keeps no such {signal}: set forward.{signal}.endpoint to pass them on"
            return Receipt(rejected, reason if rejected else "")
        await self._take(self._kinds[signal], parts, tenant, signal, transport)
        invalid = sum(part.invalid for part in parts)
        if rejected := invalid + unreadable:
            self._health.add(catalogue.REJECTED, rejected, signal, "invalid")
            return Receipt(rejected, validation.WHY_INVALID if invalid else "a field has the wrong JSON type")
        return Receipt()

    async def append_live(self, request: bytes, tenant: str) -> None:
        """Takes spans that are assembled but never forwarded: starts, and facts of control. No sender retries these."""
        try:
            await self._append(Kind.LIVE, await self._check_in_turn(Signal.TRACES, request, tenant), tenant)
        except Refusal as refusal:
            self._health.add(catalogue.REFUSED, 1, refusal.reason)

    async def _check_in_turn(self, signal: Signal, request: bytes, tenant: str) -> list[Checked]:
        if len(request) <= validation.LARGE_REQUEST:
            return _check(signal, request, tenant)
        async with self._parsing:  # one at a time, since each takes several times its size
            return await in_thread(_check, signal, request, tenant)

    async def _take(self, kind: Kind, parts: list[Checked], tenant: str, signal: Signal, transport: str) -> int:
        if items := await self._append(kind, parts, tenant):
            self._health.add(catalogue.RECEIVED, items, signal, transport)
            await self._pipeline.pace()
        return items

    async def _append(self, kind: Kind, parts: list[Checked], tenant: str) -> int:
        """All or none. Returns their number of items."""
        now = time.time()
        if records := [Record(kind, tenant, part.request, part.items, now) for part in parts if part.items]:
            await self.append(*records)
        return sum(record.items for record in records)

    async def append(self, *records: Record) -> None:
        journal = self._journal
        if journal.unwritten_bytes > _MOST_UNWRITTEN_BYTES:
            raise Busy("requests come faster than the disk takes them")
        if journal.size + journal.unwritten_bytes >= journal.limit:
            raise Busy("the journal is full: forwarding or the store is behind")
        if self._forwarder.has_had_its_share(records[0]):
            raise Busy("too much of this tenant's data waits for a destination that does not take it")
        try:
            await journal.append(*records)
        except OSError as error:
            raise Busy(f"cannot write the journal: {error.strerror}") from None


def _check(signal: Signal, request: bytes, tenant: str) -> list[Checked]:
    if not _TENANT.fullmatch(tenant):
        raise Malformed("X-Scope-OrgID must be at most 150 printable ASCII characters")
    try:
        return validation.check_in_parts(signal, request)
    except DecodeError as error:
        raise Malformed(f"not an OTLP {signal} request: {error}") from None
