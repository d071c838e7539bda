"""A stored trajectory as people read it: transactions, each with its steps."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from outrider_core.assembly.ancestry import TOP, Ancestry
from outrider_core.assembly.owners import Owners
from outrider_core.assembly.summary import Summary
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.content import ContentReader
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, MODEL, NODE, STOPPED, TOOL, WRAPPER, Kind, State, Step

_STATE = {State.OK: "completed", State.PAUSED: "waiting", State.ERROR: "failed", State.STOPPED: "stopped"}
_KINDS = {kind: kind.name.lower() for kind in Kind} | {WRAPPER: "workflow"}
Json = dict[str, Any]


def encoded(value: object) -> msgspec.Raw:
    """A piece of a long answer. Encoding all of that in one call would hold up the event loop."""
    return msgspec.Raw(msgspec.json.encode(value))


def timestamp(nanoseconds: int) -> str:
    return f"{_to_the_second(nanoseconds // 10**9)}.{nanoseconds // 1000 % 10**6:06}Z"


@lru_cache(256)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def status_of(step: Step) -> str:
    return _STATE[step.state] if step.end else "running"


def kind_of(step: Step) -> str:
    return _KINDS[step.kind]


def is_shown(step: Step) -> bool:
    return step.kind >= NODE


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
        self.trajectory = Trajectory(trace_id)
        self._steps = self.trajectory.steps
        self._settings = settings
        self._content = ContentReader(settings)
        self._spans: dict[bytes, bytes] = {}
        self._echoes: dict[bytes, list[bytes]] = {}
        self.extend(steps, spans)

    def extend(self, steps: list[Step], spans: list[bytes]) -> list[bytes]:
        """Returns the ids of the steps that came or changed."""
        fresh, merges = self.trajectory.add(steps)
        self._spans.update((step.id, span) for step, span in zip(steps, spans, strict=False) if span)
        for kept, echo, _ in merges:
            self._echoes.setdefault(kept.id, []).extend([*self._echoes.pop(echo.id, ()), echo.id])
        # Made anew, since a new step can void their shortcuts. The collector cannot see into an `Ancestry`, so one
        # that held a method of the view would keep the view for ever.
        self._owners = Owners(self.trajectory, self._settings)
        self._shown = Ancestry(self._steps, is_shown)
        self.is_card = partial(_is_card, self._steps, self._shown)
        self._cards = Ancestry(self._steps, self.is_card)
        return [step.id for step in chain(fresh, *merges)]

    def above(self, step: Step) -> bytes:
        """The nearest shown step, else the span that is missing on the way there, else TOP."""
        return self._shown.nearest(step.parent)

    def home(self, step: Step) -> bytes:
        """The card that lists a step which is no card itself. A step that nothing contains gets one of its own."""
        return self._cards.nearest(step.parent) or step.id

    def transactions(self, pack: Callable[[Json], object] = lambda shown: shown) -> list[Json]:
        """In order of start. Each names its parent, so the list holds the tree. Each step is put through `pack`."""
        inside: dict[bytes, list[Step]] = defaultdict(list)
        shown = sorted(filter(is_shown, self._steps.values()), key=attrgetter("end"), reverse=True)
        shown.sort(key=attrgetter("start"))
        cards = {step.id: self._whole_card(step) for step in shown if self.is_card(step)}
        for step in shown:
            if step.id not in cards:
                inside[home := self.home(step)].append(step)
                if home not in cards:
                    cards[home] = self.card(step) if home == step.id else placeholder(home, step)
        for home, card in cards.items():
            card["steps"] = [pack(self.step(step) | self._read_content(step)) for step in inside[home]]
            card |= _totals([step for step in inside[home] if step.kind is MODEL])
        return sorted(cards.values(), key=lambda card: card["started_at"])

    def _whole_card(self, step: Step) -> Json:
        card = self.card(step)
        if step.kind is AGENT and step.end:
            card["outcome"] = self._owners.invocation(step)[0]
        return card | self._read_content(step)

    def card(self, step: Step) -> Json:
        card, above = self._common(step, self._cards.nearest(step.parent)), self.above(step)
        card["parent_step_id"] = above.hex() if above in self._steps and above.hex() != card["parent_id"] else None
        if step.kind is NODE:
            card["kind"] = "workflow"
        return card

    def step(self, step: Step) -> Json:
        shown = self._common(step, self.above(step))
        if step.kind is WRAPPER:
            shown["kind"] = "node"
        if (after_stop := self.is_after_stop(step)) is not None:
            shown["after_stop"] = after_stop
        if step.kind is MODEL:
            usage = step.usage
            shown["model"] = step.model or None
            shown["input_tokens"] = usage and usage.input
            shown["output_tokens"] = usage and usage.output
            shown["cache_read_tokens"] = usage and usage.cache_read
            shown["cache_write_tokens"] = usage and usage.cache_write
            shown["reasoning_tokens"] = usage and usage.reasoning
            shown["cost_usd"] = step.cost and round(step.cost, 12)
        return shown

    def is_after_stop(self, step: Step) -> bool | None:
        """None where that does not apply."""
        stopped_at = self.trajectory.stopped_at
        if stopped_at is None or step.kind not in (MODEL, TOOL) or step.state is STOPPED:
            return None
        return step.start > stopped_at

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


def _is_card(steps: dict[bytes, Step], shown: Ancestry, step: Step) -> bool:
    if step.kind is NODE or step.kind is WRAPPER:
        # The outermost node of a graph, or an unnamed agent that nothing contains, is the workflow.
        above = shown.nearest(step.parent)
        return above not in steps and (step.kind is WRAPPER or above != step.parent or above == TOP)
    return step.kind > WRAPPER


def _totals(calls: list[Step]) -> Json:
    costs = [round(call.cost, 12) for call in calls if call.cost is not None]
    return {
        "llm_calls": len(calls),
        "input_tokens": sum(call.usage.input or 0 for call in calls if call.usage),
        "output_tokens": sum(call.usage.output or 0 for call in calls if call.usage),
        "cost_usd": round(sum(costs), 12) if costs or not calls else None,
    }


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
    }
