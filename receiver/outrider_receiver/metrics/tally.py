"""Adds one save's changes to the counters, series by series rather than span by span."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

from outrider_core import catalogue
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.settled import Call, Owner
from outrider_core.step import State
from outrider_receiver.metrics.counters import Counters

_CALL_STATUS = {State.OK: "ok", State.PAUSED: "ok", State.ERROR: "error", State.STOPPED: "stopped"}
_ending_labels = attrgetter(
    *(f"summary.{name}" for name in ("environment", "tenant", "agent_id", "grade", "status", "anomalies")),
    "new_session",
)


def tally(changes: Changes, counters: Counters, now: float) -> Iterator[None]:
    """Pauses between series."""
    calls: dict[Owner, tuple[list[Call], list[bytes]]] = defaultdict(lambda: ([], []))
    invocations: dict[tuple[Owner, str, str], tuple[list[float], list[bytes]]] = defaultdict(lambda: ([], []))
    for settled in changes.settled:
        for call in settled.calls:
            group, traces = calls[call.owner]
            group.append(call)
            traces.append(settled.trace_id)
        for invocation in settled.invocations:
            durations, traces = invocations[invocation.owner, invocation.outcome, invocation.version]
            durations.append(invocation.seconds)
            traces.append(settled.trace_id)
    for owner, (group, traces) in calls.items():
        _tally_calls(owner, group, traces, counters, now)
        yield
    for (owner, outcome, version), (durations, traces) in invocations.items():
        counters.add(catalogue.INVOCATIONS, (*owner[:3], str(outcome)), len(durations), (traces[-1], 1, now))
        counters.observe(catalogue.LATENCY, owner, durations, traces, now)
        if version:
            counters.add(catalogue.VERSION_INVOCATIONS, (*owner[:3], version), len(durations))
        yield
    for (owner, failed), count in Counter(chain.from_iterable(one.tools for one in changes.settled)).items():
        counters.add(catalogue.TOOL_CALLS, (*owner, "error" if failed else "ok"), count)
        yield
    for (*agent, grade, status, anomalies, new_session), count in Counter(map(_ending_labels, changes.endings)).items():
        counters.add(catalogue.TRAJECTORIES, (*agent, str(grade), str(status)), count)
        if new_session:
            counters.add(catalogue.SESSIONS, (*agent,), count)
        for reason in filter(None, anomalies.split(",")):
            counters.add(catalogue.ANOMALIES, (*agent, reason), count)
        yield


def _tally_calls(owner: Owner, calls: list[Call], traces: list[bytes], counters: Counters, now: float) -> None:
    for state, count in Counter([call.state for call in calls]).items():
        counters.add(catalogue.LLM_CALLS, (*owner, _CALL_STATUS[state]), count)
    usages = [call.usage for call in calls]
    counters.observe(catalogue.TOKENS, (*owner, "input"), [one.input if one else None for one in usages], traces, now)
    counters.observe(catalogue.TOKENS, (*owner, "output"), [one.output if one else None for one in usages], traces, now)

    costs = [call.cost or 0.0 for call in calls]
    if (dearest := max(costs)) or any(call.usage and call.cost is not None for call in calls):
        counters.add(catalogue.COST, owner, sum(costs), (traces[costs.index(dearest)], dearest, now))
    unpriced = [call.usage for call in calls if call.cost is None]
    for known, count in Counter([usage is not None and not usage.incomplete for usage in unpriced]).items():
        counters.add(catalogue.UNPRICED, (*owner, "unknown_model" if known else "no_usage"), count)

    cached = [usage for usage in usages if usage and (usage.cache_read or usage.cache_write)]
    savings = [call.cache_savings for call in calls] if cached else []
    for metric, labels, amount in (
        (catalogue.CACHE_TOKENS, (*owner, "read"), sum(usage.cache_read for usage in cached)),
        (catalogue.CACHE_TOKENS, (*owner, "write"), sum(usage.cache_write for usage in cached)),
        (catalogue.CACHE_SAVINGS, owner, sum(saved for saved in savings if saved > 0)),
        (catalogue.CACHE_SURCHARGE, owner, -sum(saved for saved in savings if saved < 0)),
    ):
        if amount:
            counters.add(metric, labels, amount)
