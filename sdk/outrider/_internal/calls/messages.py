"""Reads the providers' message formats into OpenTelemetry's: a list of {"role", "parts"}."""

from collections.abc import Iterator
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_CONVERSATION_KEYS = ("messages", "contents", "input", "prompt", "inputText")
_TEXT_KEYS = ("text", "refusal")
# Wrappers of a tool call or its result, in Chat Completions, Gemini and Bedrock.
_CALL_KEYS = ("function", "functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_ID_KEYS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId", "id")


def pick(source: object, *paths: str) -> Any:
    """The first value that is present, by dotted paths. A list stands for its first item."""
    for path in paths:
        value = source
        for key in path.split("."):
            value = value[0] if isinstance(value, list) and value else value
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def input_messages(request: Json) -> list[Json]:
    system, conversation = pick(request, *_SYSTEM_KEYS), pick(request, *_CONVERSATION_KEYS)
    messages = [{"role": "system", "parts": list(parts_of(system))}] if system else []
    for item in conversation if isinstance(conversation, list) else [conversation]:
        if parts := list(parts_of(item)):
            messages.append({"role": _role(item, parts), "parts": parts})
    return messages


def parts_of(content: object) -> Iterator[Json]:
    """The parts of a message, a content block, or a list of either. Images and audio leave only their type."""
    if isinstance(content, str) and content:
        yield {"type": "text", "content": content}
    elif isinstance(content, list):
        for item in content:
            yield from parts_of(item)
    elif isinstance(content, dict):
        yield from _parts_of_block(content)


def _parts_of_block(block: Json) -> Iterator[Json]:
    kind = block.get("type")
    result = block if kind in ("tool_result", "function_call_output") or block.get("role") == "tool" else None
    call = block if kind in ("tool_use", "function_call") else None
    if result := result or pick(block, *_RESULT_KEYS):
        response = pick(result, "content", "output", "response")
        yield {"type": "tool_call_response", "id": pick(result, *_ID_KEYS), "response": response}
    elif call := call or pick(block, *_CALL_KEYS):
        identifier = pick(block, *_ID_KEYS) or pick(call, *_ID_KEYS)
        arguments = pick(call, "arguments", "input", "args")
        yield {"type": "tool_call", "id": identifier, "name": pick(call, "name"), "arguments": arguments}
    elif isinstance(text := pick(block, *_TEXT_KEYS), str):
        yield {"type": "reasoning" if block.get("thought") else "text", "content": text}
    elif isinstance(thinking := pick(block, "thinking", "reasoningContent.reasoningText.text"), str):
        yield {"type": "reasoning", "content": thinking}
    elif any(key in block for key in ("content", "parts", "tool_calls", "role")):
        for key in ("content", "parts", "tool_calls"):
            yield from parts_of(block.get(key))
    elif block:
        yield {"type": kind or next(iter(block))}


def _role(item: object, parts: list[Json]) -> str:
    role = pick(item, "role") or {"tool_call": "assistant", "tool_call_response": "tool"}.get(parts[0]["type"], "user")
    return "assistant" if role == "model" else str(role)
