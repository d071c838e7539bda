"""What a page shows inside a step. A model call's prompt is given as a change to that agent's previous one."""

from outrider_core.content import ContentReader
from outrider_core.replay.delta import prompt_delta
from outrider_core.replay.messages import Message, messages_of, prompt_of
from outrider_core.replay.undo import Put
from outrider_core.step import MODEL, Step
from outrider_core.view import Json


class Contents:
    def __init__(self, reader: ContentReader, put: Put) -> None:
        self._reader = reader
        self._put = put
        self._last_call: dict[str, bytes] = {}  # by agent
        self._read_from: dict[bytes, int] = {}
        self._prompts: dict[bytes, tuple[Message, ...]] = {}
        self._messages: dict[Message, Message] = {}

    def news(self, step: Step, agent: str, spans: list[bytes]) -> Json | None:
        """Takes the shown steps in order of start. None if there is nothing, or the same as the last time."""
        previous = self._last_call.get(agent, b"") if step.kind is MODEL else b""
        source, content = hash((step.kind, previous, self._prompts.get(previous), *spans)), None
        if any(spans) and self._read_from.get(step.id) != source:
            self._read_from[step.id] = source
            content = self._reader.read_all(spans, step.kind)
            content.pop("graph", None)
            if step.kind is MODEL:
                content = self._conversation(step, previous, content)
        if step.kind is MODEL and self._prompts.get(step.id):
            self._put(self._last_call, agent, step.id)
        return content

    def _conversation(self, call: Step, previous: bytes, content: Json) -> Json:
        # One copy of each message, however many prompts repeat it.
        prompt = self._prompts[call.id] = tuple(self._messages.setdefault(one, one) for one in prompt_of(content))
        return {
            "previous_id": previous.hex() or None,
            "prompt": prompt_delta(self._prompts.get(previous, ()), prompt) if prompt else [],
            "answer": messages_of(content.get("output"), "assistant"),
        }
