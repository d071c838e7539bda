"""OTLP over gRPC. Requests arrive as bytes, and are never decoded here."""

from collections.abc import Awaitable, Callable

import grpc
from google.protobuf.any_pb2 import Any as Packed
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from outrider_access.grpc_access import denial_code, headers_of, new_server
from outrider_access.guard import Denied, Guard, Role
from outrider_access.listeners import Address
from outrider_access.settings import TlsSettings
from outrider_core import catalogue
from outrider_receiver.intake import Intake
from outrider_receiver.metrics.health import Health
from outrider_receiver.otlp.refusals import RETRY_AFTER_SECONDS, Busy, Refusal
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal

_Context = grpc.aio.ServicerContext[bytes, bytes]
# By default gRPC hangs up on a sender that pings more often than every 5 minutes, or between requests.
_KEEPALIVE = {"grpc.keepalive_permit_without_calls": 1, "grpc.http2.min_ping_interval_without_data_ms": 100}


def grpc_listener(
    intake: Intake, guard: Guard, address: Address, tls: TlsSettings | None, limit: int, health: Health
) -> grpc.aio.Server:
    def handler(signal: Signal) -> Callable[[bytes, _Context], Awaitable[bytes]]:
        async def export(request: bytes, context: _Context) -> bytes:
            headers = headers_of(context)
            try:
                guard.require(Role.INGEST, headers, address)
                receipt = await intake.export(signal, request, headers.get("x-scope-orgid", ""), "grpc")
            except Denied as denied:
                health.add(catalogue.REFUSED, 1, "denied")
                await context.abort(denial_code(denied), str(denied))
            except Refusal as refusal:
                health.add(catalogue.REFUSED, 1, refusal.reason)
                await context.abort(refusal.grpc_code, str(refusal), _retry_hint(refusal))
            return SERVICES[signal].reply(receipt.rejected, receipt.reason)

        return export

    server = new_server(address, "--otlp-grpc", tls, _KEEPALIVE | {"grpc.max_receive_message_length": limit})
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(
                service.name, {"Export": grpc.unary_unary_rpc_method_handler(handler(signal))}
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
