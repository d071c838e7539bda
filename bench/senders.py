"""The ways in which OTLP travels, and a sender for each."""

import gzip
import json
import sys
import threading
import time
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any, Literal

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
# Whether the body was taken. False is a refusal that may be retried.
_Post = Callable[[bytes], bool]


@dataclass(frozen=True)
class Route:
    protocol: Literal["gRPC", "HTTP protobuf", "HTTP JSON"] = "gRPC"
    gzipped: bool = False  # on the way in and on the way out

    def encode(self, request: bytes) -> bytes:
        body = _as_json(request) if self.protocol == "HTTP JSON" else request
        return gzip.compress(body, 1) if self.gzipped and self.protocol != "gRPC" else body

    @contextmanager
    def connect(self, address: str) -> Iterator[_Post]:
        if self.protocol == "gRPC":
            compression = grpc.Compression.Gzip if self.gzipped else None
            with grpc.insecure_channel(address, compression=compression) as channel:
                export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/Export")
                yield lambda body: _call(export, body)
        else:
            headers = {"Content-Type": "application/json" if "JSON" in self.protocol else "application/x-protobuf"}
            headers |= {"Content-Encoding": "gzip"} if self.gzipped else {}
            with closing(HTTPConnection(address)) as connection:
                yield lambda body: _post(connection, body, headers)


def send(address: str, bodies: Iterable[bytes], senders: int = 4, route: Route = Route()) -> None:
    """As an exporter would: a refusal that may be retried is retried."""
    bodies, lock = iter(bodies), threading.Lock()

    def send_all(_: int) -> None:
        with route.connect(address) as post:
            while True:
                with lock:
                    body = next(bodies, None)
                if body is None:
                    return
                deadline = time.monotonic() + 300
                while not post(body):
                    if time.monotonic() > deadline:
                        sys.exit("FAILED: a request was never taken")
                    time.sleep(0.05)

    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(send_all, range(senders)))


def _call(export: Callable[[bytes], bytes], request: bytes) -> bool:
    try:
        export(request)
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.UNAVAILABLE:
            raise
        return False
    return True


def _post(connection: HTTPConnection, body: bytes, headers: dict[str, str]) -> bool:
    connection.request("POST", "/v1/traces", body, headers)
    reply = connection.getresponse()
    text = reply.read()
    if reply.status not in (200, 503):
        sys.exit(f"FAILED: HTTP {reply.status}: {text[:200]!r}")
    return reply.status == 200


def _as_json(request: bytes) -> bytes:
    document: dict[str, Any] = MessageToDict(ExportTraceServiceRequest.FromString(request), use_integers_for_enums=True)
    for resource in document.get("resourceSpans", ()):
        for scope in resource["scopeSpans"]:
            for span in scope.get("spans", ()):
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = b64decode(span[key]).hex()
    return json.dumps(document).encode()


def paced(bodies: Iterable[bytes], per_second: float, made: Callable[[], int] | None = None) -> Iterator[bytes]:
    """So many bodies a second, or so many of what `made` has counted in them so far."""
    began, before = time.monotonic(), made() if made else 0
    for number, body in enumerate(bodies):
        time.sleep(max(began + (made() - before if made else number) / per_second - time.monotonic(), 0))
        yield body
