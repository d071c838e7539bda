"""Work whose owner is final. Each piece is handed out once in its life, for the counters and the ledger."""

import msgspec

from outrider_core.step import State, Step, Usage
from outrider_core.words import Outcome

NO_MODEL = "unknown"
# Environment, tenant, agent, and then the model or the tool.
Owner = tuple[str, str, str, str]


class Call(msgspec.Struct, array_like=True, gc=False):
    owner: Owner
    state: State
    usage: Usage | None
    cost: float | None
    cache_savings: float
    end: int

    @classmethod
    def of(cls, step: Step, agent: str) -> "Call":
        owner = (step.origin.environment, step.origin.tenant, agent, step.model or NO_MODEL)
        return cls(owner, step.state, step.usage, step.cost, step.cache_savings, step.end)


class Invocation(msgspec.Struct, array_like=True, gc=False):
    owner: Owner  # with the model of its last call
    outcome: Outcome
    seconds: float
    version: str


class Settled(msgspec.Struct, array_like=True, gc=False):
    trace_id: bytes
    calls: list[Call]
    tools: list[tuple[Owner, bool]]  # and whether it failed
    invocations: list[Invocation]
    user: str = ""
    # Calls that were handed out under a guessed agent, each with the agent that it has turned out to belong to.
    moved: list[tuple[Call, str]] | None = None
