"""Sends one request over gRPC or HTTP, and says what kind of failure a failure was."""

import re
import ssl
import time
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

from outrider_core.retry_after import retry_after
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal
from outrider_receiver.settings import Destination
from outrider_receiver.threads import in_thread

TENANT_HEADER = "x-scope-orgid"
_TIMEOUT = 30
_LARGEST_REPLY = 4 * 2**20
_GRPC_OPTIONS = [
    # gRPC's own reconnection would back off to two minutes, and its retries would copy every request.
    ("grpc.max_reconnect_backoff_ms", 3_000),
    ("grpc.enable_retries", 0),
    # Go's servers hang up on pings less than 5 minutes apart. But with these set, gRPC also has the system end a
    # connection whose data goes unacknowledged, which it would otherwise keep for some 15 minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.keepalive_timeout_ms", 20_000),
]
_BURST_AND_SIZE = re.compile(r"burst: (\d{1,20}) bytes\) exceeded while adding (\d{1,20}) bytes")


class Cause(Enum):
    AWAY = auto()  # down, slow, throttling, or refusing us whatever we send
    UNCLEAR = auto()  # an error that may be this request's alone
    TOO_LARGE = auto()
    BAD_DATA = auto()
    BAD_TENANT = auto()  # the sender's, so no part of the request will ever pass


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
    # Where the burst is below the rate, a batch between the two is refused for ever in the words of a passing limit.
    sizes = _BURST_AND_SIZE.search(message)
    return Cause.TOO_LARGE if too_large or (sizes and int(sizes[2]) > int(sizes[1]) > 0) else Cause.AWAY


def _invalid(message: str, destination: Destination) -> Cause:
    """Tempo calls a tenant that it cannot take bad data too, and takes an empty request from anyone."""
    if "tenant ID" not in message and "org ID" not in message:
        return Cause.BAD_DATA
    is_our_setting = TENANT_HEADER in _headers(destination, "")
    return Cause.AWAY if is_our_setting else Cause.BAD_TENANT


class _Grpc:
    def __init__(self, destination: Destination, signal: Signal) -> None:
        self._destination = destination
        url = urlsplit(str(destination.endpoint))
        secure = url.scheme == "grpcs"
        target = url.netloc if url.port else f"{url.netloc}:{443 if secure else 4317}"
        gzipped = (destination.compression or ("gzip" if secure else "none")) == "gzip"
        compression = grpc.Compression.Gzip if gzipped else grpc.Compression.NoCompression
        if secure:
            tls = destination.tls
            files = (path.read_bytes() if path else None for path in (tls.ca_file, tls.key_file, tls.cert_file))
            credentials = grpc.ssl_channel_credentials(*files)
            self._channel = grpc.aio.secure_channel(target, credentials, _GRPC_OPTIONS, compression)
        else:
            self._channel = grpc.aio.insecure_channel(target, _GRPC_OPTIONS, compression)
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
                grpc.StatusCode.INVALID_ARGUMENT: _invalid(details, self._destination),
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
        body = bytearray()
        try:
            async with self._client.stream("POST", self._url, content=request, headers=headers) as reply:
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        break
        except httpx2.HTTPError as error:
            raise Failure(Cause.AWAY, f"{type(error).__name__}: {error}") from None
        if reply.is_success and reply.headers.get("content-type", "").startswith("text/html") and body:
            raise Failure(Cause.AWAY, "the answer is a web page, not OTLP: check the endpoint and its credentials")
        if reply.is_success:
            return bytes(body)
        # The text is readable inside an encoded Status too.
        text = "".join(letter for letter in body[:400].decode(errors="ignore") if letter.isprintable())
        too_large = "too large" in text  # the Collector's receiver, and so Tempo's, answers that with 400
        causes = {
            400: Cause.TOO_LARGE if too_large else _invalid(text, self._destination),
            413: Cause.TOO_LARGE,
            422: Cause.BAD_DATA,
            429: _exhausted(text),
            500: Cause.UNCLEAR,
        }
        cause = causes.get(reply.status_code, Cause.AWAY)
        raise Failure(cause, f"HTTP {reply.status_code}: {text}", retry_after(reply.headers, time.time()))

    async def close(self) -> None:
        await self._client.aclose()
