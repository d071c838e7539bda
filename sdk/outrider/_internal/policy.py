"""The holds and budgets that the sidecar last announced. They stay in force while it is away."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from outrider._internal.protocol import control_pb2


@dataclass(frozen=True)
class Hold:
    reason: str
    code: str
    ends_at: float = math.inf


class Policy:
    def __init__(self, message: control_pb2.Policy | None = None) -> None:
        message = message or control_pb2.Policy()
        self.default_agent = message.default_agent
        self._budgeted_agents = frozenset(message.budgeted_agents)
        self._every_agent_budgeted = message.every_agent_budgeted
        self._call_limited_agents = frozenset(message.call_limited_agents)
        self._every_agent_call_limited = message.every_agent_call_limited
        self._holds: dict[tuple[str, str], Hold] = {}
        now = time.monotonic()
        # Of several holds on one subject, the longest comes last and stands.
        for hold in sorted(message.holds, key=lambda hold: hold.seconds_left or math.inf):
            if subject := hold.WhichOneof("subject"):
                ends_at = now + (hold.seconds_left or math.inf)
                self._holds[subject, getattr(hold, subject)] = Hold(hold.reason, hold.code, ends_at)

    def agent_hold(self, agents: Iterable[str]) -> Hold | None:
        return next(filter(None, (self._hold("agent", agent) for agent in agents)), None)

    def user_hold(self, user: str) -> Hold | None:
        return self._hold("user", user)

    @property
    def has_budgets(self) -> bool:
        return self._every_agent_budgeted or bool(self._budgeted_agents)

    def is_budgeted(self, agents: Iterable[str]) -> bool:
        return self._every_agent_budgeted or not self._budgeted_agents.isdisjoint(agents)

    def limits_calls(self, agents: Iterable[str]) -> bool:
        return self._every_agent_call_limited or not self._call_limited_agents.isdisjoint(agents)

    def _hold(self, subject: str, name: str) -> Hold | None:
        hold = self._holds.get((subject, name))
        return hold if hold and time.monotonic() < hold.ends_at else None
