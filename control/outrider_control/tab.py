"""One trajectory's running totals, by agent. Each step is read once, so a long run costs no more per span."""

from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from outrider_control.ledger import Charge, charge_of
from outrider_core.assembly.ancestry import Ancestry
from outrider_core.assembly.owners import Owners
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.settings import AssumedPrice
from outrider_core.step import AGENT, WAIT, Step

_agent = attrgetter("agent")


@dataclass(slots=True)
class Share:
    """What one agent did in the trajectory. Times are in nanoseconds."""

    usd: float = 0.0
    tokens: int = 0
    calls: int = 0
    worked: int = 0  # in the invocations that have returned, less its waits for people
    returned_at: int = 0
    busy_since: int | None = None  # by finished steps that no returned invocation covers

    def note(self, step: Step) -> None:
        if step.kind is AGENT:
            self.worked += max(step.end - max(step.start, self.returned_at), 0)
            self.returned_at = max(self.returned_at, step.end)
            if self.busy_since is not None and self.busy_since <= step.end:
                self.busy_since = None
        elif step.start > self.returned_at:
            self.busy_since = min(step.start, self.busy_since or step.start)


class Tab:
    def __init__(self, trajectory: Trajectory, assumed: AssumedPrice) -> None:
        self.trajectory = trajectory
        self.shares: dict[str, Share] = defaultdict(Share)
        self._assumed = assumed
        self._charges: dict[bytes, Charge] = {}
        self._read = 0
        self._named = Ancestry(trajectory.steps, _agent)
        # The calls whose owner is a guess, by the missing span that may name it; and what the guess went by.
        self._guessed: dict[bytes, set[bytes]] = defaultdict(set)
        self._top: tuple[bytes, int, str] | None = None

    def charge(self, span_id: bytes) -> Charge | None:
        """Of that model call, or of the twin that stands for it."""
        trajectory = self.trajectory
        return self._charges.get(trajectory.distinct.resolve(span_id).id) if span_id in trajectory.steps else None

    def catch_up(self, owners: Owners) -> set[bytes]:
        """Reads the new steps. Returns the calls whose charge may have changed."""
        trajectory, changed = self.trajectory, set[bytes]()
        calls, resolve = trajectory.calls, trajectory.distinct.resolve
        fresh, self._read = trajectory.received[self._read :], len(trajectory.received)
        for step in fresh:
            changed.update(self._guessed.pop(step.id, ()))
            if (standing := resolve(step.id).id) in calls:
                changed.add(standing)
            elif step.end and step.kind is WAIT:
                self.shares[owners.best(step)].worked -= step.end - step.start
            if step.end and step.agent:
                self.shares[step.agent].note(step)
        top, agent = trajectory.top()
        if self._top != (top.id, top.end, agent):
            self._top = top.id, top.end, agent
            changed.update(*self._guessed.values())
        for span_id in changed:
            self._book(span_id, owners)
        # A call that was booked has turned out to be a twin. It is nearly always one of the last.
        while len(self._charges) > len(calls):
            echo = next(span_id for span_id in reversed(self._charges) if span_id not in calls)
            for span_id in (echo, resolve(echo).id):
                self._book(span_id, owners)
                changed.add(span_id)
        return changed

    def _book(self, span_id: bytes, owners: Owners) -> None:
        if earlier := self._charges.pop(span_id, None):
            self._add(earlier, -1)
        if (call := self.trajectory.calls.get(span_id)) is None:
            return
        if not call.agent and owners.known(call) is None:
            self._guessed[self._named.nearest(call.parent)].add(span_id)
        tokens = (call.usage.input or 0) + (call.usage.output or 0) if call.usage else 0
        account = call.origin.environment, call.origin.tenant, owners.best(call)
        charge = self._charges[span_id] = Charge(account, call.end, charge_of(call, self._assumed), tokens)
        self._add(charge, 1)

    def _add(self, charge: Charge, sign: int) -> None:
        share = self.shares[charge.account[2]]
        share.usd += sign * charge.usd
        share.tokens += sign * charge.tokens
        share.calls += sign
