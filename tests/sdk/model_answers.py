"""What the model server says, in each provider's format. Every answer has the same true usage."""

import base64
import json
import struct
import uuid
import zlib
from dataclasses import dataclass
from typing import Any

TEXT = "The refund is on its way."
# The input includes the cache's share, and the output the reasoning.
INPUT_TOKENS, CACHE_READ_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS = 120, 30, 25, 5
# Only where the provider has cache writes.
CACHE_WRITE_TOKENS, CACHE_WRITE_1H_TOKENS = 20, 8

_PIECES = ("The refund ", "is on ", "its way.")
_UNCACHED_TOKENS = INPUT_TOKENS - CACHE_READ_TOKENS - CACHE_WRITE_TOKENS
_TOTAL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS

Json = dict[str, Any]


@dataclass
class Answer:
    content_type: str
    chunks: list[bytes]


def answer(path: str, request: Json, tools: list[str]) -> Answer:
    """Calls `tools` if there are any (in OpenAI's two formats), and else says `TEXT`."""
    model, is_stream = request.get("model", ""), bool(request.get("stream"))
    if path.endswith("/chat/completions"):
        return _chat(request, tools)
    if path.endswith("/responses"):
        whole, events = _responses(model, tools)
    elif path.endswith("/messages"):
        whole, events = _anthropic(model)
    elif path.endswith("/embeddings"):
        data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
        return _whole({"object": "list", "data": data, "model": model, "usage": {"prompt_tokens": INPUT_TOKENS}})
    elif "enerateContent" in path:
        whole, events = _gemini(path.rpartition("/")[2].partition(":")[0])
        is_stream = ":stream" in path
    elif "/model/" in path:
        return _bedrock(path.rpartition("/")[2])
    else:
        return _whole({"ok": True})
    return _events(events) if is_stream else _whole(whole)


def _whole(body: Json) -> Answer:
    return Answer("application/json", [json.dumps(body).encode()])


def _events(events: list[Json]) -> Answer:
    named = [(f"event: {event['type']}\n" if "type" in event else "", json.dumps(event)) for event in events]
    return Answer("text/event-stream", [f"{name}data: {data}\n\n".encode() for name, data in named])


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def _chat(request: Json, tools: list[str]) -> Answer:
    head = {"id": _new_id("chatcmpl"), "created": 1, "model": request.get("model"), "service_tier": "default"}
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": _TOTAL_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHE_READ_TOKENS},
        "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
    }
    calls = [
        {"index": index, "id": _new_id("call"), "type": "function", "function": {"name": name, "arguments": "{}"}}
        for index, name in enumerate(tools)
    ]
    finish = "tool_calls" if calls else "stop"
    if not request.get("stream"):
        message = {"role": "assistant", **({"tool_calls": calls} if calls else {"content": TEXT})}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return _whole({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
    deltas = [{"tool_calls": calls}] if calls else [{"content": piece} for piece in _PIECES]
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None} for delta in deltas]
    events = [{"choices": [choice]} for choice in (*choices, {"index": 0, "delta": {}, "finish_reason": finish})]
    if (request.get("stream_options") or {}).get("include_usage"):
        events.append({"choices": [], "usage": usage})
    stream = _events([{**head, "object": "chat.completion.chunk", **event} for event in events])
    stream.chunks.append(b"data: [DONE]\n\n")
    return stream


def _responses(model: str, tools: list[str]) -> tuple[Json, list[Json]]:
    text = {"type": "output_text", "text": TEXT, "annotations": []}
    items = [
        {"type": "function_call", "id": _new_id("fc"), "call_id": _new_id("call"), "name": name, "arguments": "{}"}
        for name in tools
    ] or [{"type": "message", "id": _new_id("msg"), "role": "assistant", "status": "completed", "content": [text]}]
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": _TOTAL_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHE_READ_TOKENS, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
    }
    head = {"id": _new_id("resp"), "object": "response", "created_at": 1, "model": model, "tools": []}
    whole = {**head, "status": "completed", "output": items, "usage": usage}
    where = {"item_id": items[0]["id"], "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": [], "usage": None}},
        *({"type": "response.output_text.delta", "delta": piece, **where} for piece in _PIECES if not tools),
        *({"type": "response.output_item.done", "output_index": at, "item": item} for at, item in enumerate(items)),
        {"type": "response.completed", "response": whole},
    ]
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _anthropic(model: str) -> tuple[Json, list[Json]]:
    usage = {
        "input_tokens": _UNCACHED_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "cache_read_input_tokens": CACHE_READ_TOKENS,
        "cache_creation_input_tokens": CACHE_WRITE_TOKENS,
        "cache_creation": {
            "ephemeral_1h_input_tokens": CACHE_WRITE_1H_TOKENS,
            "ephemeral_5m_input_tokens": CACHE_WRITE_TOKENS - CACHE_WRITE_1H_TOKENS,
        },
    }
    head = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model}
    deltas = [{"type": "text_delta", "text": piece} for piece in _PIECES]
    return {**head, "content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn", "usage": usage}, [
        {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _gemini(model: str) -> tuple[Json, list[Json]]:
    head = {"responseId": _new_id("gemini"), "modelVersion": model}
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "cachedContentTokenCount": CACHE_READ_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
        "thoughtsTokenCount": REASONING_TOKENS,
        "totalTokenCount": _TOTAL_TOKENS,
    }

    def event(text: str, is_last: bool) -> Json:
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}}
        if is_last:
            return {**head, "candidates": [{**candidate, "finishReason": "STOP"}], "usageMetadata": usage}
        return {**head, "candidates": [candidate], "usageMetadata": {"promptTokenCount": INPUT_TOKENS}}

    return event(TEXT, True), [event(piece, piece == _PIECES[-1]) for piece in _PIECES]


def _bedrock(action: str) -> Answer:
    totals = {
        "usage": {
            "inputTokens": _UNCACHED_TOKENS,
            "outputTokens": OUTPUT_TOKENS,
            "totalTokens": _TOTAL_TOKENS,
            "cacheReadInputTokens": CACHE_READ_TOKENS,
            "cacheWriteInputTokens": CACHE_WRITE_TOKENS,
        },
        "metrics": {"latencyMs": 1},
    }
    claude_whole, claude_events = _anthropic("claude-sonnet-4-5")
    if action == "invoke":
        return _whole(claude_whole)
    if action == "converse":
        message = {"role": "assistant", "content": [{"text": TEXT}]}
        return _whole({"output": {"message": message}, "stopReason": "end_turn", **totals})
    if action == "converse-stream":
        frames = [
            _aws_frame("messageStart", {"role": "assistant"}),
            *(_aws_frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}) for text in _PIECES),
            _aws_frame("messageStop", {"stopReason": "end_turn"}),
            _aws_frame("metadata", totals),
        ]
    else:
        wrapped = (base64.b64encode(json.dumps(event).encode()).decode() for event in claude_events)
        frames = [_aws_frame("chunk", {"bytes": text}) for text in wrapped]
    return Answer("application/vnd.amazon.eventstream", frames)


def _aws_frame(event_type: str, payload: Json) -> bytes:
    fields = {":message-type": "event", ":event-type": event_type, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))
