"""Gives a step of its own to an agent that ran inside a tool's span."""

import msgspec
from msgspec.structs import replace

from outrider_core import redact
from outrider_core.dialects.quirks import DELEGATING_TOOLS
from outrider_core.dialects.values import decode
from outrider_core.step import AGENT, Step

_NOBODY_RAN = b"Error executing tool"


def split_delegation(step: Step, arguments: bytes, result: bytes) -> Step | None:
    """Turns a delegating tool's step into the agent that it ran, and returns the tool call, now above it.

    The agent keeps the span's id, because its own calls name that as their parent.
    """
    if step.name not in DELEGATING_TOOLS or _NOBODY_RAN in result[:40]:
        return None
    try:
        named = msgspec.json.decode(str(decode(arguments)), type=dict).get(DELEGATING_TOOLS[step.name])
    except msgspec.DecodeError, RecursionError:
        return None
    if not isinstance(named, str) or not (named := " ".join(named.split())):
        return None
    tool = replace(step, id=bytes(byte ^ 0xFF for byte in step.id))
    step.kind, step.parent, step.key, step.arguments = AGENT, tool.id, b"", 0
    step.name = step.agent = redact.clean_name(named.encode())
    return tool
