"""The connected SDKs, the traces that each is in, and the orders that await their answer."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import count

import msgspec

from outrider._internal.protocol.control_pb2 import Ack, Hello, StopOrder, ToSdk
from outrider_control.results import Answer, Result
from outrider_core.dialects.values import as_name
from outrider_core.words import Scope

ACK_SECONDS = 3
# A write costs the event loop some 50 µs, so news for all goes out a few streams at a time.
_STREAMS_A_TURN, _TURN_SECONDS = 8, 0.001
_MOST_QUEUED = 20_000
_MOST_TRACES = 200_000
_RESULTS = {Ack.ACCEPTED: Result.SUCCESS, Ack.NO_TARGET: Result.NO_TARGET}


class Connected(msgspec.Struct):
    """One stream, as the API and the other replicas see it."""

    service: str
    environment: str
    tenant: str
    process: str
    sdk_version: str
    cannot_cut: list[str]
    open_trajectories: int


class Sdk:
    """One process's stream."""

    def __init__(self, hello: Hello, tenant: str) -> None:
        self.hello = hello
        self.tenant = tenant
        self.traces: set[bytes] = set()
        self.outbox: asyncio.Queue[ToSdk | None] = asyncio.Queue()  # None ends the stream
        self.news: list[StopOrder] = []  # stops that want no answer, and have not been sent
        self._orders = count(1)
        self._awaited: dict[int, asyncio.Future[Answer]] = {}

    @property
    def service(self) -> str:
        return as_name(self.hello.service) or "unknown_service"

    @property
    def scope(self) -> Scope:
        return as_name(self.hello.environment), self.tenant

    def send(self, message: ToSdk) -> None:
        # One that does not read is dropped. When it dials again it is told all that it missed.
        if self.outbox.qsize() <= _MOST_QUEUED:
            self.outbox.put_nowait(message if self.outbox.qsize() < _MOST_QUEUED else None)

    def send_news(self) -> None:
        if self.news:
            self.send(ToSdk(stops=self.news))
            self.news = []

    def expect_ack(self) -> tuple[int, asyncio.Future[Answer]]:
        """The number for an order, and its answer, which comes within ACK_SECONDS."""
        order, loop = next(self._orders), asyncio.get_running_loop()
        answer = self._awaited[order] = loop.create_future()
        loop.call_later(ACK_SECONDS, self._answer, order, Result.UNCONFIRMED)
        return order, answer

    def take_ack(self, ack: Ack) -> None:
        self._answer(ack.order, _RESULTS.get(ack.result, Result.ERROR), as_name(ack.detail))

    def give_up(self) -> None:
        for order in list(self._awaited):
            self._answer(order, Result.UNCONFIRMED)

    def _answer(self, order: int, result: Result, detail: str = "") -> None:
        answer = self._awaited.pop(order, None)
        if answer and not answer.done():
            answer.set_result(Answer(result, (self.service,), detail))


class Sdks:
    def __init__(self) -> None:
        self.all: set[Sdk] = set()
        self.by_trace: dict[bytes, set[Sdk]] = {}
        self.traces_elsewhere: list[set[bytes]] = []
        self.on_change: Callable[[], None] = lambda: None
        self._announcing: asyncio.Task[None] | None = None

    def __contains__(self, trace_id: object) -> bool:
        """Whether an SDK at any replica has an open span in that trace."""
        return trace_id in self.by_trace or any(trace_id in traces for traces in self.traces_elsewhere)

    def add(self, sdk: Sdk) -> None:
        self.all.add(sdk)
        self.on_change()

    def connected(self) -> list[Connected]:
        return [
            Connected(
                sdk.service,
                *sdk.scope,
                sdk.hello.process,
                sdk.hello.sdk_version,
                [*sdk.hello.cannot_cut],
                len(sdk.traces),
            )
            for sdk in self.all
        ]

    def of_service(self, service: str, environment: str) -> list[Sdk]:
        """Less those that are known to be in another environment."""
        return [
            sdk for sdk in self.all if sdk.service == service and (not environment or sdk.scope[0] in ("", environment))
        ]

    def announce(self, *stops: StopOrder) -> None:
        """To every process, since any may join that trace later."""
        for sdk in self.all:
            sdk.news += stops
        self._announcing = asyncio.create_task(self._spread_news(self._announcing))

    async def announced(self) -> None:
        if self._announcing:
            await asyncio.shield(self._announcing)

    async def _spread_news(self, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await earlier
        for number, sdk in enumerate([sdk for sdk in self.all if sdk.news]):
            if number % _STREAMS_A_TURN == 0:
                await asyncio.sleep(_TURN_SECONDS)
            sdk.send_news()

    def join(self, sdk: Sdk, trace_ids: Iterable[bytes]) -> None:
        for trace_id in trace_ids:
            if len(trace_id) == 16 and len(sdk.traces) < _MOST_TRACES:
                sdk.traces.add(trace_id)
                self.by_trace.setdefault(trace_id, set()).add(sdk)

    def leave(self, sdk: Sdk, trace_ids: Iterable[bytes]) -> None:
        for trace_id in sdk.traces.intersection(trace_ids):
            sdk.traces.remove(trace_id)
            self.by_trace[trace_id].remove(sdk)
            if not self.by_trace[trace_id]:
                del self.by_trace[trace_id]

    def remove(self, sdk: Sdk) -> None:
        self.all.discard(sdk)
        self.leave(sdk, sdk.traces)
        sdk.give_up()
        self.on_change()
