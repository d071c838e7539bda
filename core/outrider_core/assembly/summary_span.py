"""The span that tells Tempo how a trajectory ended, so that TraceQL can find runs by cost, grade or status."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from operator import attrgetter
from typing import Any

from outrider_core.assembly.endings import Ending
from outrider_core.dialects.keys import SUMMARY_SPAN
from outrider_core.dialects.values import Memo
from outrider_core.sampling.verdicts import INCOMPLETE, Verdict
from outrider_core.wire import Span, attribute, own_request

_INTERNAL = 1
_REPEATING = ("name", "agent_id", "service", "environment", "tenant", "status", "grade", "anomalies")
_pick_repeating = attrgetter(*_REPEATING)


def _encode_repeating(values: tuple[Any, ...]) -> bytes:
    named = dict(zip(_REPEATING, map(str, values), strict=True))
    attributes = [attribute(f"outrider.{key}", value) for key, value in named.items()]
    attributes.append(attribute("outrider.anomalous", bool(named["anomalies"])))
    encoded: bytes = Span(name=SUMMARY_SPAN.encode(), kind=_INTERNAL, attributes=attributes).SerializeToString()
    return encoded


_repeating = Memo(_encode_repeating, 2_000)


def _encode_verdict(verdict: Verdict) -> bytes:
    named: dict[str, str | bool] = {"reason": verdict.reason, "incomplete": verdict is INCOMPLETE}
    attributes = [attribute(f"outrider.sampling.{key}", value) for key, value in named.items()]
    encoded: bytes = Span(attributes=attributes).SerializeToString()
    return encoded


_VERDICTS = {verdict: _encode_verdict(verdict) for verdict in Verdict}


class _Form:
    """Filling in one message again and again is several times faster than building new ones. Encoded parts join."""

    def __init__(self) -> None:
        def blank(span: Any, key: str) -> Any:
            return span.attributes.add(key=f"outrider.{key}".encode()).value

        self._span, self._priced = Span(), Span()
        self._cost = blank(self._priced, "cost_usd")
        self._texts = [blank(self._span, key) for key in ("trajectory_id", "session_id", "user_id")]
        counts = ("llm_calls", "unpriced_calls", "tool_calls", "input_tokens", "output_tokens")
        self._counts = [blank(self._span, key) for key in counts]

    def fill(self, ending: Ending) -> bytes:
        summary, span = ending.summary, self._span
        span.trace_id, span.parent_span_id = summary.id, ending.top_span
        # The same each time, so that Tempo merges a summary that a crash made us send twice.
        span.span_id = blake2b(summary.id, digest_size=8).digest()
        span.start_time_unix_nano, span.end_time_unix_nano = summary.start_ns, summary.end_ns
        trajectory, session, user = self._texts
        trajectory.string_value = summary.id.hex().encode()
        session.string_value, user.string_value = summary.session_id.encode(), summary.user_id.encode()
        calls, unpriced, tools, tokens_in, tokens_out = self._counts
        calls.int_value, unpriced.int_value = summary.llm_calls, summary.unpriced_calls
        tools.int_value = summary.tool_calls
        tokens_in.int_value, tokens_out.int_value = summary.input_tokens, summary.output_tokens
        encoded: bytes = span.SerializeToString() + _repeating[_pick_repeating(summary)]
        if summary.known_cost_usd is not None:
            self._cost.double_value = summary.cost_usd
            encoded += self._priced.SerializeToString()
        return encoded


def summary_requests(
    endings: Iterable[Ending], verdicts: Mapping[bytes, Verdict] | None = None
) -> dict[str, tuple[bytes, int]]:
    """For each tenant, an OTLP request and the number of spans in it."""
    form = _Form()
    spans: dict[str, dict[str, list[bytes]]] = {}
    for ending in endings:
        summary = ending.summary
        span = form.fill(ending) + _VERDICTS[verdicts[summary.id]] if verdicts else form.fill(ending)
        spans.setdefault(summary.tenant, {}).setdefault(summary.environment, []).append(span)
    return {tenant: (_request(its), sum(map(len, its.values()))) for tenant, its in spans.items()}


def _request(spans_by_environment: dict[str, list[bytes]]) -> bytes:
    return b"".join(own_request("outrider", where, b"outrider", spans) for where, spans in spans_by_environment.items())
