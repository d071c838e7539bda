"""Tells a failure from a pause, a stop and mere control flow."""

import re
from typing import Any

from outrider_core.step import State
from outrider_core.wire import plain_attributes

_STATUS_ERROR = 2
# Some instrumentors record an interrupt as an exception in a span whose status is OK.
PAUSE_HINT = b"Interrupt"
_PAUSE = re.compile(r"([\w.]+\.)?(Graph|Node)Interrupt\b")
_CONTROL_FLOW = re.compile(r"([\w.]+\.)?ParentCommand\b")
_STOP = re.compile(r"outrider[\w.]*\.Stopped\b")
# The provider may have gone on working, and billing, after these. Any other failure is its refusal.
_CUT_SHORT = re.compile(
    r"cancel|abort|timeout|timed out|deadline|interrupt|GeneratorExit|disconnect|closed|reset|stream|"
    r"ReadError|ProtocolError|incomplete",
    re.IGNORECASE,
)
# How an MCP result says that the tool failed, in JSON, in JSON within JSON, and in a Python repr.
TOOL_RESULT_IS_ERROR = re.compile(rb"""(?:isError|is_error)(?:\\*["']?\s?[:=]\s?[tT]rue|\x12\x02\x10\x01)""")


def read_failure(span: Any, error_type: str, flagged: bool) -> tuple[State, str, str]:
    """The state of a whole span, and the type and message of its error. `flagged`: an attribute says it failed."""
    exceptions = [plain_attributes(event.attributes) for event in span.events if event.name == b"exception"]
    last = exceptions[-1] if exceptions else {}
    kind = str(last.get("exception.type") or error_type)
    message = span.status.message.decode(errors="replace") or str(last.get("exception.message") or "")
    if span.status.code != _STATUS_ERROR and not flagged:
        return State.PAUSED if _PAUSE.match(kind[:200]) else State.OK, "", ""
    for pattern, state in ((_PAUSE, State.PAUSED), (_CONTROL_FLOW, State.OK), (_STOP, State.STOPPED)):
        if pattern.match(kind[:200]) or pattern.match(message[:200]):
            return state, "", ""
    return State.ERROR, kind, message


def was_cut_short(kind: str, message: str) -> bool:
    return bool(_CUT_SHORT.search(kind) or _CUT_SHORT.search(message[:200]))
