"""Those who stay connected to a sidecar: SDKs on their control streams, and pages on their event streams."""

import asyncio
import threading
from collections import Counter
from contextlib import suppress
from typing import Any, Self

import grpc

from bench import peers
from bench.gauging import Sidecar
from bench.runs import Run
from outrider._internal.protocol.control_pb2 import Ack, FromSdk, Hello, ToSdk

_CONNECT = "/outrider.control.v1.Control/Connect"


class Sdks:
    """Each has a connection of its own, as separate processes have, and accepts every stop."""

    def __init__(self, sidecar: Sidecar, count: int) -> None:
        self.told: Counter[bytes] = Counter()  # how many have heard of the stop of each trace
        self._sidecar = sidecar
        self._outboxes: list[asyncio.Queue[FromSdk]] = [asyncio.Queue() for _ in range(count)]
        self._loop = asyncio.new_event_loop()
        self._holding = self._loop.create_task(self._hold_all())
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._holding], daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._sidecar.await_total("outrider_sdk_streams", len(self._outboxes))
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._holding.cancel)
        self._thread.join()

    def send(self, sdk: int, message: FromSdk) -> None:
        self._loop.call_soon_threadsafe(self._outboxes[sdk].put_nowait, message)

    async def _hold_all(self) -> None:
        with suppress(asyncio.CancelledError):
            await asyncio.gather(*map(self._hold, self._outboxes), return_exceptions=True)

    async def _hold(self, outbox: asyncio.Queue[FromSdk]) -> None:
        async def outgoing() -> Any:
            yield FromSdk(hello=Hello(service="shop", environment="production"))
            while True:
                yield await outbox.get()

        options, heard = [("grpc.use_local_subchannel_pool", 1)], set()
        async with grpc.aio.insecure_channel(self._sidecar.program.control, options) as channel:
            connect: Any = channel.stream_stream(_CONNECT, FromSdk.SerializeToString, ToSdk.FromString)
            async for message in connect(outgoing()):
                for stop in message.stops:
                    self.told[stop.trace_id] += stop.trace_id not in heard
                    heard.add(stop.trace_id)
                    if stop.order:
                        outbox.put_nowait(FromSdk(acks=[Ack(order=stop.order, result=Ack.ACCEPTED)]))


class Page:
    """Follows a run's `frames`, as the replay page does, or its `events`."""

    def __init__(self, sidecar: Sidecar, run: Run, stream: str) -> None:
        self.has_heard_of_the_agent = False
        self._events = 0
        self._agent = b'"span_id":"%b"' % run.id[:8].hex().encode()
        self._reply = sidecar.open(f"/api/trajectories/{run.id.hex()}/{stream}")
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    @property
    def has_begun(self) -> bool:
        return self._events > 0

    def events(self) -> int:
        """Once the stream has ended."""
        peers.wait_until(lambda: not self._thread.is_alive(), "a stream does not end")
        return self._events

    def _read(self) -> None:
        with self._reply:
            for line in self._reply:
                self._events += line.count(b'{"seq":')
                self.has_heard_of_the_agent |= self._agent in line
