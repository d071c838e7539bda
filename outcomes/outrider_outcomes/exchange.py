"""Finds what the user asked and what the run answered, reading as few spans as it can.

The outermost agent knows best, if its span says so in a form that is understood. Otherwise the first model call holds
the request and the last the response. None is "not recorded", and an empty response is one that was seen to be empty.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from outrider_core.content import ContentReader
from outrider_core.replay.messages import Message, is_conversation, messages_of
from outrider_core.step import MODEL, NODE, OK, WRAPPER, Step
from outrider_store.outcome_arrivals import Logged

# Twins, embeddings and wrappers may stand before the span that has the text.
_MOST_TRIED = 4
_REQUEST_KEYS = ("task", "prompt", "input", "inputs", "query", "question", "message", "user_input", "user_msg")
_RESPONSE_KEYS = ("output", "outputs", "answer", "response", "result", "final_output", "raw")
# What CrewAI and smolagents put around a task.
_TEMPLATES = re.compile(r"\s*Current Task: (.*?)\n\nThis is the expected criteria|New task:\n(.*)", re.DOTALL)
_PYTHON_OBJECT = re.compile(r"[\[(]?[A-Z]\w*\(\w+=|<[\w.]+ object at 0x|\{'\w+': ")
_ASKS_FOR_TOOLS = ("tool_calls", "tool_call", "tool-calls", "tool_use")


def user_text(messages: Sequence[Message]) -> str | None:
    """The user's last turn: what comes before it is the session's history."""
    turn: list[str] = []
    for message in reversed(messages):
        if message.role == "user":
            if said := "\n".join([part.text for part in message.parts if part.kind == "text" and part.text]):
                turn.append(said)
        elif turn:
            break
    if not turn:
        return None
    text = "\n\n".join(reversed(turn))
    return template[1] or template[2] if (template := _TEMPLATES.match(text)) else text


def answer_text(output: Any) -> str | None:
    """None if the model went on to call a tool."""
    last = output[-1] if isinstance(output, list) and output else output
    if isinstance(last, dict) and last.get("finish_reason") in _ASKS_FOR_TOOLS:
        return None
    said: list[str] = []
    is_final = False
    for message in messages_of(output, "assistant"):
        for part in message.parts:
            if message.role != "assistant" or part.kind in ("tool_call", "tool_result"):
                said, is_final = [], False
            elif part.kind == "text":
                said.append(part.text)
                is_final = True
    return "\n".join(filter(None, said)) if is_final else None


def _understood(value: Any, keys: tuple[str, ...], read_messages: Callable[[Any], str | None]) -> str | None:
    """A frame's input or output, if it is plain text or a conversation."""
    if isinstance(value, str):
        if value.startswith('"'):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(value, type=str)
        return None if _PYTHON_OBJECT.match(value) or value in ("null", "None") else value
    if isinstance(value, dict) and "role" not in value:
        named = [value[key] for key in ("messages", *keys) if value.get(key)]
        return _understood(named[0], keys, read_messages) if named else None
    return read_messages(value) if is_conversation(value) else None


def _asked(value: Any) -> str | None:
    return user_text(messages_of(value, "user"))


def _last_said(conversation: Any) -> str | None:
    return answer_text(conversation[-1:] if isinstance(conversation, list) else conversation)


class Exchange:
    def __init__(
        self,
        reader: ContentReader,
        steps: list[Step],
        span_at: Callable[[int], memoryview | None],
        logged: Sequence[Logged],
    ) -> None:
        self._reader = reader
        self._steps = steps
        self._span_at = span_at
        self._logged = logged
        self._calls = [place for place, step in enumerate(steps) if step.kind is MODEL]
        self._frames = [place for place, step in enumerate(steps) if step.kind >= WRAPPER]
        if len(self._frames) != 1 or steps[self._frames[0]].parent:
            # A graph's outermost node stands for its agent.
            inner = {step.id for step in steps if step.kind >= NODE}
            self._frames += [at for at, step in enumerate(steps) if step.kind is NODE and step.parent not in inner]

    def _read(self, place: int, side: str) -> Any:
        span = self._span_at(place)
        return self._reader.read(span, self._steps[place].kind, side).get(side) if span else None

    def request(self) -> str | None:
        steps = self._steps
        calls = sorted([(steps[place].start, place) for place in self._calls])[:_MOST_TRIED]
        frames = sorted([(steps[place].start, -steps[place].end, place) for place in self._frames])[:_MOST_TRIED]
        # One that begins later was given its task by a model, not by the user.
        given = []
        for start, _, place in frames:
            if (not calls or start <= calls[0][0]) and (value := self._read(place, "input")) is not None:
                if text := _understood(value, _REQUEST_KEYS, _asked):
                    return text
                given.append(value)
        for _, place in calls:
            if text := _asked(self._read(place, "input")):
                return text
        if asked := [one for one in self._logged if not one.is_answer]:
            return min(asked, key=lambda one: one.time_ns).text
        nodes = sorted((step.start, place) for place, step in enumerate(steps) if step.kind is NODE)
        for _, place in nodes[:_MOST_TRIED]:
            if is_conversation(state := self._read(place, "input")) and (text := _asked(state)):
                return text
        return _as_json(given[0]) if given else None

    def response(self) -> str | None:
        steps = self._steps
        calls = sorted([(steps[place].end, place) for place in self._calls], reverse=True)[:_MOST_TRIED]
        frames = sorted([(-steps[place].end, steps[place].start, place) for place in self._frames])[:_MOST_TRIED]
        returned = []
        for _, _, place in frames:
            step = steps[place]
            outlasts = not calls or step.end >= calls[0][0]
            if outlasts and step.state is OK and (value := self._read(place, "output")) is not None:
                if text := _understood(value, _RESPONSE_KEYS, _last_said):
                    return text
                returned.append(value)
        if calls and steps[calls[0][1]].state is not OK:
            return None
        text = self._last_answer([place for _, place in calls])
        # A structured result is often made of a tool call's arguments.
        return _as_json(returned[0]) if text is None and returned else text

    def _last_answer(self, calls: list[int]) -> str | None:
        for place in calls:
            if (output := self._read(place, "output")) is not None:
                return answer_text(output)
        answers = [one for one in self._logged if one.is_answer]
        return max(answers, key=lambda one: one.time_ns).text or None if answers else None


def _as_json(value: Any) -> str | None:
    """The last resort: structured input or output as it was recorded. A conversation has been tried already."""
    is_data = isinstance(value, dict) and value and not ({"role", "messages"} & value.keys())
    return msgspec.json.encode(value).decode() if is_data else None
