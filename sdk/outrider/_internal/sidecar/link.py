"""The control stream: reports open runs to the sidecar, and carries out its orders. It has a thread of its own."""

import asyncio
import os
import random
import socket
import threading
import time
from collections.abc import Hashable, Iterator
from typing import NoReturn, TypeAlias

from grpclib.client import Stream
from grpclib.const import Cardinality
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan

from outrider._internal.faults import Contained, logger, rearm_warning, warn_once
from outrider._internal.policy import Policy
from outrider._internal.protocol.control_pb2 import Ack, FromSdk, Hello, StopOrder, ToSdk
from outrider._internal.runs import CannotCut, Stop
from outrider._internal.settings import Target
from outrider._internal.sidecar.rpc import PrivateLoop, open_channel, start_thread
from outrider._internal.sidecar.starts import encode_starts, trace_id_bytes
from outrider._internal.sidecar.verdicts import Verdicts
from outrider._internal.signals import Signal
from outrider._internal.state import VERSION, sdk
from outrider._internal.whereabouts import Identity

FIRST_MESSAGE_SECONDS = 1.0
VERDICT_SECONDS = 0.1
_METHOD = "/outrider.control.v1.Control/Connect"
_RETRY_SECONDS = (0.05, 1.0)
# After a message, further starts gather this long. Acks and checks do not.
_GATHER_SECONDS = 0.005
_SWEEP_SECONDS = 5.0
_CUT_SECONDS = 10.0
_GOODBYE_SECONDS = 0.25
_STARTS_PER_MESSAGE = 200
_MAX_UNSENT_ACKS = 10_000

_Stream: TypeAlias = Stream[bytes, bytes]


