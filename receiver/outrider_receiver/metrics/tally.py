"""Adds one save's changes to the counters, series by series rather than span by span."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from outrider_core import catalogue
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.settled import ABSENT, NO_USAGE, UNKNOWN_MODEL, Calls, Owner, Settled
from outrider_core.step import State
from outrider_receiver.metrics.counters import Counters

_CALL_STATUS = {State.OK: "ok", State.PAUSED: "ok", State.ERROR: "error", State.STOPPED: "stopped"}
_ending_labels = attrgetter(
    *(f"summary.{name}" for name in ("environment", "tenant", "agent_id", "grade", "status", "anomalies")),
    "new_session",
)


def tally(changes: Changes, counters: Counters, now: float) -> Iterator[None]:
    """Pauses between series."""
    for settled in changes.settled:
        yield from _tally_settled(settled, counters, now)
    for (*agent, grade, status, anomalies, new_session), count in Counter(map(_ending_labels, changes.endings)).items():
        counters.add(catalogue.TRAJECTORIES, (*agent, str(grade), str(status)), count)
        if new_session:
            counters.add(catalogue.SESSIONS, (*agent,), count)
        for reason in filter(None, anomalies.split(",")):
            counters.add(catalogue.ANOMALIES, (*agent, reason), count)
        yield


def _tally_settled(settled: Settled, counters: Counters, now: float) -> Iterator[None]:
    for owner, calls in settled.calls():
        _tally_calls(owner, calls, settled.trace_ids, counters, now)
        yield
    for owner, outcome, version, tickets, seconds in settled.invocations():
        exemplar = (settled.trace_ids[int(tickets[-1])], 1, now)
        counters.add(catalogue.INVOCATIONS, (*owner[:3], str(outcome)), len(tickets), exemplar)
        counters.observe(catalogue.LATENCY, owner, seconds, tickets, settled.trace_ids, now)
        if version:
            counters.add(catalogue.VERSION_INVOCATIONS, (*owner[:3], version), len(tickets))
        yield
    for owner, failed, count in settled.tools():
        counters.add(catalogue.TOOL_CALLS, (*owner, "error" if failed else "ok"), count)
        yield


def _tally_calls(owner: Owner, calls: Calls, trace_ids: list[bytes], counters: Counters, now: float) -> None:
    counters.observe(catalogue.TOKENS, (*owner, "input"), calls.inputs, calls.tickets, trace_ids, now)
    counters.observe(catalogue.TOKENS, (*owner, "output"), calls.outputs, calls.tickets, trace_ids, now)
    unknown_model, no_usage = calls.costs.count(UNKNOWN_MODEL), calls.costs.count(NO_USAGE)
    dearest = max(calls.costs)
    # A refused call is free, but says nothing about the model's price.
    if dearest > 0 or (dearest == 0 and not unknown_model and max(calls.inputs) != ABSENT):
        exemplar = (trace_ids[int(calls.tickets[calls.costs.index(dearest)])], dearest, now)
        counters.add(catalogue.COST, owner, sum([cost for cost in calls.costs if cost > 0]), exemplar)
    savings = list(filter(None, calls.cache_savings))
    for metric, labels, amount in (
        *(
            (catalogue.LLM_CALLS, (*owner, _CALL_STATUS[State(int(one))]), calls.states.count(one))
            for one in set(calls.states)
        ),
        (catalogue.UNPRICED, (*owner, "unknown_model"), unknown_model),
        (catalogue.UNPRICED, (*owner, "no_usage"), no_usage),
        (catalogue.CACHE_TOKENS, (*owner, "read"), sum(calls.cache_reads)),
        (catalogue.CACHE_TOKENS, (*owner, "write"), sum(calls.cache_writes)),
        (catalogue.CACHE_SAVINGS, owner, sum(saved for saved in savings if saved > 0)),
        (catalogue.CACHE_SURCHARGE, owner, -sum(saved for saved in savings if saved < 0)),
    ):
        if amount:
            counters.add(metric, labels, amount)
