"""Gathers what a model answered, from the response's bytes."""

from collections.abc import Callable

from outrider._internal import attributes, content
from outrider._internal.calls.framing import EventReader
from outrider._internal.calls.messages import Json, parts_of, pick
from outrider._internal.calls.usage import read_usage
from outrider._internal.state import captured, sdk

# Where each provider puts things, in a whole answer or in one event of a stream.
_FACTS = {
    attributes.RESPONSE_ID: ("response.id", "message.id", "responseId", "id"),
    attributes.RESPONSE_MODEL: ("response.model", "message.model", "modelVersion", "model"),
    "openai.response.service_tier": ("response.service_tier", "service_tier"),
}
_USAGE = ("usage", "response.usage", "message.usage", "usageMetadata", "x_groq.usage", "metadata.usage")
_FINISH_REASON = (
    "choices.finish_reason",
    "candidates.finishReason",
    "delta.stop_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
)
_WHOLE_OUTPUT = ("choices.message", "output.message", "output", "content")
_NEW_PARTS = ("candidates.content", "choices.delta", "choices.text", "content_block", "start", "item", "message")
_TEXT_DELTA = ("delta.text",)
_REASONING_DELTA = ("delta.thinking", "delta.reasoningContent.text")
_ARGUMENTS_DELTA = ("delta.partial_json", "delta.toolUse.input")
_BEDROCK_COUNTS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
}
_MAX_PARTS = 200


class ModelResponse:
    def __init__(self, header: Callable[[str], str | None]) -> None:
        self._events = EventReader(header("content-type") or "")
        self._facts: attributes.Attributes = {}
        self._usage: Json = {
            key: int(value) for key, name in _BEDROCK_COUNTS.items() if (value := header(name) or "").isdecimal()
        }
        self._finish_reason: str | None = None
        self._is_complete = False
        self._parts: list[Json] = []
        self._characters = 0
        # Set by an error event in a stream that began well.
        self.error_type: str | None = None

    def feed(self, data: bytes) -> None:
        for event in self._events.feed(data):
            self._read(event)

    def finish(self, reached_end: bool) -> attributes.Attributes:
        """The usage is left out unless it is final: a stream's first events carry counts that are far too low."""
        for event in self._events.finish():
            self._read(event)
        described = dict(self._facts)
        if self._is_complete or (reached_end and not self.error_type):
            described |= read_usage(self._usage).as_attributes()
        if self._finish_reason:
            described["gen_ai.response.finish_reasons"] = (self._finish_reason,)
        if parts := [part for part in self._parts if part.get("content") != ""]:
            message = {"role": "assistant", "parts": parts, "finish_reason": self._finish_reason}
            described |= captured(attributes.OUTPUT_MESSAGES, [message])
        return described

    def _read(self, event: Json) -> None:
        for key, paths in _FACTS.items():
            if (key not in self._facts or "response" in event) and (value := pick(event, *paths)):
                self._facts[key] = str(value)
        if reason := pick(event, *_FINISH_REASON):
            self._finish_reason = str(reason)
        usage = event if "eval_count" in event else pick(event, *_USAGE)
        # Bedrock's own counts, for models that report none.
        usage = usage or (None if self._usage else event.get("amazon-bedrock-invocationMetrics"))
        if isinstance(usage, dict):
            self._usage |= {key: value for key, value in usage.items() if value is not None}
            self._is_complete |= bool(self._finish_reason) or "response" in event or not self._events.is_stream
        if error := pick(event, "error", "response.error"):
            self.error_type = str(pick(error, "type", "code") or "error")
        if sdk.settings.capture_content and self._characters < content.MAX_CHARACTERS:
            self._read_output(event)

    def _read_output(self, event: Json) -> None:
        if event.get("type") in ("message_start", "response.output_item.added"):
            return
        for part in parts_of(pick(event, *_NEW_PARTS, *_WHOLE_OUTPUT)):
            self._add(part)
        for kind, paths in (("text", _TEXT_DELTA), ("reasoning", _REASONING_DELTA)):
            if text := pick(event, *paths):
                self._add({"type": kind, "content": text})
        if arguments := pick(event, *_ARGUMENTS_DELTA):
            self._add({"type": "tool_call", "arguments": arguments})

    def _add(self, part: Json) -> None:
        """Appends a part, or joins it to the one that it continues."""
        key = "arguments" if part["type"] == "tool_call" else "content"
        addition = part.get(key) or ""
        self._characters += len(str(addition))
        last = self._parts[-1] if self._parts else {}
        if last.get("type") == part["type"] and not part.get("name") and isinstance(addition, str):
            last[key] = (last[key] if isinstance(last.get(key), str) else "") + addition
        elif len(self._parts) < _MAX_PARTS:
            self._parts.append(part)
