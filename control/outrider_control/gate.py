"""Answers a proxy that asks whether a model call may pass: the way to stop agents that have no SDK."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from outrider_control.holds import Holds
from outrider_control.stops import Stops
from outrider_store.orders import Hold, Stop

_TRACEPARENT = re.compile(r"\s*[0-9a-f]{2}-([0-9a-f]{32})-", re.IGNORECASE)
_BAGGAGE_KEYS = {
    "agent": ("gen_ai.agent.name", "agent_id", "agent.name", "agent"),
    "user": ("user.id", "user_id", "enduser.id", "user"),
    "environment": ("deployment.environment.name", "deployment.environment"),
}


def refusal(headers: Mapping[str, str], environment: str, stops: Stops, holds: Holds) -> Stop | Hold | None:
    """`environment` is the proxy's own, for calls whose baggage names none."""
    trace = _TRACEPARENT.match(headers.get("traceparent", ""))
    if trace and (stop := stops.known.get(bytes.fromhex(trace[1]))):
        return stop
    members = (member.partition(";")[0].partition("=") for member in headers.get("baggage", "").split(","))
    baggage = {key.strip(): value.strip() for key, _, value in members}
    named = {what: next((baggage[key] for key in keys if key in baggage), "") for what, keys in _BAGGAGE_KEYS.items()}
    for hold in holds.in_force((unquote(named["environment"]) or environment, headers.get("x-scope-orgid", ""))):
        # Some propagators write a space as a plus.
        if hold.subject in (unquote(named[hold.kind]), unquote(named[hold.kind].replace("+", " "))):
            return hold
    return None
