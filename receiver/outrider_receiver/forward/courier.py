"""Gets one request to its destination, in as many pieces as that takes."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from google.protobuf.message import DecodeError

from outrider_core import catalogue
from outrider_receiver.forward.splitting import count_items, cut_long_values, split
from outrider_receiver.forward.transports import Cause, Failure, Transport
from outrider_receiver.metrics.health import Health
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal
from outrider_receiver.threads import in_thread

log = logging.getLogger(__name__)

_LEAST_LEARNT_BYTES = 128 * 1024
_MOST_REFUSED_BYTES = 256 * 2**20
_REQUESTS_IN_FLIGHT, _RETRIES_IN_FLIGHT = 16, 8

# An encoded request, and the number of items in it.
Piece = tuple[bytes, int]


class Courier:
    def __init__(self, signal: Signal, transport: Transport, most_bytes: int, refused: Path, health: Health) -> None:
        self.signal = signal
        self.transport = transport
        self.most_bytes = most_bytes
        # Apart, so that tenants whose requests time out cannot keep the others waiting.
        self.room = asyncio.Semaphore(_REQUESTS_IN_FLIGHT)
        self.room_for_retries = asyncio.Semaphore(_RETRIES_IN_FLIGHT)
        self._refused = refused
        self._health = health
        self._last_warning = b""

    async def deliver(self, pieces: list[Piece], tenant: str) -> None:
        """Empties `pieces`. After a Failure it holds those still to be sent, and the call can be repeated."""
        while pieces:
            request, items = pieces[-1]
            if len(request) > self.most_bytes and divide(pieces, self.most_bytes):
                continue
            try:
                self._read_reply(await self.transport.send(request, tenant), items)
            except Failure as failure:
                if failure.cause is Cause.BAD_DATA:
                    # If it refuses even an empty request, the fault is in our settings and the data must wait.
                    await self.transport.send(b"", tenant)
                elif failure.cause not in (Cause.TOO_LARGE, Cause.BAD_TENANT):
                    raise
                if failure.cause is not Cause.BAD_TENANT and divide(pieces, len(request) // 2):
                    if failure.cause is Cause.TOO_LARGE:
                        self.most_bytes = min(self.most_bytes, max(len(request) // 2, _LEAST_LEARNT_BYTES))
                    continue
                shortens = failure.cause is Cause.TOO_LARGE and self.signal is Signal.TRACES
                if shortens and len(shorter := cut_long_values(request)) < len(request):
                    pieces[-1] = shorter, items
                    continue
                await self._set_aside(request, items, tenant, failure)
            pieces.pop()

    def _read_reply(self, reply: bytes, items: int) -> None:
        service, rejected = SERVICES[self.signal], 0
        with suppress(DecodeError):
            partial = service.response.FromString(reply).partial_success
            rejected = min(max(getattr(partial, service.rejected_field), 0), items)
            if not rejected and partial.error_message not in (b"", self._last_warning):
                self._last_warning = partial.error_message
                log.warning("the destination takes the %s, but warns: %r", self.signal, partial.error_message[:200])
        if rejected:  # the specification forbids sending these again
            log.warning("the destination rejected %d %s items: %r", rejected, self.signal, partial.error_message[:200])
            self._health.add(catalogue.FORWARD_REFUSED, rejected, self.signal)
        self._health.add(catalogue.FORWARDED, items - rejected, self.signal)

    async def _set_aside(self, request: bytes, items: int, tenant: str, failure: Failure) -> None:
        # Requests join by concatenation, so each file is a request that can be posted as it is.
        name = f"{time.strftime('%Y%m%dT%H', time.gmtime())}.{self.signal}.{quote(tenant, safe='')[:200]}.pb"
        try:
            await in_thread(_append_within_limit, self._refused / name, request)
        except OSError as error:
            raise Failure(Cause.UNCLEAR, f"cannot keep a refused item: {error.strerror}") from None
        self._health.add(catalogue.FORWARD_REFUSED, items, self.signal)
        log.warning("the destination refused %s, now kept in %s: %s", self.signal, self._refused / name, failure)


def divide(pieces: list[Piece], most_bytes: int) -> bool:
    """Splits the piece that is next to be sent, if it can be."""
    parts = list(split(pieces[-1][0], most_bytes))
    if len(parts) > 1:
        pieces[-1:] = [(part, count_items(part)) for part in reversed(parts)]
    return len(parts) > 1


def _append_within_limit(path: Path, request: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    if sum(kept.stat().st_size for kept in path.parent.iterdir()) > _MOST_REFUSED_BYTES:
        raise OSError(0, f"{path.parent} is full; empty it")
    with path.open("ab") as file:
        file.write(request)
