"""Adds one save's changes to the counters, series by series rather than span by span."""

from collections import Counter

from outrider_core import catalogue
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.run import Invocation
from outrider_core.step import ERROR, State, Step
from outrider_receiver.metrics.counters import Counters
from outrider_receiver.metrics.health import Labels

_CALL_STATUS = {State.OK: "ok", State.PAUSED: "ok", State.ERROR: "error", State.STOPPED: "stopped"}
_NO_MODEL = "unknown"


def tally(changes: Changes, counters: Counters, now: float) -> None:
    settled = changes.settled
    calls: dict[Labels, list[tuple[bytes, Step]]] = {}
    for trace_id, agent, call in settled.calls:
        origin = call.origin
        calls.setdefault((origin.environment, origin.tenant, agent, call.model or _NO_MODEL), []).append(
            (trace_id, call)
        )
    for labels, group in calls.items():
        _tally_calls(labels, group, counters, now)

    tools = Counter(
        (tool.origin.environment, tool.origin.tenant, agent, tool.name, "error" if tool.state is ERROR else "ok")
        for _, agent, tool in settled.tools
    )
    for labels, count in tools.items():
        counters.add(catalogue.TOOL_CALLS, labels, count)
    _tally_invocations(settled.invocations, counters, now)

    endings = Counter(
        (summary.environment, summary.tenant, summary.agent_id, summary.grade, summary.status, summary.anomalies, new)
        for summary, new in ((ending.summary, ending.new_session) for ending in changes.endings)
    )
    for (environment, tenant, agent, grade, status, anomalies, new_session), count in endings.items():
        counters.add(catalogue.TRAJECTORIES, (environment, tenant, agent, str(grade), str(status)), count)
        if new_session:
            counters.add(catalogue.SESSIONS, (environment, tenant, agent), count)
        for reason in filter(None, anomalies.split(",")):
            counters.add(catalogue.ANOMALIES, (environment, tenant, agent, reason), count)


def _tally_calls(labels: Labels, calls: list[tuple[bytes, Step]], counters: Counters, now: float) -> None:
    for state, count in Counter(call.state for _, call in calls).items():
        counters.add(catalogue.LLM_CALLS, (*labels, _CALL_STATUS[state]), count)
    used = [(call.usage, trace_id) for trace_id, call in calls if call.usage]
    counters.observe(catalogue.TOKENS, (*labels, "input"), [(u.input, t) for u, t in used if u.input is not None], now)
    counters.observe(
        catalogue.TOKENS, (*labels, "output"), [(u.output, t) for u, t in used if u.output is not None], now
    )

    priced = [(call.cost, trace_id) for trace_id, call in calls if call.cost is not None and call.usage]
    if priced:
        dearest, trace_id = max(priced)
        counters.add(catalogue.COST, labels, sum(cost for cost, _ in priced), (trace_id, dearest, now))
    unpriced = Counter(
        "unknown_model" if call.usage and not call.usage.incomplete else "no_usage"
        for _, call in calls
        if call.cost is None
    )
    for reason, count in unpriced.items():
        counters.add(catalogue.UNPRICED, (*labels, reason), count)

    savings = [call.cache_savings for _, call in calls if call.cache_savings]
    for metric, its_labels, amount in (
        (catalogue.CACHE_TOKENS, (*labels, "read"), sum(usage.cache_read for usage, _ in used)),
        (catalogue.CACHE_TOKENS, (*labels, "write"), sum(usage.cache_write for usage, _ in used)),
        (catalogue.CACHE_SAVINGS, labels, sum(saved for saved in savings if saved > 0)),
        (catalogue.CACHE_SURCHARGE, labels, -sum(saved for saved in savings if saved < 0)),
    ):
        if amount:
            counters.add(metric, its_labels, amount)


def _tally_invocations(invocations: list[Invocation], counters: Counters, now: float) -> None:
    groups: dict[Labels, list[tuple[float, bytes]]] = {}
    for one in invocations:
        key = (one.origin.environment, one.origin.tenant, one.agent, one.outcome, one.model, one.version)
        groups.setdefault(key, []).append((one.seconds, one.trace_id))
    for (*agent, outcome, model, version), durations in groups.items():
        counters.add(catalogue.INVOCATIONS, (*agent, str(outcome)), len(durations), (durations[-1][1], 1, now))
        counters.observe(catalogue.LATENCY, (*agent, model or _NO_MODEL), durations, now)
        if version:
            counters.add(catalogue.VERSION_INVOCATIONS, (*agent, version), len(durations))
