"""The agent to stop: it calls one tool with the same arguments again and again."""

import time

from outrider_demo import pace, tools
from outrider_demo.chat import Chat
from outrider_demo.graph import Graph, State
from outrider_demo.scenario import Scenario

_REMEMBERED_MESSAGES = 40


def _poll_stock(chat: Chat) -> Graph:
    deadline = time.monotonic() + pace.PATIENCE_SECONDS

    def plan(state: State) -> State:
        chat.keep_last(_REMEMBERED_MESSAGES)
        return {"call": chat.choose_tool("check_stock", {"part": "brake pads", "size": "M"}, 3)}

    def use_tool(state: State) -> State:
        return {
            "observation": chat.run_tool(state["call"], tools.check_stock),
            "rounds": state.get("rounds", 0) + 1,
            "next": "plan" if time.monotonic() < deadline else "give_up",
        }

    def give_up(state: State) -> State:
        return {"answer": "The warehouse is still counting."}

    return Graph("poll-stock", {plan: [use_tool], use_tool: [plan, give_up]})


SCENARIOS = (
    Scenario(
        "stock-checker",
        "claude-sonnet-4-5",
        "You check stock.",
        "Do we have brake pads in size M?",
        _poll_stock,
        seconds_between_runs=20,
    ),
)
