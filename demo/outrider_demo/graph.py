"""A state graph, and its run on the SDK's own scopes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import outrider

State = dict[str, Any]
Step = Callable[[State], State]


@dataclass(frozen=True)
class Graph:
    """Maps each step to those that may follow it, and starts at the first.

    A step returns what it changes. One with several successors names its choice as `next`.
    """

    name: str
    edges: Mapping[Step, Sequence[Step]]

    @property
    def steps(self) -> dict[str, Step]:
        return {step.__name__: step for source, ends in self.edges.items() for step in (source, *ends)}

    def successors(self, name: str) -> list[str]:
        return [end.__name__ for end in self.edges.get(self.steps[name], ())]

    def next_after(self, name: str, state: State) -> str | None:
        ends = self.successors(name)
        return str(state["next"]) if len(ends) > 1 else next(iter(ends), None)

    def workflow(self, state: State) -> outrider.Workflow:
        return outrider.workflow(self.name, graph={name: self.successors(name) for name in self.steps}, input=state)

    def visit(self, name: str, state: State) -> State:
        with outrider.node(name, state) as node:
            update = self.steps[name](state)
            node.set_output(update)
            if following := self.next_after(name, state | update):
                node.take_edge(following)
            return update

    def run(self, state: State) -> State:
        with self.workflow(state):
            name: str | None = next(iter(self.steps))
            while name:
                state = state | self.visit(name, state)
                name = self.next_after(name, state)
            return state
