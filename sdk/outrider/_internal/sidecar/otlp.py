"""Sends one encoded export request, over gRPC or HTTP."""

import asyncio
import urllib.error
import urllib.request
from typing import Protocol

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError
from opentelemetry import context

from outrider._internal.settings import Target
from outrider._internal.sidecar.rpc import PrivateLoop, open_channel

_TIMEOUT_SECONDS = 10.0
_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
# In the words of gRPC in C and Go, of gRPC in Java, and of grpclib for a proxy's answer.
_TOO_LARGE = ("larger than max", "exceeds maximum size", ":status = '413'")
# As the OTLP specification lists them.
_RETRYABLE_HTTP = {429, 502, 503, 504}
_RETRYABLE_GRPC = {
    Status.ABORTED,
    Status.CANCELLED,
    Status.DATA_LOSS,
    Status.DEADLINE_EXCEEDED,
    Status.OUT_OF_RANGE,
    Status.RESOURCE_EXHAUSTED,
    Status.UNAVAILABLE,
}


class Rejected(Exception):
    """The receiver will never take this request. Any other failure deserves another try."""


class TooLarge(Rejected):
    """The receiver, or a proxy before it, may take it in parts."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and a sign-in page would pass for an acknowledgement."""

    def redirect_request(self, *_: object) -> None:
        return None


class Sender(Protocol):
    def send(self, request: bytes) -> None: ...

    def abandon(self) -> None:
        """In a forked child: lets go of the parent's connection."""


class GrpcSender:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._loop: PrivateLoop | None = None
        self._channel: Channel | None = None

    def send(self, request: bytes) -> None:
        self._loop = self._loop or PrivateLoop()
        self._loop.run_until_complete(self._export(request))

    def abandon(self) -> None:
        if self._loop:
            self._loop.abandon()

    async def _export(self, request: bytes) -> None:
        # The loop rests between exports. Two turns let it notice a connection that was closed meanwhile.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        channel = self._channel = self._channel or open_channel(self._target)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await UnaryUnaryMethod(channel, _METHOD, bytes, bytes)(request, metadata=self._target.headers)
        except GRPCError as error:
            refusal = f"{error.status.name} {error.message or ''}"
            if any(words in refusal for words in _TOO_LARGE):
                raise TooLarge(refusal) from error
            if error.status in _RETRYABLE_GRPC:
                raise
            raise Rejected(refusal) from error
        except Exception:
            self._channel = None
            channel.close()
            raise


class HttpSender:
    def __init__(self, target: Target, url: str) -> None:
        self._target = target
        self._url = url
        self._opener: urllib.request.OpenerDirector | None = None

    def send(self, request: bytes) -> None:
        if self._opener is None:
            tls = self._target.tls.ssl_context() if self._target.tls else None
            self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=tls), _NoRedirects)
        post = urllib.request.Request(self._url, request, {"content-type": "application/x-protobuf"})
        for name, value in self._target.headers.items():
            post.add_unredirected_header(name, value)
        # Under urllib's instrumentor each export would make a span, and that another export.
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            self._opener.open(post, timeout=_TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            if error.code in _RETRYABLE_HTTP:
                raise
            raise (TooLarge if error.code == 413 else Rejected)(f"HTTP {error.code}") from error
        finally:
            context.detach(token)

    def abandon(self) -> None:
        """No connection is kept."""


def sender_for(target: Target) -> Sender:
    return HttpSender(target, target.url) if target.url else GrpcSender(target)
