"""One agent in each framework, traced by that framework's usual instrumentor unless the plan says not.

Each has the tools `lookup` and `slow`, and `delegate`, which runs a sub-agent on `plan.delegated_prompt`.
"""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import outrider
from tests.sdk import clients
from tests.sdk.model_server import new_tag
from tests.sdk.waiting import PATIENCE_SECONDS

tool_log: dict[str, list[str]] = defaultdict(list)
_gates: dict[str, threading.Event] = {}


@dataclass
class Plan:
    url: str
    prompt: str
    stream: bool = False
    delegated_prompt: str = ""
    name: str = "triage"
    delegate_name: str = "billing"
    # Once a process is instrumented, it stays so.
    instrumented: bool = True
    key: str = field(default_factory=new_tag)


def tools_run(key: str) -> list[str]:
    return tool_log[key]


def open_gate(key: str) -> None:
    _gates.setdefault(key, threading.Event()).set()


def _plain_tools(plan: Plan) -> list[Any]:
    def lookup() -> str:
        """Looks the order up."""
        tool_log[plan.key].append("lookup")
        return "found"

    def slow() -> str:
        """Blocks its thread, and then asks a model from a pool of its own."""
        tool_log[plan.key].append("slow")
        _gates.setdefault(plan.key, threading.Event()).wait(PATIENCE_SECONDS)
        with ThreadPoolExecutor() as pool:
            return pool.submit(clients.plain, plan.url, plan.delegated_prompt).result()

    return [lookup, slow]


def _sub_plan(plan: Plan) -> Plan:
    return replace(plan, prompt=plan.delegated_prompt, delegated_prompt="", stream=False, name=plan.delegate_name)


@clients.shared
def _instrument_langchain() -> None:
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()


def chat_model(url: str, stream: bool = False, instrumented: bool = True) -> Any:
    if instrumented:
        _instrument_langchain()
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="gpt-4o", base_url=f"{url}/v1", streaming=stream, stream_usage=True)


def _langgraph_agent(plan: Plan, delegate: Any) -> Any:
    model = chat_model(plan.url, plan.stream, plan.instrumented)
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware

    retries = [ModelRetryMiddleware(initial_delay=0), ToolRetryMiddleware(initial_delay=0)]
    return create_agent(model, [*_plain_tools(plan), delegate], middleware=retries, name=plan.name)


def langgraph_sync(plan: Plan) -> str:
    def delegate() -> str:
        """Asks billing."""
        return langgraph_sync(_sub_plan(plan))

    return _langgraph_agent(plan, delegate).invoke({"messages": [plan.prompt]})["messages"][-1].content


async def langgraph_async(plan: Plan) -> str:
    async def delegate() -> str:
        """Asks billing."""
        return await langgraph_async(_sub_plan(plan))

    return (await _langgraph_agent(plan, delegate).ainvoke({"messages": [plan.prompt]}))["messages"][-1].content


async def pydantic_ai(plan: Plan) -> str:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def delegate() -> str:
        """Asks billing."""
        return await pydantic_ai(_sub_plan(plan))

    Agent.instrument_all(plan.instrumented)
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=clients.openai_client(plan.url, True)))
    agent = Agent(model, name=plan.name, tools=[*_plain_tools(plan), delegate])
    if not plan.stream:
        return (await agent.run(plan.prompt)).output
    async with agent.run_stream(plan.prompt) as result:
        return await result.get_output()


@clients.shared
def _set_up_openai_agents(instrumented: bool) -> None:
    import agents
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    agents.set_trace_processors([])  # The default one uploads to OpenAI.
    if instrumented:
        OpenAIAgentsInstrumentor().instrument()


async def openai_agents(plan: Plan) -> str:
    _set_up_openai_agents(plan.instrumented)
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool

    async def delegate() -> str:
        """Asks billing."""
        return await openai_agents(_sub_plan(plan))

    model = OpenAIResponsesModel("gpt-4o", clients.openai_client(plan.url, True))
    agent = Agent(plan.name, model=model, tools=[function_tool(tool) for tool in (*_plain_tools(plan), delegate)])
    if not plan.stream:
        return (await Runner.run(agent, plan.prompt)).final_output
    result = Runner.run_streamed(agent, plan.prompt)
    async for _ in result.stream_events():
        pass
    return result.final_output


def run(framework: Any, plan: Plan, in_scope: bool = False) -> str:
    with outrider.workflow("ticket") if in_scope else nullcontext():
        return clients.call(framework, plan)