class Link:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._unstarted = threading.Lock()
        self._loop: PrivateLoop | None = None
        self._verdicts = Verdicts()
        # Set by the sidecar's first message, or by the first failure to reach it.
        self._first_contact = Signal()
        self._first_contact_deadline: float | None = None
        self._is_connected = False
        self._has_news = False
        self._news = asyncio.Event()
        self._urgent_news = asyncio.Event()
        self._acks: list[Ack] = []
        self._late_acks: set[asyncio.Task[None]] = set()
        self._is_closing = False
        self._closed = Signal()

    def start(self) -> None:
        if self._loop is None and self._unstarted.acquire(blocking=False):
            loop = self._loop = PrivateLoop()
            start_thread("outrider-control", lambda: loop.run_until_complete(self._stay_connected()))

    def after_fork(self) -> "Link":
        """The child's link. It connects on first use, as most forks never run an agent."""
        if self._loop:
            self._loop.abandon()
        return Link(self._target)

    def close(self) -> None:
        """Gets the last acks out, since a stopped program often exits at once."""
        self._is_closing = True
        if self._is_connected:
            self.notify(urgent=True)
            self._closed.wait(_GOODBYE_SECONDS)

    def notify(self, urgent: bool = False) -> None:
        """From any thread: there is something to send."""
        if self._loop and (urgent or not self._has_news):
            self._has_news = True
            self._loop.call_soon_threadsafe(self._wake_sender, urgent)

    def check(self, span: ReadableSpan, subjects: tuple[Hashable, ...]) -> None:
        if self._is_connected:
            self._verdicts.ask(span, subjects)
            self.notify(urgent=True)

    def clearances(self, trace_ids: tuple[int, ...], identity: Identity) -> Iterator[tuple[Signal, float]]:
        """What a model call waits for, and how long. The caller waits for each before it takes the next."""
        if not self._first_contact.is_set:
            with Contained("Connecting to the sidecar"):
                self.start()
            self._first_contact_deadline = self._first_contact_deadline or time.monotonic() + FIRST_MESSAGE_SECONDS
            if (seconds_left := self._first_contact_deadline - time.monotonic()) > 0:
                yield self._first_contact, seconds_left
        yield from self._verdict_on((*trace_ids, *identity.policed_agents))

    def permission(self, call: ReadableSpan) -> Iterator[tuple[Signal, float]]:
        """Has a call that has begun counted before it is sent. Only the sidecar knows all of a run's calls."""
        subjects = (object(),)
        self.check(call, subjects)
        yield from self._verdict_on(subjects)

    def _verdict_on(self, subjects: tuple[Hashable, ...]) -> Iterator[tuple[Signal, float]]:
        if check := self._verdicts.awaited_by(subjects):
            yield check.answered, VERDICT_SECONDS
            self._verdicts.give_up_on(check)

    def _wake_sender(self, urgent: bool) -> None:
        self._news.set()
        if urgent:
            self._urgent_news.set()

    async def _stay_connected(self) -> NoReturn:
        sweeper = asyncio.create_task(_sweep())
        shortest, longest = _RETRY_SECONDS
        pause = shortest
        while True:
            # In a task of its own: grpclib ends a broken stream by cancelling its user, which would outlast the stream.
            [ending] = await asyncio.gather(self._hold_stream(), return_exceptions=True)
            self._report(ending)
            pause = shortest if self._is_connected else min(2 * pause, longest)
            self._is_connected = False
            sdk.runs.report_to(None)
            self._verdicts.abandon()
            self._first_contact.set()
            if self._is_closing:
                self._closed.set()
                await sweeper
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    def _report(self, cause: BaseException | None) -> None:
        if self._is_connected or self._is_closing:
            logger.info("Outrider: the control stream to %s ended: %r", self._target, cause)
        else:
            advice = "Runs go on but cannot be stopped; trying again. See OUTRIDER_CONTROL and OUTRIDER_INGEST_TOKEN."
            warn_once("control", f"no control stream to {self._target}: {cause!r}. {advice}")

    async def _hold_stream(self) -> None:
        async with (
            open_channel(self._target) as channel,
            channel.request(_METHOD, Cardinality.STREAM_STREAM, bytes, bytes, metadata=self._target.headers) as stream,
        ):
            await stream.send_request()
            # Order numbers belong to one stream.
            self._acks = []
            sdk.runs.report_to(self.notify)
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._send(stream))
                    await self._receive(stream)
            except ExceptionGroup as failures:
                # Given the bare error, grpclib replaces it with the sidecar's own words, such as a wrong token.
                raise failures.exceptions[0] from None

    async def _receive(self, stream: _Stream) -> NoReturn:
        async for message in stream:
            self._is_connected = True
            with Contained("Carrying out the sidecar's orders"):
                self._obey(ToSdk.FromString(message))
            self._first_contact.set()
            rearm_warning("control")
        raise ConnectionError("the sidecar closed the stream")

    async def _send(self, stream: _Stream) -> None:
        introduced = None
        while True:
            is_last = self._is_closing
            self._news.clear()
            self._urgent_news.clear()
            self._has_news = False
            if introduced != sdk.cannot_cut:
                introduced = sdk.cannot_cut
                await stream.send_message(FromSdk(hello=_hello(introduced)).SerializeToString())
            for message in self._take_messages():
                await stream.send_message(message.SerializeToString())
            if is_last:
                await stream.end()
                return
            gathering = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._urgent_news.set)
            await self._urgent_news.wait()
            gathering.cancel()
            await self._news.wait()

    def _take_messages(self) -> Iterator[FromSdk]:
        # Checks are taken first and sent last, so that the starts of their ancestors go before them.
        checks, changes = self._verdicts.take_unsent(), sdk.runs.take_changes()
        first = FromSdk(
            joined=map(trace_id_bytes, changes.joined),
            left=map(trace_id_bytes, changes.left),
            acks=self._acks,
            missed_verdicts=self._verdicts.take_missed(),
            spans=encode_starts(changes.started[:_STARTS_PER_MESSAGE]),
        )
        self._acks.clear()
        if first.ByteSize():
            yield first
        for offset in range(_STARTS_PER_MESSAGE, len(changes.started), _STARTS_PER_MESSAGE):
            yield FromSdk(spans=encode_starts(changes.started[offset : offset + _STARTS_PER_MESSAGE]))
        for number, span in checks:
            message = FromSdk(check=number)
            with Contained("Encoding a span"):
                message.spans = encode_spans([span]).SerializeToString() if span.end_time else encode_starts([span])
            yield message

    def _obey(self, message: ToSdk) -> None:
        if message.HasField("policy"):
            sdk.policy = Policy(message.policy)
        for stop in message.stops:
            self._stop(stop)
        for resume in message.resumes:
            was_waiting = sdk.runs.resume(int.from_bytes(resume.trace_id), resume.note)
            self._acknowledge(self._acks, Ack(order=resume.order, result=_result(was_waiting)))
        if message.verdict:
            self._verdicts.answer(message.verdict)

    def _stop(self, order: StopOrder) -> None:
        trace_id = int.from_bytes(order.trace_id)
        ack = Ack(order=order.order, result=_result(sdk.runs.is_active(trace_id)))
        try:
            unfinished = sdk.runs.stop(Stop(trace_id, order.reason, order.code)) if trace_id else []
        except Exception as error:
            unfinished, ack.result, ack.detail = [], Ack.FAILED, repr(error)
        if uncut := next((each for each in unfinished if isinstance(each, CannotCut)), None):
            ack.result, ack.detail = Ack.FAILED, f"cannot cut a call of {uncut.library}; the run ends after it"
        if cuts := [each for each in unfinished if isinstance(each, Signal)]:
            task = asyncio.create_task(self._acknowledge_after(cuts, self._acks, ack))
            self._late_acks.add(task)
            task.add_done_callback(self._late_acks.discard)
        else:
            self._acknowledge(self._acks, ack)

    async def _acknowledge_after(self, cuts: list[Signal], outbox: list[Ack], ack: Ack) -> None:
        if not all(await asyncio.gather(*(cut.wait_async(_CUT_SECONDS) for cut in cuts))):
            ack.result, ack.detail = Ack.FAILED, "an HTTP/2 stream could not be reset"
        self._acknowledge(outbox, ack)

    def _acknowledge(self, outbox: list[Ack], ack: Ack) -> None:
        if ack.order and len(outbox) < _MAX_UNSENT_ACKS:
            outbox.append(ack)
            self._wake_sender(urgent=True)


def _result(had_target: bool) -> "Ack.Result":
    return Ack.ACCEPTED if had_target else Ack.NO_TARGET


def _hello(cannot_cut: tuple[str, ...]) -> Hello:
    process = f"{socket.gethostname()}:{os.getpid()}"
    return Hello(
        service=sdk.service, environment=sdk.environment, process=process, sdk_version=VERSION, cannot_cut=cannot_cut
    )


async def _sweep() -> NoReturn:
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        sdk.runs.forget_lost_spans()
