"""Agents whose figures come from tools: one MCP call, and a loop of three tools."""

import functools

from outrider_demo import mcp_client, tools
from outrider_demo.chat import Chat
from outrider_demo.graph import Graph, State
from outrider_demo.scenario import Scenario


def _report_sales(chat: Chat) -> Graph:
    def plan(state: State) -> State:
        return {"call": chat.choose_tool("weekly_sales", {"branch": "north"})}

    def call_mcp(state: State) -> State:
        return {"sales": chat.run_tool(state["call"], functools.partial(mcp_client.call_tool, state["call"]["name"]))}

    def write_report(state: State) -> State:
        return {"answer": chat.answer("The {branch} branch sold {bikes} bikes for {revenue}.".format(**state["sales"]))}

    return Graph("report-sales", {plan: [call_mcp], call_mcp: [write_report]})


def _refund(chat: Chat) -> Graph:
    def plan(state: State) -> State:
        match state.get("observation"):
            case None:
                call = chat.choose_tool("find_order", {"order_id": "B-2041"})
            case {"state": "delivered", "price": price, "shipping": shipping}:
                call = chat.choose_tool("work_out_refund", {"price": price, "shipping": shipping})
            case {"amount": amount}:
                call = chat.choose_tool("pay_back", {"order_id": "B-2041", "amount": amount})
            case last:
                return {"next": "reply" if "paid" in last else "decline"}
        return {"call": call, "next": "use_tool"}

    def use_tool(state: State) -> State:
        return {"observation": chat.run_tool(state["call"], getattr(tools, state["call"]["name"]))}

    def reply(state: State) -> State:
        return {"answer": chat.answer(f"Sorry about the wheel. We paid back {state['observation']['paid']:.2f}.")}

    def decline(state: State) -> State:
        return {"answer": chat.answer("We can only refund an order that was delivered.")}

    return Graph("refund", {plan: [use_tool, reply, decline], use_tool: [plan]})


SCENARIOS = (
    Scenario(
        "sales-reporter",
        "gpt-4o-mini",
        "You report sales. Never guess a figure.",
        "How did the north branch do last week?",
        _report_sales,
    ),
    Scenario(
        "returns-desk",
        "claude-haiku-4-5",
        "You handle returns.",
        "The wheel of order B-2041 came buckled. I want my money back.",
        _refund,
        prefers_langgraph=True,
    ),
)
