"""Turns an OTLP request into steps. This is the hot path: all that can be is looked up, not worked out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from outrider_core import redact
from outrider_core.dialects import keys, quirks
from outrider_core.dialects.classify import classify, model_in_name
from outrider_core.dialects.columns import KEY_SEPARATOR, Columns
from outrider_core.dialects.delegation import split_delegation
from outrider_core.dialects.failures import PAUSE_HINT, TOOL_RESULT_IS_ERROR, read_failure, was_cut_short
from outrider_core.dialects.layout import ABSENT, Layout, Vocabulary
from outrider_core.dialects.senders import Sender, read_bands, read_resource, read_source
from outrider_core.dialects.usage import COUNT_FACTS, Correction, fill_from_usage_object, find_correction, read_usage
from outrider_core.dialects.values import COUNTS, NAMES, Memo, decode
from outrider_core.prices.book import PriceBook, provider_at
from outrider_core.prices.tariff import Tariff
from outrider_core.settings import SPAN_KINDS, CoreSettings, PriceSettings
from outrider_core.step import ENTRY, ERROR, MODEL, ORDINARY, STOPPED, TOOL, Kind, Origin, Step
from outrider_core.wire import Envelope, Span

_STATUS_WITHOUT_ERROR = frozenset({b"", b"\x18\x00", b"\x18\x01"})
_NO_PARENT = bytes(8)
_REMOTE_PARENT = 0x200
_SERVER_AND_CONSUMER = (2, 5)
_LAST_STORABLE_TIME = 2**63 - 1
_SUMMARY_SPAN = keys.SUMMARY_SPAN.encode()
_CACHE_BYTES = 8_000_000
_SLICE = 256
_PLAIN_FIELDS = (
    "trace_id",
    "span_id",
    "start_time_unix_nano",
    "end_time_unix_nano",
    "kind",
    "flags",
    "dropped_attributes_count",
)
_NO_COUNTS: list[int | None] = [None] * len(COUNT_FACTS)
# LangChain wraps a tool's arguments together with the run's tags and counters, which differ on every call.
_WRAPPED_ARGUMENTS = re.compile(rb'\{"input_str": "((?:[^"\\]|\\.)*)"')


@dataclass(slots=True, frozen=True)
class _Shape:
    """What all spans with the same names, markers and model have in common."""

    kind: Kind
    name: str
    agent: str
    model: str
    tariff: Tariff | None
    correct: Correction | None
    error_type: str
    failed: bool
    stopped: bool
    bands: tuple[int, int] | None
    version: str
    unusual: bool


class Reader:
    def __init__(self, settings: CoreSettings) -> None:
        self._settings = settings
        self._prices = PriceBook(settings.prices)
        known = settings.attribute_keys()
        self._vocabulary = Vocabulary(known)
        self._plain_vocabulary = Vocabulary({fact: known[fact] + keys.PLAIN.get(fact, ()) for fact in known})
        named = {**keys.SPAN_NAMES, **{name: SPAN_KINDS[kind] for name, kind in settings.span_names.items()}}
        self._named_kinds = {name.encode(): kind for name, kind in named.items()}
        self._layouts: dict[str, tuple[dict[bytes, Layout], dict[bytes, Layout]]] = {}
        self._cached_bytes = 0
        self._resources = Memo(read_resource, 2_000)
        self._sources = Memo(read_source, 2_000)

    def reprice(self, prices: PriceSettings) -> None:
        self._prices = PriceBook(prices)
        self._layouts.clear()

    def read(self, request: bytes, tenant: str, traces: dict[bytes, list[Step]], live: bool = False) -> Iterator[int]:
        """Adds the request's steps to `traces`, pausing after each slice to give its number of spans.

        In a `live` request, an end time of 0 means that the span has only started.
        """
        # A batch from many processes has many small scopes, and each slice has a cost.
        alike: dict[tuple[Sender, str], list[bytes]] = {}
        for resource in Envelope.FromString(request).resources:
            sender = self._resources[resource.resource]
            for scope in resource.scopes:
                alike.setdefault((sender, self._sources[scope.scope]), []).extend(scope.items[:])
        for ((service, environment, version, bands), source), all_spans in alike.items():
            origin = Origin(service, environment, tenant, bands)
            for at in range(0, len(all_spans), _SLICE):
                spans = all_spans[at : at + _SLICE]
                self._read_spans(spans, origin, version, source, live, traces)
                yield len(spans)

    def _read_spans(
        self, spans: list[bytes], origin: Origin, version: str, source: str, live: bool, traces: dict[bytes, list[Step]]
    ) -> None:
        named_kinds = self._named_kinds
        usual_layouts, named_layouts = self._layouts.setdefault(source, ({}, {}))
        keeps_content = self._settings.keeps_content(origin.service)
        columns = Columns(spans)
        all_values, values_end, has_events = columns.values, 0, bool(columns.events)
        may_pause = PAUSE_HINT in columns.events
        rows = zip(
            spans,
            columns.keys,
            *map(columns.marked, ("name", "parent_span_id", "status")),
            *map(columns.plain, _PLAIN_FIELDS),
            strict=True,
        )
        with_content = []
        for whole, span_keys, name, parent, status, trace_id, span_id, start, end, span_kind, flags, dropped in rows:
            layouts = named_layouts if name in named_kinds else usual_layouts
            layout = layouts.get(span_keys) or self._new_layout(layouts, span_keys, name in named_kinds)
            values = all_values[values_end : (values_end := values_end + layout.width)]
            if layout.metadata is not None:
                values[-1:-1] = self._vocabulary.unpack_metadata(values[layout.metadata])
            shape_key = (name, layout.pick_shape(values))
            shape = layout.shapes.get(shape_key) or self._new_shape(layout, shape_key, source, values)

            if not 0 < start <= end <= _LAST_STORABLE_TIME:
                start, end = _sane_times(start, end, live)
            if parent == _NO_PARENT:
                parent = b""
            session = user = ""
            for place in layout.session:
                if session := NAMES[values[place]]:
                    break
            for place in layout.user:
                if user := NAMES[values[place]]:
                    break
            kind, unusual = shape.kind, shape.unusual
            step = Step(span_id, parent, start, end, kind, origin, shape.name, shape.agent, source, session, user)

            if kind is MODEL:
                step.model = shape.model
                step.key = values[layout.response_id]
                counts = _NO_COUNTS.copy()
                for position, place in layout.counts:
                    counts[position] = COUNTS[values[place]]
                if layout.usage_object != ABSENT:
                    counts = fill_from_usage_object(counts, str(decode(values[layout.usage_object])))
                if shape.correct is not None:
                    shape.correct(counts)
                usage = step.usage = read_usage(counts, dropped > 0)
                if usage is not None and shape.tariff is not None and not usage.incomplete:
                    step.cost, step.cache_savings = shape.tariff.price(usage, start)
            elif kind is TOOL:
                step.key = values[layout.tool_call_id]
                if arguments := values[layout.tool_arguments]:
                    step.arguments = _checksum(arguments)
                if (result := values[layout.tool_result]) and b"rror" in result and TOOL_RESULT_IS_ERROR.search(result):
                    step.state, unusual = ERROR, True
            elif kind is not ORDINARY:
                step.version = shape.version or version
            elif name == _SUMMARY_SPAN:
                continue
            else:
                step.source = ""
                if parent and (flags & _REMOTE_PARENT or span_kind in _SERVER_AND_CONSUMER):
                    step.kind = ENTRY
            if keeps_content and (layout.has_content or has_events) and kind is not ORDINARY:
                step.span = whole
                with_content.append(step)
            if unusual or status not in _STATUS_WITHOUT_ERROR or (may_pause and PAUSE_HINT in whole):
                _read_unusual(step, shape, layout, whole, keeps_content)
                if kind is TOOL and (tool := split_delegation(step, arguments, result)):
                    traces.setdefault(trace_id, []).append(tool)
                    if tool.span:
                        with_content.append(tool)

            if (steps := traces.get(trace_id)) is None:
                traces[trace_id] = [step]
            else:
                steps.append(step)
        if with_content and redact.suspect(b"".join([step.span for step in with_content])):
            for step in with_content:
                step.span = redact.clean_span(step.span)

    def _new_layout(self, layouts: dict[bytes, Layout], span_keys: bytes, named: bool) -> Layout:
        self._make_room(2_000 + len(span_keys))
        vocabulary = self._plain_vocabulary if named else self._vocabulary
        layout = layouts[span_keys] = Layout(span_keys.split(KEY_SEPARATOR)[1:-1], vocabulary)
        return layout

    def _new_shape(self, layout: Layout, key: tuple[bytes, Any], source: str, values: list[Any]) -> _Shape:
        facts: dict[str, str] = {}
        for fact, place in reversed(layout.shape_places):
            # Langfuse and MLflow write text as JSON.
            if value := NAMES[values[place]].strip('"'):
                facts[fact] = value
        span_name = redact.clean_name(key[0])
        kind, name, agent = classify(span_name, source, facts, self._named_kinds.get(key[0]), layout.has_usage)
        requested, answered = facts.get("request_model", ""), facts.get("response_model", "")
        if answered == "unknown":
            answered = ""
        tariff = correct = None
        if kind is MODEL:
            if not (requested or answered):
                requested = model_in_name(span_name)
            # A client library reports its maker, whoever it is pointed at.
            provider = provider_at(facts.get("server", "")) or facts.get("provider", "")
            tariff = self._prices.find(requested, answered, provider, facts.get("service_tier", ""))
            correct = find_correction(source, requested, answered)
        stopped, bands = facts.get("stopped", "").lower() == "true", read_bands(facts.get("grade_bands"))
        failed = "error_type" in facts or facts.get("tool_status", "").lower() in ("error", "failure")
        shape = _Shape(
            kind,
            name if kind is not ORDINARY else "",
            agent,
            answered or requested,
            tariff,
            correct,
            facts.get("error_type", ""),
            failed,
            stopped,
            bands,
            facts.get("agent_version", ""),
            failed or stopped or bands is not None or name in quirks.DELEGATING_TOOLS,
        )
        self._make_room(500 + len(key[0]) + sum(len(values[place]) for _, place in layout.shape_places))
        layout.shapes[key] = shape
        return shape

    def _make_room(self, size: int) -> None:
        self._cached_bytes += size
        if self._cached_bytes > _CACHE_BYTES:
            self._layouts.clear()
            self._cached_bytes = 0


def _read_unusual(step: Step, shape: _Shape, layout: Layout, whole: bytes, keeps_content: bool) -> None:
    if shape.bands:
        step.origin = Origin(step.origin.service, step.origin.environment, step.origin.tenant, shape.bands)
    if shape.stopped:
        step.state = STOPPED
        return
    step.state, kind, message = read_failure(
        Span.FromString(whole), shape.error_type, shape.failed or step.state is ERROR
    )
    if step.state is not ERROR:
        return
    # An error's message may quote the prompt.
    shown = ": ".join(filter(None, (kind, message if keeps_content else "")))
    step.error = redact.clean_name(shown.encode())
    if step.kind is MODEL and step.cost is None:
        nothing_served = step.usage is None or not (step.usage.input or step.usage.output)
        if nothing_served and not layout.streamed and not was_cut_short(kind, message):
            step.cost = 0.0


def _checksum(arguments: bytes) -> int:
    wrapped = _WRAPPED_ARGUMENTS.search(arguments) if arguments.find(b'{"input_str"', 0, 20) >= 0 else None
    return crc32(wrapped[1] if wrapped else arguments) + 1


def _sane_times(start: int, end: int, live: bool) -> tuple[int, int]:
    start, end = (time if time <= _LAST_STORABLE_TIME else 0 for time in (start, end))
    start = start or end or 1
    return start, 0 if live and not end else max(start, end)
