"""Builds OTLP requests with the official protobuf classes."""

import itertools
import os

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

# 2026-06-01. Prices are dated, so tests pin the time.
EPOCH_NS = 1_780_272_000 * 10**9
# What gpt-4o-mini costs for the 1,000 tokens in and 100 out that `chat` uses by default.
CHAT_USD = 0.00021
_ticks = itertools.count()


def value(given):
    if isinstance(given, dict):
        return AnyValue(kvlist_value={"values": attributes(given)})
    if isinstance(given, list):
        return AnyValue(array_value={"values": [value(item) for item in given]})
    field = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value", bytes: "bytes_value"}
    return AnyValue(**{field[type(given)]: given})


def attributes(given):
    return [KeyValue(key=key, value=value(item)) for key, item in given.items() if item is not None]


def span(name, parent=None, attrs=None, *, at=None, error=None, exception=None, **fields):
    """`at` is (start, end) in seconds. Without it, a top span lasts an hour and others follow each other inside it."""
    tick = next(_ticks) % 300_000 / 100
    start, end = at or ((0, 3600) if parent is None else (1 + tick, 1.005 + tick))
    made = Span(
        trace_id=os.urandom(16) if parent is None else parent.trace_id,
        span_id=os.urandom(8),
        parent_span_id=b"" if parent is None else parent.span_id,
        name=name,
        start_time_unix_nano=EPOCH_NS + round(start * 1e9),
        end_time_unix_nano=EPOCH_NS + round(end * 1e9),
        attributes=attributes(attrs or {}),
        **fields,
    )
    if error is not None or exception:
        made.status.code, made.status.message = 2, error or ""
    if exception:
        made.events.add(name="exception", attributes=attributes({"exception.type": exception}))
    return made


def agent(name="support", parent=None, attrs=None, **more):
    marks = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return span(f"invoke_agent {name}", parent, marks | (attrs or {}), **more)


def chat(parent=None, tokens=(1000, 100), attrs=None, model="gpt-4o-mini", **more):
    marks = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    if tokens:
        marks |= {"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": tokens[1]}
    return span(f"chat {model}", parent, marks | (attrs or {}), **more)


def tool(parent, name="search", arguments=None, attrs=None, **more):
    marks = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": arguments}
    return span(f"execute_tool {name}", parent, marks | (attrs or {}), **more)


def run(name="support", calls=1, attrs=None, **more):
    root = agent(name, attrs=attrs, **more)
    return [*(chat(root) for _ in range(calls)), root]


def request(*spans, service="shop", scope="test", resource=None):
    made = ExportTraceServiceRequest()
    resource_spans = made.resource_spans.add()
    resource_spans.resource.attributes.extend(attributes({"service.name": service} | (resource or {})))
    resource_spans.scope_spans.add(scope={"name": scope}, spans=spans)
    return made.SerializeToString()


def spans_in(encoded):
    resources = ExportTraceServiceRequest.FromString(encoded).resource_spans
    return [one for resource in resources for scope in resource.scope_spans for one in scope.spans]


def attributes_of(one):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in one.attributes}
