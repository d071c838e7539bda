"""Sends one request over gRPC or HTTP, and says what kind of failure a failure was."""

import ssl
from contextlib import suppress
from enum import Enum, auto
from typing import Protocol
from urllib.parse import urlsplit

import grpc
import httpx2
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from isal import igzip

from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal
from outrider_receiver.settings import Destination
from outrider_receiver.threads import in_thread

TENANT_HEADER = "x-scope-orgid"
_TIMEOUT = 30


class Cause(Enum):
    AWAY = auto()  # down, slow, throttling, or refusing us whatever we send
    UNCLEAR = auto()  # an error that may be this request's alone
    TOO_LARGE = auto()
    BAD_DATA = auto()


class Failure(Exception):
    def __init__(self, cause: Cause, message: str, retry_after: float = 0) -> None:
        super().__init__(message[:300])
        self.cause = cause
        self.retry_after = retry_after


class Transport(Protocol):
    async def send(self, request: bytes, tenant: str) -> bytes:
        """The reply. Raises Failure."""

    async def close(self) -> None: ...


def connect(destination: Destination, signal: Signal) -> Transport:
    return (_Grpc if str(destination.endpoint).startswith("grpc") else _Http)(destination, signal)


def _headers(destination: Destination, tenant: str) -> dict[str, str]:
    configured = {name.lower(): value.get_secret_value() for name, value in destination.headers.items()}
    return {TENANT_HEADER: tenant} | configured if tenant else configured


def _exhausted(message: str) -> Cause:
    """Tempo uses one code for a rate that will pass, and for a batch or a trace that never will."""
    too_large = any(words in message for words in ("batch size (", "larger than max", "TRACE_TOO_LARGE"))
    return Cause.TOO_LARGE if too_large else Cause.AWAY


class _Grpc:
    def __init__(self, destination: Destination, signal: Signal) -> None:
        self._destination = destination
        url = urlsplit(str(destination.endpoint))
        secure = url.scheme == "grpcs"
        target = url.netloc if url.port else f"{url.netloc}:{443 if secure else 4317}"
        gzipped = (destination.compression or ("gzip" if secure else "none")) == "gzip"
        compression = grpc.Compression.Gzip if gzipped else grpc.Compression.NoCompression
        # gRPC's own reconnection would back off to two minutes, and its retries would copy every request.
        options = [("grpc.max_reconnect_backoff_ms", 3_000), ("grpc.enable_retries", 0)]
        if secure:
            tls = destination.tls
            files = (path.read_bytes() if path else None for path in (tls.ca_file, tls.key_file, tls.cert_file))
            self._channel = grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(*files), options, compression)
        else:
            self._channel = grpc.aio.insecure_channel(target, options, compression)
        self._export: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            f"/{SERVICES[signal].name}/Export"
        )

    async def send(self, request: bytes, tenant: str) -> bytes:
        metadata = tuple(_headers(self._destination, tenant).items())
        try:
            return await self._export(request, metadata=metadata, timeout=_TIMEOUT)
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or ""
            causes = {
                grpc.StatusCode.INVALID_ARGUMENT: Cause.BAD_DATA,
                grpc.StatusCode.RESOURCE_EXHAUSTED: _exhausted(details),
                grpc.StatusCode.INTERNAL: Cause.UNCLEAR,
                grpc.StatusCode.UNKNOWN: Cause.UNCLEAR,
                grpc.StatusCode.FAILED_PRECONDITION: Cause.UNCLEAR,
            }
            raise Failure(causes.get(code, Cause.AWAY), f"{code.name}: {details}", _retry_delay(error)) from None

    async def close(self) -> None:
        await self._channel.close(None)


def _retry_delay(error: grpc.aio.AioRpcError) -> float:
    hint = RetryInfo()
    packed = (error.trailing_metadata() or grpc.aio.Metadata()).get("grpc-status-details-bin")
    with suppress(DecodeError):
        if isinstance(packed, bytes) and any(detail.Unpack(hint) for detail in Status.FromString(packed).details):
            return float(hint.retry_delay.seconds + hint.retry_delay.nanos / 1e9)
    return 0


class _Http:
    def __init__(self, destination: Destination, signal: Signal) -> None:
        self._destination = destination
        url, path = urlsplit(str(destination.endpoint)), f"/v1/{signal}"
        self._url = url._replace(path=url.path.rstrip("/").removesuffix(path) + path).geturl()
        self._gzipped = destination.compression != "none"
        tls = destination.tls
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file)
        self._client = httpx2.AsyncClient(verify=context, timeout=_TIMEOUT)

    async def send(self, request: bytes, tenant: str) -> bytes:
        headers = {**_headers(self._destination, tenant), "content-type": "application/x-protobuf"}
        if self._gzipped:
            request = await in_thread(igzip.compress, request, 1)
            headers["content-encoding"] = "gzip"
        try:
            reply = await self._client.post(self._url, content=request, headers=headers)
        except httpx2.HTTPError as error:
            raise Failure(Cause.AWAY, f"{type(error).__name__}: {error}") from None
        if reply.is_success:
            return reply.content
        # The text is readable inside an encoded Status too.
        text = "".join(letter for letter in reply.content[:400].decode(errors="ignore") if letter.isprintable())
        too_large = "too large" in text  # the Collector's receiver, and so Tempo's, answers that with 400
        causes = {
            400: Cause.TOO_LARGE if too_large else Cause.BAD_DATA,
            413: Cause.TOO_LARGE,
            422: Cause.BAD_DATA,
            429: _exhausted(text),
            500: Cause.UNCLEAR,
        }
        wait = reply.headers.get("retry-after", "")
        cause = causes.get(reply.status_code, Cause.AWAY)
        raise Failure(cause, f"HTTP {reply.status_code}: {text}", float(wait) if wait.isdecimal() else 0)

    async def close(self) -> None:
        await self._client.aclose()
