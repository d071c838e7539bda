"""Agent runs made to order, span by span."""

import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from outrider_core.wire import Envelope, Resource, Span, attribute

TOKENS_IN, TOKENS_OUT = 1_000, 100
# By OpenAI's price list for gpt-4o.
CALL_USD = (TOKENS_IN * 2.5 + TOKENS_OUT * 10) / 1e6
_STEP_NS = 100_000
Values = dict[str, str | int]


@dataclass
class Run:
    agent: str = "support"
    user: str = ""
    session: str = ""
    start_ns: int = field(default_factory=time.time_ns)
    id: bytes = field(default_factory=lambda: random.randbytes(16))
    steps: int = 0
    calls: int = 0

    def step(self, with_start: bool = False) -> list[bytes]:
        """A model call and a tool call in turn. With its start, as an SDK reports that, it comes second."""
        values: Values
        if self.steps % 2:
            name, values = "execute_tool lookup", {"gen_ai.operation.name": "execute_tool"}
            values |= {"gen_ai.tool.name": "lookup", "gen_ai.tool.call.arguments": f'{{"page": {self.steps}}}'}
        else:
            name, values = "chat gpt-4o", {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
            values |= {"gen_ai.usage.input_tokens": TOKENS_IN, "gen_ai.usage.output_tokens": TOKENS_OUT}
            self.calls += 1
        self.steps += 1
        span, start = self._span(name, values), self.start_ns + self.steps * _STEP_NS
        span.span_id, span.parent_span_id, span.start_time_unix_nano = random.randbytes(8), self.id[:8], start
        begun = [span.SerializeToString()] if with_start else []
        span.end_time_unix_nano = start + _STEP_NS // 2
        return [*begun, span.SerializeToString()]

    def agent_span(self, ended: bool = True, failed: bool = False, asked: str = "", answered: str = "") -> bytes:
        values: Values = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": self.agent}
        for side, role, text in (("input", "user", asked), ("output", "assistant", answered)):
            parts = f'[{{"role": "{role}", "parts": [{{"type": "text", "content": "{text}"}}]}}]'
            values |= {f"gen_ai.{side}.messages": parts} if text else {}
        span = self._span(f"invoke_agent {self.agent}", values)
        span.span_id, span.start_time_unix_nano = self.id[:8], self.start_ns
        span.end_time_unix_nano = ended * (self.start_ns + (self.steps + 1) * _STEP_NS)
        span.status.code = 2 * failed
        encoded: bytes = span.SerializeToString()
        return encoded

    def whole(self, failed: bool = False, asked: str = "", answered: str = "") -> list[bytes]:
        """Two model calls, a tool call and the agent's span."""
        return [*self.step(), *self.step(), *self.step(), self.agent_span(True, failed, asked, answered)]

    def _span(self, name: str, values: Values) -> Span:
        values |= {"user.id": self.user, "gen_ai.conversation.id": self.session}
        attributes = [attribute(key, value) for key, value in values.items() if value]
        return Span(trace_id=self.id, name=name.encode(), kind=1, attributes=attributes)


def request(spans: Iterable[bytes], environment: str = "production") -> bytes:
    named = [attribute("service.name", "shop"), attribute("deployment.environment.name", environment)]
    envelope = Envelope()
    envelope.resources.add(resource=Resource(attributes=named).SerializeToString()).scopes.add(items=spans)
    encoded: bytes = envelope.SerializeToString()
    return encoded


def requests(groups: Iterable[list[bytes]], per_request: int = 128, environment: str = "production") -> Iterator[bytes]:
    groups = iter(groups)
    while some := list(islice(groups, per_request)):
        yield request((span for group in some for span in group), environment)
