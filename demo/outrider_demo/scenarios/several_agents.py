"""A planner that asks four experts at once. Their graphs use the same node names."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import outrider
from outrider_demo import handbook, mcp_client, tools
from outrider_demo.chat import Chat
from outrider_demo.graph import Graph, State
from outrider_demo.scenario import Scenario

# What each looks up, and how it puts that.
_EXPERTS: dict[str, tuple[Callable[[], Mapping[str, object]], str]] = {
    "order-expert": (lambda: tools.find_order("B-3300"), "The {item} are {state}."),
    "handbook-expert": (lambda: handbook.search("rack carries"), "{racks-1}"),
    "sales-expert": (lambda: mcp_client.call_tool("weekly_sales", branch="harbour"), "They sold {bikes} last week."),
    "workshop-expert": (lambda: tools.free_workshop_slots(12), "Fitting takes {days} days from {first_day}."),
}


def _ask(expert: str, question: str) -> str:
    find_facts, wording = _EXPERTS[expert]
    chat = Chat("claude-haiku-4-5", f"You are the shop's {expert}.", question)

    def look_up(state: State) -> State:
        return {"facts": find_facts()}

    def conclude(state: State) -> State:
        chat.tell(state["facts"])
        return {"finding": chat.answer(wording.format_map(state["facts"]), 2)}

    # The node gives each expert's steps a path of their own.
    with outrider.node(expert) as node, outrider.agent(expert, input=question) as agent:
        finding = str(Graph("investigate", {look_up: [conclude]}).run({"question": question})["finding"])
        agent.set_output(finding)
        node.set_output({"finding": finding})
        return finding


def _plan_delivery(chat: Chat) -> Graph:
    def delegate(state: State) -> State:
        return {"experts": chat.answer(", ".join(_EXPERTS)).split(", ")}

    def consult(state: State) -> State:
        with ThreadPoolExecutor(len(state["experts"])) as pool:
            asked = {expert: pool.submit(_ask, expert, state["question"]) for expert in state["experts"]}
        return {"findings": {expert: finding.result() for expert, finding in asked.items()}}

    def summarise(state: State) -> State:
        chat.tell(state["findings"])
        return {"answer": chat.answer(" ".join(state["findings"].values()), 2)}

    return Graph("plan-delivery", {delegate: [consult], consult: [summarise]})


SCENARIOS = (
    Scenario(
        "fleet-planner",
        "claude-sonnet-4-5",
        "You plan fleet deliveries with the shop's experts.",
        "Can the harbour branch deliver order B-3300 with racks next week?",
        _plan_delivery,
    ),
)
