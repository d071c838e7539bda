"""Reading requests and responses, without a network."""

import gzip
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outrider._internal import content
from outrider._internal.calls.messages import input_messages
from outrider._internal.calls.request import HttpRequest, recognise
from outrider._internal.calls.response import ModelResponse
from outrider._internal.calls.usage import Usage, read_usage
from outrider._internal.runs import REMEMBERED_STOPS, Runs, Stop
from tests.sdk.model_answers import INPUT_TOKENS, OUTPUT_TOKENS, TEXT, answer

STREAMED = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
PATHS = [
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1beta/models/m:streamGenerateContent",
    "/model/m/converse-stream",
    "/model/m/invoke-with-response-stream",
]


def read(content_type, chunks, reached_end=True):
    response = ModelResponse({"content-type": content_type}.get)
    for chunk in chunks:
        response.feed(chunk)
    return response.finish(reached_end)


def sse(*events):
    return [f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events]


@pytest.mark.parametrize(
    ("url", "body", "expected"),
    [
        ("x.openai.azure.com/openai/deployments/d/chat/completions?api-version=1", {}, ("azure.ai.openai", None)),
        ("api.anthropic.com/v1/messages?beta=true", {"model": "claude"}, ("anthropic", "claude")),
        ("us-aiplatform.googleapis.com/v1/publishers/google/models/g:generateContent", {}, ("gcp.vertex_ai", "g")),
        (
            "bedrock.example/model/arn%3Aaws%3Abedrock%3Aprofile%2Fp/converse",
            {},
            ("aws.bedrock", "arn:aws:bedrock:profile/p"),
        ),
        ("api.anthropic.com/v1/messages/count_tokens", {"model": "claude"}, None),
        ("chat.example/v1/messages", {"text": "hello"}, None),
        ("shop.example/survey/1/responses", {"answer": 3}, None),
        ("shop.example/survey/1/responses", b"\xff not JSON", None),
        ("collector/v1/traces", b"", None),
    ],
)
def test_model_requests_are_told_from_look_alikes(url, body, expected):
    host, _, path = url.partition("/")

    found = recognise(HttpRequest("POST", host, f"/{path}", {}.get, lambda: body))

    assert (found and (found.provider, found.model)) == expected
    assert recognise(HttpRequest("GET", host, f"/{path}", {}.get, lambda: body)) is None


@pytest.mark.parametrize("path", PATHS)
@settings(deadline=None, max_examples=25, database=None)
@given(size=st.integers(1, 400), packed=st.booleans())
def test_a_stream_reads_the_same_however_it_is_split(path, size, packed):
    reply = answer(path, STREAMED, [])
    body = gzip.compress(b"".join(reply.chunks)) if packed else b"".join(reply.chunks)

    # Clients close a stream after its last event, without reading to the end.
    found = read(reply.content_type, [body[at : at + size] for at in range(0, len(body), size)], reached_end=False)

    assert (found["gen_ai.usage.input_tokens"], found["gen_ai.usage.output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert json.loads(found["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": TEXT}]


@pytest.mark.parametrize("path", PATHS)
def test_half_a_stream_has_no_usage(path):
    reply = answer(path, STREAMED, [])

    assert not [key for key in read(reply.content_type, reply.chunks[:2], reached_end=False) if ".usage." in key]


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (
            {
                "promptTokenCount": 341,
                "candidatesTokenCount": 3362,
                "thoughtsTokenCount": 3347,
                "totalTokenCount": 3703,
            },
            Usage(341, 3362, reasoning=3347),
        ),
        (
            {"promptTokenCount": 15, "candidatesTokenCount": 359, "thoughtsTokenCount": 661, "totalTokenCount": 1035},
            Usage(15, 1020, reasoning=661),
        ),
        ({"input_tokens": 177, "output_tokens": 233, "cache_read_input_tokens": 9534}, Usage(9711, 233, 9534)),
        ({"prompt_tokens": 100, "completion_tokens": 0, "cache_read_input_tokens": 60}, Usage(100, 0, 60)),
        (
            {"inputTokens": 1, "cacheWriteInputTokens": 9, "cacheDetails": [{"ttl": "1h", "inputTokens": 4}]},
            Usage(10, cache_write=9, cache_write_1h=4),
        ),
        ({"prompt_tokens": -1, "completion_tokens": "many"}, Usage()),
    ],
)
def test_usage_has_one_meaning(reported, expected):
    assert read_usage(reported) == expected


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_a_huge_answer_is_read_in_bounded_memory(content_type):
    body = b'{"id":"r-1","model":"m","data":"' + b"x" * 60_000_000 + b'","usage":{"prompt_tokens":7}}\n'
    packed = gzip.compress(body if "json" in content_type else b"data: " + body, 1)

    tracemalloc.start()
    found = read(content_type, [packed])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert found == {"gen_ai.response.id": "r-1", "gen_ai.response.model": "m", "gen_ai.usage.input_tokens": 7}
    assert peak < 8 * 2**20


def test_a_streamed_tool_call_is_put_together():
    first = {"id": "c-1", "function": {"name": "lookup", "arguments": ""}}
    calls = [first, {"function": {"arguments": '{"order"'}}, {"function": {"arguments": ":7}"}}]
    openai = sse(*({"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls))
    anthropic = sse(
        {"content_block": {"type": "tool_use", "id": "c-1", "name": "lookup", "input": {}}},
        {"delta": {"partial_json": '{"order"'}},
        {"delta": {"partial_json": ":7}"}},
    )

    for chunks in (openai, anthropic):
        [message] = json.loads(read("text/event-stream", chunks)["gen_ai.output.messages"])
        assert message["parts"] == [{"type": "tool_call", "id": "c-1", "name": "lookup", "arguments": '{"order":7}'}]


def test_a_conversation_keeps_its_roles_and_tools_and_drops_its_images():
    image = {"type": "image", "source": {"data": "AAAA"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "This one"}, image]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "lookup", "input": {"order": 7}}]},
        {"role": "tool", "tool_call_id": "c", "content": "late"},
    ]

    assert input_messages({"system": "Be brief.", "messages": messages}) == [
        {"role": "system", "parts": [{"type": "text", "content": "Be brief."}]},
        {"role": "user", "parts": [{"type": "text", "content": "This one"}, {"type": "image"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "lookup", "arguments": {"order": 7}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "late"}]},
    ]


def test_a_long_conversation_is_shortened_to_valid_json_that_keeps_both_ends():
    text = content.as_json([{"turn": turn, "content": "x" * 3000} for turn in range(1000)])

    kept = json.loads(text)
    assert len(text) <= content.MAX_CHARACTERS
    assert (kept[0]["turn"], kept[-1]["turn"]) == (0, 999)


def test_only_so_many_stops_are_remembered_but_an_active_runs_always_is():
    runs = Runs()
    runs.stop(Stop(1, "", ""))
    runs._watchers[1] = set()

    for trace_id in range(2, REMEMBERED_STOPS + 2):
        runs.stop(Stop(trace_id, "", ""))

    assert [bool(runs.stop_of(trace_id)) for trace_id in (1, 2, 3)] == [True, False, True]
