"""The gRPC service of control.proto, with health and reflection."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from outrider._internal.protocol.control_pb2 import DESCRIPTOR, FromSdk, StopReply, StopRequest, ToSdk
from outrider_access.grpc_access import denial_code, headers_of, new_server
from outrider_access.guard import Denied, Guard, Role
from outrider_access.listeners import Address
from outrider_access.settings import TlsSettings
from outrider_control.control import Control
from outrider_control.sdks import Sdk
from outrider_control.stops import as_order
from outrider_control.storage import in_time
from outrider_core import catalogue
from outrider_core.dialects.values import as_name
from outrider_core.words import parse_trajectory_id
from outrider_store.database import StoreError

log = logging.getLogger(__name__)

_SERVICE = DESCRIPTOR.services_by_name["Control"].full_name
_OPTIONS = {
    "grpc.max_receive_message_length": 16 * 2**20,
    # A host that vanished must not vouch for its runs for ever.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 1_000,
}
_MOST_QUEUED = 256
_Context = grpc.aio.ServicerContext[Any, Any]
_Queue = asyncio.Queue[FromSdk | None]  # None is the end


class ControlService:
    def __init__(self, control: Control, guard: Guard, address: Address) -> None:
        self._control = control
        self._guard = guard
        self._address = address

    def server(self, tls: TlsSettings | None) -> grpc.aio.Server:
        server = new_server(self._address, "--control", tls, _OPTIONS)
        methods: dict[str, Any] = {
            "Connect": grpc.stream_stream_rpc_method_handler(
                self._connect, FromSdk.FromString, ToSdk.SerializeToString
            ),
            "Stop": grpc.unary_unary_rpc_method_handler(
                self._stop, StopRequest.FromString, StopReply.SerializeToString
            ),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])
        checks: Any = health.aio.HealthServicer()
        self._marking = asyncio.ensure_future(checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING))
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        return server

    async def _stop(self, request: StopRequest, context: _Context) -> StopReply:
        headers, host = headers_of(context), _host_of(context)
        who = f"{as_name(headers.get('x-outrider-user')) or 'operator'} at {host}"
        try:
            self._guard.require(Role.OPERATOR, headers, self._address)
        except Denied as denied:
            await self._control.audit.note_denial(host, "stop", request.trajectory_id[:32])
            await context.abort(denial_code(denied), str(denied))
        if (trace_id := parse_trajectory_id(request.trajectory_id)) is None:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "trajectory_id must be 32 hex digits")
        answer = await self._control.stop(trace_id, request.key, who, as_name(request.reason))
        return StopReply(result=answer.result, apps=answer.apps)

    async def _connect(self, messages: AsyncIterator[FromSdk], context: _Context) -> None:
        headers, control = headers_of(context), self._control
        try:
            self._guard.require(Role.INGEST, headers, self._address)
        except Denied as denied:
            await context.abort(denial_code(denied), str(denied))
        messages = aiter(messages)
        if (first := await anext(messages, None)) is None:
            return
        sdk = Sdk(first.hello, headers.get("x-scope-orgid", ""))
        control.sdks.add(sdk)
        sdk.send(ToSdk(stops=map(as_order, control.stops.known.values()), policy=control.policies.of(sdk)))
        # Spans wait for the disk, and checks for assembly. Acknowledgements must not wait behind either.
        spans, checks = _Queue(_MOST_QUEUED), _Queue(_MOST_QUEUED)
        helpers = [
            asyncio.create_task(self._read(sdk, first, messages, spans)),
            asyncio.create_task(self._take_spans(sdk, spans, checks)),
            asyncio.create_task(self._give_verdicts(sdk, checks)),
            asyncio.create_task(self._guard.keep_requiring(Role.INGEST, headers, self._address)),
        ]
        for helper in helpers:
            helper.add_done_callback(partial(_end_if_failed, sdk))
        try:
            while (message := await sdk.outbox.get()) is not None:
                await context.write(message)
        finally:
            control.sdks.remove(sdk)
            for helper in helpers:
                helper.cancel()

    async def _read(self, sdk: Sdk, first: FromSdk, messages: AsyncIterator[FromSdk], spans: _Queue) -> None:
        control, message = self._control, first
        try:
            while True:
                if message.HasField("hello") and message.hello != sdk.hello:
                    sdk.hello = message.hello
                    sdk.send(ToSdk(policy=control.policies.of(sdk)))
                control.sdks.join(sdk, message.joined)
                control.sdks.leave(sdk, message.left)
                for ack in message.acks:
                    sdk.take_ack(ack)
                if message.missed_verdicts:
                    control.ports.count(catalogue.MISSED_VERDICTS, (), message.missed_verdicts)
                if message.spans or message.check:
                    await spans.put(message)
                message = await anext(messages)
        except StopAsyncIteration, grpc.aio.BaseError:
            await spans.put(None)

    async def _take_spans(self, sdk: Sdk, spans: _Queue, checks: _Queue) -> None:
        async for messages in _batches(spans):
            await asyncio.gather(*(self._control.ports.append(message.spans, sdk.tenant) for message in messages))
            for message in messages:
                if message.check:
                    await checks.put(message)
        await checks.put(None)

    async def _give_verdicts(self, sdk: Sdk, checks: _Queue) -> None:
        async for messages in _batches(checks):
            with suppress(StoreError, DecodeError):
                async with in_time():
                    await self._control.verdicts.judge([message.spans for message in messages])
            sdk.send_news()  # a verdict follows the stops that it caused
            for message in messages:
                sdk.send(ToSdk(verdict=message.check))
        sdk.outbox.put_nowait(None)


async def _batches(queue: _Queue) -> AsyncIterator[list[FromSdk]]:
    """All that is waiting, each time."""
    while True:
        waiting = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
        if messages := [message for message in waiting if message]:
            yield messages
        if waiting[-1] is None:
            return


def _end_if_failed(sdk: Sdk, helper: asyncio.Task[None]) -> None:
    """A stream that is no longer read would vouch for its runs for ever. The SDK dials again."""
    if not helper.cancelled() and (fault := helper.exception()):
        log.warning("ending the control stream of %r: %r", sdk.service, fault)
        sdk.outbox.put_nowait(None)


def _host_of(context: _Context) -> str:
    """gRPC names a peer as in `ipv6:%5B::1%5D:53774`."""
    return Address.parse(unquote(context.peer()).partition(":")[2]).host
