"""OTLP over HTTP."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from google.rpc.status_pb2 import Status
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from outrider_access.grpc_access import denial_code
from outrider_access.guard import Denied, Guard, Role
from outrider_access.listeners import Address
from outrider_core import catalogue
from outrider_receiver.intake import Intake, Receipt
from outrider_receiver.metrics.health import Health
from outrider_receiver.otlp import from_json
from outrider_receiver.otlp.decompressing import DECOMPRESSORS, decompress
from outrider_receiver.otlp.refusals import RETRY_AFTER_SECONDS, Refusal, TooLarge, Unsupported
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.otlp.validation import LARGE_REQUEST
from outrider_receiver.pausing import in_slices
from outrider_receiver.records import Signal
from outrider_receiver.threads import in_thread

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_MEDIA_TYPES = {_PROTOBUF: _PROTOBUF, "application/protobuf": _PROTOBUF, _JSON: _JSON}
# Decoding a body this large goes to a thread, one at a time, so that stops and other requests are not held up.
_LARGE_BODY, _LARGE_COMPRESSED_BODY = 64 * 1024, 4 * 1024


class HttpListener:
    def __init__(self, intake: Intake, guard: Guard, address: Address, limit: int, health: Health) -> None:
        self._intake = intake
        self._guard = guard
        self._address = address
        self._limit = limit
        self._health = health
        self._decoding = asyncio.Lock()
        self.app = Starlette(routes=[Route(f"/v1/{one}", self._handler(one), methods=["POST"]) for one in Signal])

    def _handler(self, signal: Signal) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            """Takes an OTLP export request, as protobuf or JSON, and answers once it is on disk."""
            media_type = _MEDIA_TYPES.get(request.headers.get("content-type", "").partition(";")[0].strip().lower())
            try:
                self._guard.require(Role.INGEST, request.headers, self._address)
                if media_type is None:
                    raise Unsupported(f"Content-Type must be {_PROTOBUF} or {_JSON}")
                return _accepted(signal, await self._export(signal, request, media_type), media_type)
            except Denied as denied:
                self._health.add(catalogue.REFUSED, 1, "denied")
                return _refused(denied.http_status, denial_code(denied).value[0], str(denied), media_type)
            except Refusal as refusal:
                self._health.add(catalogue.REFUSED, 1, refusal.reason)
                return _refused(refusal.http_status, refusal.grpc_code.value[0], str(refusal), media_type)
            except ClientDisconnect:
                return Response(status_code=400)

        return handle

    async def _export(self, signal: Signal, request: Request, media_type: str) -> Receipt:
        encoding = request.headers.get("content-encoding", "").strip().lower().replace("identity", "")
        if encoding and encoding not in DECOMPRESSORS:
            raise Unsupported("Content-Encoding must be gzip, deflate, zstd or none")
        chunks, size = [], 0
        with self._intake.room.place() as resize:
            async for chunk in request.stream():
                chunks.append(chunk)
                size += len(chunk)
                self._check_size(size)
                resize(size)
            body = b"".join(chunks)
            chunks.clear()
            body, unreadable = await self._decode_in_turn(signal, body, encoding, media_type)
            resize(len(body))
            tenant = request.headers.get("x-scope-orgid", "")
            return await self._intake.export(signal, body, tenant, "http", unreadable)

    async def _decode_in_turn(self, signal: Signal, body: bytes, encoding: str, media_type: str) -> tuple[bytes, int]:
        # A few kilobytes may stand for many megabytes.
        may_be_small = encoding and len(body) <= _LARGE_COMPRESSED_BODY
        if may_be_small and len(start := decompress(body, encoding, _LARGE_BODY + 1)) <= _LARGE_BODY:
            body, encoding = start, ""
        is_large_json = media_type == _JSON and len(body) > _LARGE_BODY
        async with self._decoding if encoding or is_large_json else nullcontext():
            if encoding:
                body = await in_thread(decompress, body, encoding, self._limit + 1)
            self._check_size(len(body))
            if media_type != _JSON or not body:
                return body, 0
            # A thread costs twice as much, but one span of a large request could hold the loop for long.
            if len(body) > LARGE_REQUEST:
                return await in_thread(from_json.to_protobuf, signal, body)
            return await in_slices(from_json.convert(signal, body))

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"the request is larger than max_request_size, {self._limit} bytes after decompression")


def _accepted(signal: Signal, receipt: Receipt, media_type: str) -> Response:
    service = SERVICES[signal]
    if media_type == _PROTOBUF:
        return Response(service.reply(receipt.rejected, receipt.reason), media_type=media_type)
    field = service.response().partial_success.DESCRIPTOR.fields_by_name[service.rejected_field].json_name
    partial = {"partialSuccess": {field: str(receipt.rejected), "errorMessage": receipt.reason}}
    return Response(json.dumps(partial if receipt.rejected else {}), media_type=media_type)


def _refused(status: int, code: int, message: str, media_type: str | None) -> Response:
    headers = {503: {"Retry-After": str(RETRY_AFTER_SECONDS)}, 401: {"WWW-Authenticate": "Bearer"}}.get(status)
    if media_type == _PROTOBUF:
        return Response(Status(code=code, message=message).SerializeToString(), status, headers, media_type)
    return Response(json.dumps({"code": code, "message": message}), status, headers, _JSON)
