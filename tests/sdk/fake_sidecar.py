"""A real gRPC server that speaks control.proto and OTLP, and does only what the test tells it to."""

import itertools
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from outrider._internal.protocol.control_pb2 import Ack, FromSdk, Hello, Policy, ResumeOrder, StopOrder, ToSdk
from tests.sdk.waiting import until


@dataclass
class Span:
    trajectory_id: str
    id: str
    parent: str
    name: str
    scope: str
    attributes: dict[str, Any]
    resource: dict[str, Any]
    end_time: int
    is_error: bool
    events: dict[str, dict[str, Any]]

    @property
    def is_stopped(self) -> bool:
        return self.attributes.get("outrider.stopped") is True

    @property
    def kind(self) -> str | None:
        """Of the SDK's own spans."""
        kind = self.attributes.get("outrider.step.kind") or self.attributes.get("gen_ai.operation.name")
        return kind if self.scope == "outrider" else None


def of_kind(spans: list[Span], kind: str) -> list[Span]:
    return [span for span in spans if span.kind == kind]


def decode(request: bytes) -> list[Span]:
    def values(pairs: Any) -> dict[str, Any]:
        return {pair.key: getattr(pair.value, pair.value.WhichOneof("value") or "string_value") for pair in pairs}

    return [
        Span(
            *(identifier.hex() for identifier in (span.trace_id, span.span_id, span.parent_span_id)),
            span.name,
            scope.scope.name,
            values(span.attributes),
            values(resource.resource.attributes),
            span.end_time_unix_nano,
            span.status.code == span.status.STATUS_CODE_ERROR,
            {event.name: values(event.attributes) for event in span.events},
        )
        for resource in ExportTraceServiceRequest.FromString(request).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


@dataclass(eq=False)
class Stream:
    metadata: dict[str, Any]
    outbox: queue.SimpleQueue[ToSdk | None] = field(default_factory=queue.SimpleQueue)
    hello: Hello | None = None
    present_in: set[str] = field(default_factory=set)


class FakeSidecar:
    def __init__(self, port: int = 0, credentials: grpc.ServerCredentials | None = None) -> None:
        self.streams: list[Stream] = []
        self.started: dict[str, list[Span]] = defaultdict(list)
        self.exported: dict[str, list[Span]] = defaultdict(list)
        self.ever_joined: set[str] = set()
        self.checked: list[Span] = []
        self.missed_verdicts = 0
        self.export_metadata: dict[str, Any] = {}
        self.acks: dict[int, list[Ack]] = defaultdict(list)
        self.policy = Policy()
        # What to send beside the verdict. Nothing is sent if it returns None.
        self.judge: Callable[[Span], ToSdk | None] = lambda span: ToSdk()
        self.first_message_delay = 0.0
        self.refuses_callers = False
        self._stops: list[StopOrder] = []
        self._connecting = threading.Lock()
        self._orders = itertools.count(1)
        connect = grpc.stream_stream_rpc_method_handler(self._connect, FromSdk.FromString, ToSdk.SerializeToString)
        export = grpc.unary_unary_rpc_method_handler(self._export)
        handlers = [
            grpc.method_handlers_generic_handler("outrider.control.v1.Control", {"Connect": connect}),
            grpc.method_handlers_generic_handler(
                "opentelemetry.proto.collector.trace.v1.TraceService", {"Export": export}
            ),
        ]
        self._server = grpc.server(ThreadPoolExecutor(32), handlers, options=[("grpc.so_reuseport", 0)])
        address = f"127.0.0.1:{port}"
        self.port = (
            self._server.add_secure_port(address, credentials)
            if credentials
            else self._server.add_insecure_port(address)
        )
        self._server.start()

    def close(self) -> None:
        self._server.stop(None).wait()

    def broadcast(self, message: ToSdk) -> None:
        for stream in list(self.streams):
            stream.outbox.put(message)

    def stop(self, trajectory_id: str, reason: str = "runaway", code: str = "operator") -> list[int]:
        """Returns the result of each connected SDK."""
        stop = StopOrder(trace_id=bytes.fromhex(trajectory_id), reason=reason, code=code)
        with self._connecting:
            self._stops.append(stop)
        message = ToSdk(stops=[stop])
        return self._order(message, message.stops[0])

    def resume(self, trajectory_id: str, note: str) -> list[int]:
        message = ToSdk(resumes=[ResumeOrder(trace_id=bytes.fromhex(trajectory_id), note=note)])
        return self._order(message, message.resumes[0])

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.broadcast(ToSdk(policy=policy))
        self.resume("f" * 32, "")  # Its acks show that the policy has arrived.

    def is_present(self, trajectory_id: str) -> bool:
        return any(trajectory_id in stream.present_in for stream in list(self.streams))

    def start_of(self, name: str) -> Span:
        """Waits for the reported start of a span of this name."""

        def look() -> Span | None:
            return next((span for spans in list(self.started.values()) for span in spans if span.name == name), None)

        return until(look, f"the start of {name}")

    def finished(self, trajectory_id: str) -> list[Span]:
        """Waits for the root span, and returns the trace's exported spans."""
        until(lambda: any(not span.parent for span in self.exported[trajectory_id]), f"the root of {trajectory_id}")
        return list(self.exported[trajectory_id])

    def _order(self, message: ToSdk, order: StopOrder | ResumeOrder) -> list[int]:
        order.order = next(self._orders)
        asked, acks = list(self.streams), self.acks[order.order]
        self.broadcast(message)
        until(lambda: len(acks) >= sum(stream in self.streams for stream in asked), "every ack")
        return sorted(ack.result for ack in acks)

    def _authenticate(self, context: grpc.ServicerContext) -> None:
        if self.refuses_callers:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")

    def _export(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        self._authenticate(context)
        self.export_metadata = dict(context.invocation_metadata())
        for span in decode(request):
            self.exported[span.trajectory_id].append(span)
        return b""

    def _connect(self, messages: Iterator[FromSdk], context: grpc.ServicerContext) -> Iterator[ToSdk]:
        self._authenticate(context)
        time.sleep(self.first_message_delay)
        stream = Stream(dict(context.invocation_metadata()))
        # In one step: a later stop in the first message would overtake those that were broadcast before it.
        with self._connecting:
            self.streams.append(stream)
            first = ToSdk(stops=self._stops, policy=self.policy)
        threading.Thread(target=self._listen, args=(stream, messages), daemon=True).start()
        yield first
        yield from iter(stream.outbox.get, None)

    def _listen(self, stream: Stream, messages: Iterator[FromSdk]) -> None:
        with suppress(grpc.RpcError):
            for message in messages:
                self._hear(stream, message)
        self.streams.remove(stream)
        stream.outbox.put(None)

    def _hear(self, stream: Stream, message: FromSdk) -> None:
        if message.HasField("hello"):
            stream.hello = message.hello
        joined = {trace_id.hex() for trace_id in message.joined}
        self.ever_joined |= joined
        stream.present_in = (stream.present_in | joined) - {trace_id.hex() for trace_id in message.left}
        self.missed_verdicts += message.missed_verdicts
        for ack in message.acks:
            self.acks[ack.order].append(ack)
        for span in decode(message.spans):
            (self.checked if message.check else self.started[span.trajectory_id]).append(span)
            if message.check and (verdict := self.judge(span)) is not None:
                verdict.verdict = message.check
                stream.outbox.put(verdict)
