"""One sample agent, and a run of it."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import outrider
from outrider_demo.chat import Chat
from outrider_demo.graph import Graph
from outrider_demo.on_langgraph import LangGraph


@dataclass(frozen=True)
class Scenario:
    name: str
    model: str
    role: str
    question: str
    graph: Callable[[Chat], Graph]
    prefers_langgraph: bool = False
    seconds_between_runs: float = 8

    def run(self, langgraph: LangGraph | None, started: Callable[[str], None] = lambda trajectory_id: None) -> None:
        customer = random.randrange(1, 40)
        # Short sessions, or most runs would count as the same question asked again.
        user, session = f"customer-{customer}", f"chat-{customer}-{time.strftime('%H%M')}"
        with outrider.agent(self.name, user_id=user, session_id=session, input=self.question) as agent:
            started(agent.trajectory_id)
            run = langgraph.run if langgraph and self.prefers_langgraph else Graph.run
            state = run(self.graph(Chat(self.model, self.role, self.question)), {"question": self.question})
            agent.set_output(state["answer"])
