"""A stored trajectory as people read it: transactions, each with its steps."""

import time
from functools import lru_cache
from typing import Any

from outrider_core.assembly.ancestry import TOP, Ancestry
from outrider_core.assembly.owners import Owners
from outrider_core.assembly.summary import Summary
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.content import ContentReader
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, MODEL, NODE, WRAPPER, Kind, State, Step

_STATE = {State.OK: "completed", State.PAUSED: "waiting", State.ERROR: "failed", State.STOPPED: "stopped"}
Json = dict[str, Any]


def timestamp(nanoseconds: int) -> str:
    return f"{_to_the_second(nanoseconds // 10**9)}.{nanoseconds // 1000 % 10**6:06}Z"


@lru_cache(256)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def status_of(step: Step) -> str:
    return _STATE[step.state] if step.end else "running"


def kind_of(step: Step) -> str:
    return "workflow" if step.kind is WRAPPER else step.kind.name.lower()


def describe_summary(summary: Summary) -> Json:
    return {
        "id": summary.id.hex(),
        "name": summary.name,
        "status": summary.status,
        "grade": summary.grade,
        "agent_id": summary.agent_id,
        "service": summary.service,
        "environment": summary.environment,
        "tenant": summary.tenant,
        "user_id": summary.user_id or None,
        "session_id": summary.session_id or None,
        "started_at": timestamp(summary.start_ns),
        "duration_seconds": (summary.end_ns - summary.start_ns) / 1e9,
        "steps": summary.steps,
        "llm_calls": summary.llm_calls,
        "unpriced_calls": summary.unpriced_calls,
        "tool_calls": summary.tool_calls,
        "input_tokens": summary.input_tokens,
        "output_tokens": summary.output_tokens,
        "cache_read_tokens": summary.cache_read_tokens,
        "cache_write_tokens": summary.cache_write_tokens,
        "cost_usd": summary.known_cost_usd,
        "anomalies": summary.anomaly_list,
    }


class View:
    def __init__(self, trace_id: bytes, steps: list[Step], spans: list[bytes], settings: CoreSettings) -> None:
        """`spans` holds the stored span of each step, or is empty when content is not wanted."""
        self.trajectory = trajectory = Trajectory(trace_id)
        trajectory.add(steps)
        self._steps = trajectory.steps
        self._owners = Owners(trajectory, settings)
        self._content = ContentReader(settings)
        self._spans = {step.id: span for step, span in zip(steps, spans, strict=False) if span}
        self._echoes: dict[bytes, list[bytes]] = {}
        for echo_id in list(trajectory.distinct.stands_for):
            self._echoes.setdefault(trajectory.distinct.resolve(echo_id).id, []).append(echo_id)
        self._shown = Ancestry(self._steps, lambda step: step.kind >= NODE)
        self._cards = Ancestry(self._steps, self._is_card)

    def _is_card(self, step: Step) -> bool:
        if step.kind is NODE or step.kind is WRAPPER:
            # The outermost node of a graph, or an unnamed agent that nothing contains, is the workflow.
            above = self._shown.nearest(step.parent)
            return above not in self._steps and (step.kind is WRAPPER or above != step.parent or above == TOP)
        return step.kind > WRAPPER

    def transactions(self) -> list[Json]:
        """In order of start. Each names its parent, so the list holds the tree."""
        shown = sorted((step for step in self._steps.values() if step.kind >= NODE), key=lambda s: (s.start, -s.end))
        cards: dict[bytes, Json] = {step.id: self._card(step) for step in shown if self._is_card(step)}
        for step in shown:
            if step.id in cards:
                continue
            home = self._cards.nearest(step.parent)
            if home == TOP:
                home = step.id
                cards[home] = self._card(step)
            elif home not in cards:
                cards[home] = placeholder(home, step)
            cards[home]["steps"].append(self._step(step))
        for card in cards.values():
            calls = [step for step in card["steps"] if step["kind"] == "model"]
            costs = [call["cost_usd"] for call in calls if call["cost_usd"] is not None]
            card["llm_calls"] = len(calls)
            card["input_tokens"] = sum(call["input_tokens"] or 0 for call in calls)
            card["output_tokens"] = sum(call["output_tokens"] or 0 for call in calls)
            card["cost_usd"] = round(sum(costs), 12) if costs or not calls else None
        return sorted(cards.values(), key=lambda card: card["started_at"])

    def _card(self, step: Step) -> Json:
        card = self._common(step, self._cards.nearest(step.parent))
        above = self._shown.nearest(step.parent)
        card["parent_step_id"] = above.hex() if above in self._steps and above.hex() != card["parent_id"] else None
        if step.kind is NODE:
            card["kind"] = "workflow"
        if step.kind is AGENT and step.end:
            card["outcome"] = self._owners.invocation(step)[0]
        return card | (self._read_content(step) if self._is_card(step) else {}) | {"steps": []}

    def _step(self, step: Step) -> Json:
        shown = self._common(step, self._shown.nearest(step.parent))
        if step.kind is WRAPPER:
            shown["kind"] = "node"
        stopped_at = self.trajectory.stopped_at
        if stopped_at is not None and step.kind in (MODEL, Kind.TOOL) and step.state is not State.STOPPED:
            shown["after_stop"] = step.start > stopped_at
        if step.kind is MODEL:
            usage = step.usage
            shown["model"] = step.model or None
            shown["input_tokens"] = usage and usage.input
            shown["output_tokens"] = usage and usage.output
            shown["cache_read_tokens"] = usage and usage.cache_read
            shown["cache_write_tokens"] = usage and usage.cache_write
            shown["reasoning_tokens"] = usage and usage.reasoning
            shown["cost_usd"] = step.cost and round(step.cost, 12)
        return shown | self._read_content(step)

    def _common(self, step: Step, parent: bytes) -> Json:
        return {
            "id": step.id.hex(),
            "parent_id": parent.hex() or None,
            "kind": kind_of(step),
            "name": step.name,
            "agent_id": None if step.kind is Kind.WORKFLOW else self._owners.best(step),
            "service": step.origin.service,
            "status": status_of(step),
            "error": step.error or None,
            "started_at": timestamp(step.start),
            "duration_seconds": (step.end - step.start) / 1e9 if step.end else None,
        }

    def spans_of(self, step: Step) -> tuple[bytes, ...]:
        """The ids of all the spans that record this step. Its own comes last."""
        return *self._echoes.get(step.id, ()), step.id

    def _read_content(self, step: Step) -> Json:
        if not self._spans:
            return {}
        return self._content.read_all([self._spans.get(span_id, b"") for span_id in self.spans_of(step)], step.kind)


def placeholder(span_id: bytes, first_step: Step) -> Json:
    return {
        "id": span_id.hex(),
        "parent_id": None,
        "parent_step_id": None,
        "kind": "missing",
        "name": "(not received)",
        "agent_id": None,
        "service": first_step.origin.service,
        "status": "unknown",
        "error": None,
        "started_at": timestamp(first_step.start),
        "duration_seconds": None,
        "steps": [],
    }
