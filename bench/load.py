"""Agent traffic with known totals. Ids, sessions and response ids never repeat, and each run spans two requests."""

import random
import re
import time
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass

from outrider_core.wire import Envelope, InstrumentationScope, Resource, Span, attribute

# Model calls in a run, to draw from. A run of n calls has n - 1 tool calls and an agent span.
MIXED = (3,) * 5 + (9,) * 4 + (20,)
SHORT = (4,)
_TEMPLATES = 48
_HISTORY = 4_000
# US dollars per million tokens in and out, from the providers' price lists.
_MODELS = {"gpt-4o-mini": (0.15, 0.6), "gpt-4o": (2.5, 10.0), "claude-haiku-4-5": (1.0, 5.0)}
_TOOLS = ("lookup_order", "search_manual", "issue_refund", "send_mail")
# Eight bytes that stand for what is unique to a run. The digits are the run's place in its request.
_BLANK = re.compile(rb"~#(\d{4})#~")


@dataclass
class Totals:
    spans: int = 0
    runs: int = 0
    calls: int = 0
    cost: float = 0.0


class _Half:
    """One request's share of some runs, with blanks to fill."""

    def __init__(self, spans: list[bytes]) -> None:
        request = Envelope()
        resource = Resource(attributes=[attribute("service.name", "shop"), attribute("service.version", "1.4.2")])
        scope = InstrumentationScope(name=b"bench").SerializeToString()
        request.resources.add(resource=resource.SerializeToString()).scopes.add(scope=scope, items=spans)
        self._parts = _BLANK.split(request.SerializeToString())
        self._runs = [int(number) for number in self._parts[1::2]]

    def fill(self, unique: list[bytes]) -> bytes:
        self._parts[1::2] = [unique[run] for run in self._runs]
        return b"".join(self._parts)


class Load:
    def __init__(self, prompts: bool, spans_per_request: int = 512, lengths: tuple[int, ...] = MIXED) -> None:
        self.totals = Totals()
        self._chance = random.Random(7)
        self._prompts = prompts
        self._lengths = lengths
        self._calls_per_request = max(spans_per_request // 2, 1)
        self._words = [
            "".join(self._chance.choices("etaoinshrdlucmfw", k=self._chance.randint(2, 9))) for _ in range(3000)
        ]
        self._templates = [self._template() for _ in range(_TEMPLATES)]

    def requests(self, spans: int) -> Iterator[bytes]:
        carried = b""
        for number in range(spans // (2 * self._calls_per_request)):
            first, second, runs, cost = self._templates[number % _TEMPLATES]
            unique = [b64encode(random.randbytes(6)) for _ in range(runs)]
            self.totals.spans += 2 * self._calls_per_request
            self.totals.runs += runs
            self.totals.calls += self._calls_per_request
            self.totals.cost += cost
            yield carried + first.fill(unique)
            carried = second.fill(unique)
        yield carried

    def _template(self) -> tuple[_Half, _Half, int, float]:
        runs: list[tuple[list[bytes], float]] = []
        left = self._calls_per_request
        while left:
            calls = min(self._chance.choice(self._lengths), left)
            runs.append(self._run(f"~#{len(runs):04d}#~", calls))
            left -= calls
        first = [span for spans, _ in runs for span in spans[: len(spans) // 2]]
        second = [span for spans, _ in runs for span in spans[len(spans) // 2 :]]
        return _Half(first), _Half(second), len(runs), sum(cost for _, cost in runs)

    def _run(self, blank: str, calls: int) -> tuple[list[bytes], float]:
        chance, cost, start = self._chance, 0.0, time.time_ns()
        agent, model = f"agent-{chance.randrange(10)}", chance.choice(list(_MODELS))
        trace_id, root = blank.encode() + chance.randbytes(8), chance.randbytes(8)
        common = {"gen_ai.conversation.id": f"session-{blank}", "user.id": f"user-{chance.randrange(5000)}"}
        history, spans = self._text(330), []

        def add(name: str, step: int, steps: int, values: dict[str, str | int], content: dict[str, str]) -> None:
            span = Span(
                trace_id=trace_id,
                span_id=root if steps > 1 else chance.randbytes(8),
                parent_span_id=b"" if steps > 1 else root,
                name=name.encode(),
                kind=1,
                start_time_unix_nano=start + step * 10**9,
                end_time_unix_nano=start + (step + steps) * 10**9 - chance.randrange(10**8),
                attributes=[
                    attribute(*pair) for pair in (values | common | (content if self._prompts else {})).items()
                ],
            )
            if name.startswith("execute_tool") and chance.random() < 0.03:
                span.status.code, span.status.message = 2, b"upstream refused"
            spans.append(span.SerializeToString())

        for turn in range(calls):
            tokens_in, tokens_out = chance.randrange(300, 9000), chance.randrange(10, 900)
            cost += (tokens_in * _MODELS[model][0] + tokens_out * _MODELS[model][1]) / 1e6
            answer = self._text(60)
            call: dict[str, str | int] = {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "anthropic" if model.startswith("claude") else "openai",
                "gen_ai.request.model": model,
                "gen_ai.response.model": model,
                "gen_ai.response.id": f"resp_{blank}{turn}",
                "gen_ai.usage.input_tokens": tokens_in,
                "gen_ai.usage.output_tokens": tokens_out,
            }
            add(f"chat {model}", 2 * turn, 1, call, _messages(history, answer))
            if turn < calls - 1:
                tool, result = chance.choice(_TOOLS), self._text(70)
                used: dict[str, str | int] = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": tool,
                    "gen_ai.tool.type": "function",
                    "gen_ai.tool.call.id": f"call_{blank}{turn}",
                }
                content = {"gen_ai.tool.call.arguments": self._text(8), "gen_ai.tool.call.result": result}
                add(f"execute_tool {tool}", 2 * turn + 1, 1, used, content)
                history = f"{history} {answer} {result}"[-_HISTORY:]
        invoked: dict[str, str | int] = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
        add(f"invoke_agent {agent}", 0, 2 * calls, invoked, _messages(history[:1500], answer))
        return spans, cost

    def _text(self, words: int) -> str:
        return " ".join(self._chance.choices(self._words, k=words))


def _messages(asked: str, answered: str) -> dict[str, str]:
    message = '[{{"role": "{}", "parts": [{{"type": "text", "content": "{}"}}]}}]'
    return {
        "gen_ai.input.messages": message.format("user", asked),
        "gen_ai.output.messages": message.format("assistant", answered),
    }
