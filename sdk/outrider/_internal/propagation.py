"""Carries a run to other services and processes, as W3C `traceparent` and `baggage`."""

import ipaddress
import os
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from functools import lru_cache

from opentelemetry import baggage, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from outrider._internal import attributes
from outrider._internal.state import sdk
from outrider._internal.whereabouts import AGENT_WORK_BAGGAGE, Identity, Place

HEADERS = ("traceparent", "tracestate", "baggage")
_INTERNAL_SUFFIXES = (".localhost", ".local", ".internal", ".svc")
_trace_context = TraceContextTextMapPropagator()
_baggage = W3CBaggagePropagator()


def carrier_of(place: Place) -> dict[str, str]:
    """For a process of the application's own."""
    carrier: dict[str, str] = {}
    _trace_context.inject(carrier, place.context)
    if place.is_agent_work:
        _baggage.inject(carrier, _with_baggage(place.identity(), place.context))
    return carrier


def headers_for(place: Place, host: str, header: Callable[[str], str | None]) -> dict[str, str]:
    """The headers to set on a request that has those of `header` already. Strangers get only the trace's id."""
    headers: dict[str, str] = {}
    if _needs_traceparent(place, header("traceparent")):
        _trace_context.inject(headers, place.context)
    if _is_trusted(host, sdk.settings.propagate_to):
        merged = _baggage.extract({"baggage": header("baggage") or ""}, place.context)
        _baggage.inject(headers, _with_baggage(place.identity(), merged))
    # AWS lists the headers that its signature covers.
    signed = (header("authorization") or "").partition("SignedHeaders=")[2]
    return {name: value for name, value in headers.items() if name not in signed}


def _needs_traceparent(place: Place, existing: str | None) -> bool:
    """An HTTP instrumentor that cannot see a framework's spans sends a trace of its own, which no stop would name."""
    visible = trace.get_current_span().get_span_context().trace_id
    return not existing or (visible != place.span.trace_id and trace.format_trace_id(visible) in existing)


def extract(carrier: Mapping[str, str], onto: Context) -> Context:
    return _baggage.extract(carrier, _trace_context.extract(carrier, onto))


def from_environment() -> Context | None:
    """The run of the process that started this one."""
    carrier = {name: os.environ[name.upper()] for name in HEADERS if name.upper() in os.environ}
    inherited = extract(carrier, Context())
    is_in_a_span = trace.get_current_span().get_span_context().is_valid
    return inherited if trace.get_current_span(inherited).get_span_context().is_valid and not is_in_a_span else None


def _with_baggage(identity: Identity, parent: Context) -> Context:
    entries = identity.as_attributes()
    if identity.agents:
        entries[attributes.AGENT_NAME] = identity.agents[0]
    else:
        entries[AGENT_WORK_BAGGAGE] = "1"
    for key, value in entries.items():
        parent = baggage.set_baggage(key, value, parent)
    return parent


@lru_cache(maxsize=512)
def _is_trusted(host: str, patterns: tuple[str, ...]) -> bool:
    host = host.lower().strip("[]").rstrip(".")
    if any(fnmatch(host, pattern) for pattern in patterns):
        return True
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith(_INTERNAL_SUFFIXES)
