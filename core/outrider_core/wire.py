"""Three ways to parse the same OTLP bytes, each at the least cost for its job.

All three keep strings as bytes: protobuf would refuse a whole request over one string that is not UTF-8.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

_pool = descriptor_pool.DescriptorPool()
_copied: set[str] = set()


def _copy_with_bytes_for_strings(file: Any) -> None:
    if file.name in _copied:
        return
    _copied.add(file.name)
    for dependency in file.dependencies:
        _copy_with_bytes_for_strings(dependency)
    copy = FileDescriptorProto.FromString(file.serialized_pb)
    messages = list(copy.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        for field in message.field:
            if field.type == Field.TYPE_STRING:
                field.type = Field.TYPE_BYTES
    _pool.Add(copy)


def _declare(package: str, **messages: dict[str, tuple[int, Any]]) -> None:
    """Fields are `name: (number, type)`; a type in a list repeats."""
    file = FileDescriptorProto(name=package, package=package, syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, (number, of) in fields.items():
            field = message.field.add(name=field_name, number=number, label=Field.LABEL_OPTIONAL)
            if isinstance(of, list):
                field.label, of = Field.LABEL_REPEATED, of[0]
            if isinstance(of, str):
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{package}.{of}"
            else:
                field.type = of
    _pool.Add(file)


def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(full_name))


# 1. Whole: the official messages.
for _service in (trace_service_pb2, logs_service_pb2, metrics_service_pb2):
    _copy_with_bytes_for_strings(_service.DESCRIPTOR)
AnyValue = message_class("opentelemetry.proto.common.v1.AnyValue")
KeyValue = message_class("opentelemetry.proto.common.v1.KeyValue")
InstrumentationScope = message_class("opentelemetry.proto.common.v1.InstrumentationScope")
Resource = message_class("opentelemetry.proto.resource.v1.Resource")
Span = message_class("opentelemetry.proto.trace.v1.Span")

_BYTES = Field.TYPE_BYTES

# 2. Envelope: each span, log record or metric stays bytes. The three signals share these field numbers.
_declare(
    "envelope",
    Request={"resources": (1, ["Resource"])},
    Resource={"resource": (1, _BYTES), "scopes": (2, ["Scope"]), "schema_url": (3, _BYTES)},
    Scope={"scope": (1, _BYTES), "items": (2, [_BYTES]), "schema_url": (3, _BYTES)},
    Span={"attributes": (9, [_BYTES])},
)
Envelope = message_class("envelope.Request")
ShallowSpan = message_class("envelope.Span")

# 3. Columns: protobuf merges the repeats of a message that is declared singular, and appends to its repeated fields.
_declare(
    "columns",
    Request={"resources": (1, "Resource")},
    Resource={"scopes": (2, "Scope")},
    Scope={"spans": (2, "Ids")},
    Ids={"trace_ids": (1, [_BYTES]), "span_ids": (2, [_BYTES]), "parent_ids": (4, [_BYTES]), "links": (13, [_BYTES])},
    Spans={
        "trace_id": (1, [_BYTES]),
        "span_id": (2, [_BYTES]),
        "parent_span_id": (4, [_BYTES]),
        "name": (5, [_BYTES]),
        "kind": (6, [Field.TYPE_INT32]),
        "start_time_unix_nano": (7, [Field.TYPE_FIXED64]),
        "end_time_unix_nano": (8, [Field.TYPE_FIXED64]),
        "attributes": (9, "Attributes"),
        "dropped_attributes_count": (10, [Field.TYPE_UINT32]),
        "events": (11, [_BYTES]),
        "status": (15, [_BYTES]),
        "flags": (16, [Field.TYPE_FIXED32]),
    },
    Attributes={"keys": (1, [_BYTES]), "values": (2, [_BYTES])},
)
IdRequest = message_class("columns.Request")
SpanColumns = message_class("columns.Spans")


def plain(value: Any) -> Any:
    """An AnyValue as Python's own types."""
    match value.WhichOneof("value"):
        case "string_value":
            return value.string_value.decode(errors="replace")
        case "array_value":
            return [plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return plain_attributes(value.kvlist_value.values)
        case "int_value" | "double_value" | "bool_value" as field:
            return getattr(value, field)
    return None


def plain_attributes(attributes: Any) -> dict[str, Any]:
    return {pair.key.decode(errors="replace"): plain(pair.value) for pair in attributes}


def attribute(key: str, value: str | bool | int | float) -> Any:
    if isinstance(value, str):
        return KeyValue(key=key.encode(), value={"string_value": value.encode()})
    field = "bool_value" if isinstance(value, bool) else "int_value" if isinstance(value, int) else "double_value"
    return KeyValue(key=key.encode(), value={field: value})


def own_request(service: str, environment: str, library: bytes, spans: list[bytes]) -> bytes:
    """An OTLP request for encoded spans that Outrider has made. Several of these join into one."""
    described = {"service.name": service, "deployment.environment.name": environment}
    resource = Resource(attributes=[attribute(key, value) for key, value in described.items() if value])
    scope = {"scope": InstrumentationScope(name=library).SerializeToString(), "items": spans}
    request = Envelope(resources=[{"resource": resource.SerializeToString(), "scopes": [scope]}])
    encoded: bytes = request.SerializeToString()
    return encoded
