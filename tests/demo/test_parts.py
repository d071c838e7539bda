import asyncio
import sys

import pytest

from outrider_demo import mcp_client, pace
from outrider_demo.scenarios import SCENARIOS, hand_over


def test_the_official_client_understands_the_mcp_server():
    mcp = pytest.importorskip("mcp")
    server = mcp.StdioServerParameters(command=sys.executable, args=["-m", "outrider_demo.mcp_server"])

    async def ask():
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            [tool] = (await session.list_tools()).tools
            return await session.call_tool(tool.name, {"branch": "harbour"})

    assert '"bikes": 22' in asyncio.run(ask()).content[0].text


def test_the_mcp_server_refuses_an_unknown_branch():
    with pytest.raises(RuntimeError, match="unknown tool or branch"):
        mcp_client.call_tool("weekly_sales", branch="moon")


def test_a_wait_that_nobody_answers_leaves_a_ticket(monkeypatch):
    monkeypatch.setattr(pace, "PATIENCE_SECONDS", 0.01)
    graph = SCENARIOS["warranty-desk"].graph(None)
    update = hand_over.hand_over({"question": "Is it covered?", "case": {}})
    assert graph.next_after("hand_over", update) == "leave_ticket" and "leave_ticket" in graph.successors("hand_over")
