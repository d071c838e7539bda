"""Cuts requests into one piece for each trace, without decoding a span. Pieces join by concatenation."""

from collections.abc import Container, Iterator

import msgspec

from outrider_core.dialects.values import Memo, as_name
from outrider_core.sampling.policy import OF_SERVICE, Version
from outrider_core.wire import Envelope, IdRequest, Resource, Span, attribute, plain_attributes
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal

_INCOMPLETE = Span(attributes=[attribute("outrider.sampling.incomplete", True)]).SerializeToString()
# Stands for all the traces that pass as they are.
OTHERS = b""


class Piece(msgspec.Struct, gc=False):
    trace_id: bytes
    tenant: str
    spans: int
    request: bytes
    version: Version | None = None  # of the service that sent it


def trace_ids_in(request: bytes) -> list[bytes]:
    """One for each span."""
    found: list[bytes] = IdRequest.FromString(request).resources.scopes.spans.trace_ids[:]
    return found


def check_piece(piece: Piece) -> Piece:
    """For one that was on disk. Raises DecodeError: a destination would refuse all that it is sent with."""
    SERVICES[Signal.TRACES].request.FromString(piece.request)
    return piece


def cut(request: bytes, tenant: str, trace_ids: list[bytes], apart: Container[bytes]) -> Iterator[Piece]:
    """A piece for each resource and each trace that is to be `apart`, and one for the resource's other spans."""
    at = 0
    for resource in Envelope.FromString(request).resources:
        groups: dict[bytes, list[tuple[dict[str, bytes], list[bytes]]]] = {}
        for scope in resource.scopes:
            spans, by_trace = scope.items[:], dict[bytes, list[bytes]]()
            for trace_id, span in zip(trace_ids[at : at + len(spans)], spans, strict=True):
                by_trace.setdefault(trace_id if trace_id in apart else OTHERS, []).append(span)
            at += len(spans)
            header = {"scope": scope.scope, "schema_url": scope.schema_url}
            for trace_id, its in by_trace.items():
                groups.setdefault(trace_id, []).append((header, its))
        described, schema_url = resource.resource, resource.schema_url
        for trace_id, scopes in groups.items():
            piece, count = Envelope(), 0
            add_scope = piece.resources.add(resource=described, schema_url=schema_url).scopes.add
            for header, its in scopes:
                add_scope(items=its, **header)
                count += len(its)
            yield Piece(trace_id, tenant, count, piece.SerializeToString(), _versions[described])


def mark_incomplete(request: bytes) -> bytes:
    envelope = Envelope.FromString(request)
    for resource in envelope.resources:
        for scope in resource.scopes:
            scope.items[:] = [span + _INCOMPLETE for span in scope.items]
    marked: bytes = envelope.SerializeToString()
    return marked


def _read_version(resource: bytes) -> Version | None:
    found = plain_attributes(Resource.FromString(resource).attributes)
    version = as_name(found.get("service.version"))
    return (OF_SERVICE, as_name(found.get("service.name")), version) if version else None


_versions = Memo(_read_version, 2_000)
