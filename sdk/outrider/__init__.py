"""The Outrider SDK: shows an agent's runs in the sidecar, and stops them when told to.

import outrider

outrider.init()
try:
    with outrider.agent("support-bot", user_id="u-7"):
        ...  # any framework or plain model client
except outrider.Stopped as stop:
    print(stop.reason)
"""

from outrider._internal.enforcement import raise_if_stopped
from outrider._internal.feedback import feedback
from outrider._internal.lifecycle import flush, init
from outrider._internal.scope import Scope, current
from outrider._internal.scope import factory as _factory
from outrider._internal.state import VERSION
from outrider._internal.steps import LlmCall, Node, Retrieval, Thought, Tool
from outrider._internal.stopped import Stopped, find_stop
from outrider._internal.transactions import Agent, Workflow
from outrider._internal.waiting import wait_for_human, wait_for_human_async

__version__ = VERSION
__all__ = [
    "Agent",
    "LlmCall",
    "Node",
    "Retrieval",
    "Scope",
    "Stopped",
    "Thought",
    "Tool",
    "Workflow",
    "agent",
    "current",
    "feedback",
    "find_stop",
    "flush",
    "init",
    "llm_call",
    "node",
    "raise_if_stopped",
    "retrieval",
    "thought",
    "tool",
    "wait_for_human",
    "wait_for_human_async",
    "workflow",
]

agent = _factory(Agent)
workflow = _factory(Workflow)
node = _factory(Node)
tool = _factory(Tool)
thought = _factory(Thought)
retrieval = _factory(Retrieval)
llm_call = _factory(LlmCall)
