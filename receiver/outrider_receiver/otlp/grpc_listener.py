"""OTLP over gRPC. Requests arrive as bytes, and are never decoded here."""

from collections.abc import Awaitable, Callable
from traceback import clear_frames

import grpc
from google.protobuf.any_pb2 import Any as Packed
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from outrider_access.grpc_access import denial_code, headers_of, new_server
from outrider_access.guard import Denied, Guard, Role
from outrider_access.listeners import Address
from outrider_access.settings import TlsSettings
from outrider_core import catalogue
from outrider_receiver.intake import Intake, Receipt
from outrider_receiver.metrics.health import Health
from outrider_receiver.otlp.refusals import RETRY_AFTER_SECONDS, Busy, Malformed, Refusal
from outrider_receiver.otlp.room import Turns
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal

_Context = grpc.aio.ServicerContext[bytes, bytes]
# By default gRPC hangs up on a sender that pings more often than every 5 minutes, or between requests.
_KEEPALIVE = {"grpc.keepalive_permit_without_calls": 1, "grpc.http2.min_ping_interval_without_data_ms": 100}
# What a sender may send of a request that waits for its turn. Left alone, gRPC raises that to many megabytes.
_FLOW_CONTROL = {"grpc.http2.bdp_probe": 0, "grpc.http2.lookahead_bytes": 256 * 1024}


def grpc_listener(
    intake: Intake, guard: Guard, address: Address, tls: TlsSettings | None, limit: int, health: Health
) -> grpc.aio.Server:
    turns = Turns()

    async def take(signal: Signal, context: _Context, tenant: str) -> Receipt:
        async with turns.take():
            request = await context.read()
        if not isinstance(request, bytes):
            raise Malformed("the call has no request")
        with intake.room.place() as resize:
            resize(len(request))
            return await intake.export(signal, request, tenant, "grpc")

    def handler(signal: Signal) -> Callable[[object, _Context], Awaitable[bytes]]:
        async def export(_: object, context: _Context) -> bytes:
            headers = headers_of(context)
            try:
                guard.require(Role.INGEST, headers, address)
                receipt = await take(signal, context, headers.get("x-scope-orgid", ""))
            except Denied as denied:
                health.add(catalogue.REFUSED, 1, "denied")
                await context.abort(denial_code(denied), str(denied))
            except Refusal as refusal:
                health.add(catalogue.REFUSED, 1, refusal.reason)
                clear_frames(refusal.__traceback__)  # gRPC keeps the exception in a cycle, and with it the request
                await context.abort(refusal.grpc_code, str(refusal), _retry_hint(refusal))
            return SERVICES[signal].reply(receipt.rejected, receipt.reason)

        return export

    options = _KEEPALIVE | _FLOW_CONTROL | {"grpc.max_receive_message_length": limit}
    server = new_server(address, "--otlp-grpc", tls, options)
    # On the wire this is a unary call. Declared as one, gRPC would read all of every request before we had a say.
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(
                service.name, {"Export": grpc.stream_unary_rpc_method_handler(handler(signal))}
            )
            for signal, service in SERVICES.items()
        ]
    )
    return server


def _retry_hint(refusal: Refusal) -> tuple[tuple[str, bytes], ...]:
    if not isinstance(refusal, Busy):
        return ()
    hint = Packed()
    hint.Pack(RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS}))
    status = Status(code=refusal.grpc_code.value[0], message=str(refusal), details=[hint])
    return (("grpc-status-details-bin", status.SerializeToString()),)
