"""A judge's call as spans. Their trace id shows whose they are, whoever adds to the trace and whenever it ends."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from outrider_core.step import Usage
from outrider_core.wire import Span, attribute, own_request
from outrider_outcomes.rubric import AGENT

MARK = bytes.fromhex("6a756467e0")
_INTERNAL, _CLIENT, _ERROR = 1, 3, 2


def judge_traces(judged: bytes) -> tuple[bytes, bytes]:
    """The lowest and the highest id that a judgement of this trajectory can have."""
    stem = MARK + blake2b(judged, digest_size=7).digest()
    return stem + bytes(4), stem + b"\xff" * 4


@dataclass
class JudgeCall:
    judged: bytes
    model: str
    server: str
    start_ns: int = field(default_factory=time.time_ns)
    span_id: bytes = field(default_factory=lambda: os.urandom(8))
    answered_by: str = ""
    response_id: str = ""
    usage: Usage | None = None

    def __post_init__(self) -> None:
        self.trace_id = judge_traces(self.judged)[0][:12] + os.urandom(4)

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id.hex()}-{self.span_id.hex()}-01"

    def as_request(self, environment: str, fault: str) -> bytes:
        """OTLP, with no content. `fault` is `timeout` or `nonsense`, if anything."""
        usage, root = self.usage or Usage(None, None), os.urandom(8)
        called = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": self.model,
            "gen_ai.response.model": self.answered_by or None,
            "gen_ai.response.id": self.response_id or None,
            "server.address": self.server,
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read or None,
        }
        invoked = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": AGENT}
        chat = self._span(f"chat {self.model}", called, fault * (fault == "timeout"))
        chat.span_id, chat.parent_span_id, chat.kind = self.span_id, root, _CLIENT
        agent = self._span(f"invoke_agent {AGENT}", invoked, fault)
        agent.span_id, agent.kind = root, _INTERNAL
        return own_request(AGENT, environment, b"outrider.judge", [chat.SerializeToString(), agent.SerializeToString()])

    def _span(self, name: str, values: Mapping[str, str | int | None], fault: str) -> Any:
        span = Span(trace_id=self.trace_id, name=name.encode(), start_time_unix_nano=self.start_ns)
        span.end_time_unix_nano = time.time_ns()
        span.attributes.extend(attribute(key, value) for key, value in values.items() if value is not None)
        if fault:
            span.status.code = _ERROR
            span.attributes.append(attribute("error.type", fault))
        return span
