"""Each parser of our own gives the right answer or its own refusal, whatever it is given."""

import json
import random
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import msgspec
from google.protobuf.message import DecodeError
from hypothesis import example, given
from hypothesis import strategies as st

from outrider_core import redact
from outrider_core.content import ContentReader
from outrider_core.dialects.columns import KEY_SEPARATOR, Columns
from outrider_core.dialects.reader import Reader
from outrider_core.replay.messages import messages_of, prompt_of
from outrider_core.settings import CoreSettings
from outrider_core.wire import Span
from outrider_outcomes import judge
from outrider_outcomes.events import EventReader, Found
from outrider_outcomes.exchange import Exchange
from outrider_outcomes.judge_trace import JudgeCall
from outrider_outcomes.rubric import Examiner, Nonsense
from outrider_outcomes.settings import JudgeSettings, OutcomeSettings
from outrider_outcomes.text import storable
from outrider_receiver.otlp import census, validation
from outrider_receiver.otlp.from_json import to_protobuf
from outrider_receiver.otlp.refusals import Malformed
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.reading import read_records
from outrider_receiver.records import Kind, Record, Signal, encode_header
from outrider_receiver.segments import Segments
from tests.inputs.odd import documents, fewer, spoilt, texts
from tests.outcomes.rig import EVALUATION, evaluated, evaluation, log_event, logs, said, talk
from tests.support.rig import finish
from tests.support.spans import agent, chat, request, tool

CORE = CoreSettings()
MESSAGE_WORDS = (
    *("role", "user", "assistant", "tool", "content", "parts", "contents", "tool_calls", "type", "text", "messages"),
    *("choices", "message", "function", "name", "arguments", "finish_reason", "kwargs", "output", "input", "index"),
    *("toolResult", "image", "documents", "metadata"),
)
messages = documents(MESSAGE_WORDS) | spoilt([said("user", "Hi"), said("assistant", "Hello")], documents(MESSAGE_WORDS))
nested = st.integers(1, 1100).map(lambda depth: '[{"role": "user", "content": ' + "[" * depth + "]" * depth + "}]")
written = st.one_of(messages.map(json.dumps), messages.map(ascii), nested, texts.map(lambda text: ascii(text)[1:-1]))
damage = st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3)


def damaged(data, edits):
    for at, size, new in edits:
        at %= len(data) + 1
        data = data[:at] + new + data[at + size :]
    return data


def deeper(frames, work):
    """The web server has more on its stack when it writes an answer than when it has read the content."""
    return deeper(frames - 1, work) if frames else work()


@fewer(2)
@given(
    st.lists(st.binary(max_size=60), min_size=1, max_size=5), st.integers(0, 500), st.binary(min_size=1, max_size=40)
)
def test_a_damaged_journal_gives_exactly_the_records_that_were_not_hit(payloads, at, noise):
    with tempfile.TemporaryDirectory() as folder:
        files = Segments(Path(folder), 2**20)
        entries = files.append([Record(Kind.TRACES, "team", b"\xf1OR1" + one, 1, 0.0) for one in payloads])
        files.close()
        [path] = Path(folder).glob("*.log")
        before = path.read_bytes()
        at %= len(before)
        path.write_bytes(after := before[:at] + noise + before[at + len(noise) :])
        files = Segments(Path(folder), 2**20)
        files.append([Record(Kind.TRACES, "", b"next", 1, 0.0)])
        found = files.read(list(files.scan(0, files.end)))
        files.close()
    whole = [one for one in entries if before[one.position : one.end] == after[one.position : one.end]]
    assert list(filter(None, found)) == [*(before[one.end - one.size : one.end] for one in whole), b"next"]


def assert_readable(signal, encoded):
    """What intake takes, the pipeline reads without a fault."""
    try:
        checked = validation.check(signal, encoded)
    except DecodeError:
        return
    events = EventReader(OutcomeSettings(), CORE)
    if signal is Signal.LOGS:
        finish(events.read_logs(checked.request, "", 1, Found()))
    elif signal is Signal.TRACES:
        traces, (_, entry) = {}, encode_header(Record(Kind.TRACES, "", checked.request, checked.items, 0), 0)
        faults = []
        finish(read_records(Reader(CORE), [(entry, checked.request)], traces, faults.append))
        assert (sum(map(len, traces.values())), faults) == (checked.items, [])
        finish(events.read_spans(checked.request, "", 1, Found()))


def sound_request():
    """The same bytes on every run: damage can make the parser read ids and times as fields."""
    root, chance = agent(attrs={"session.id": "s", "tags": ["a", {"b": 1.5}]}), random.Random(0)
    root.trace_id, root.span_id = chance.randbytes(16), chance.randbytes(8)
    call, failed = chat(root, attrs=talk(), at=(1, 2)), tool(root, error="no", at=(3, 4))
    call.span_id, failed.span_id = chance.randbytes(8), chance.randbytes(8)
    return request(evaluated(call, evaluation()), failed, root)


SOUND = sound_request()


@given(damage)
def test_damaged_protobuf(edits):
    assert_readable(Signal.TRACES, damaged(SOUND, edits))


@given(st.lists(st.tuples(st.integers(0, len(SOUND) - 1), st.integers(0, 7)), min_size=1, max_size=2))
def test_flipped_bits(flips):
    flipped = bytearray(SOUND)
    for at, bit in flips:
        flipped[at] ^= 1 << bit
    assert_readable(Signal.TRACES, bytes(flipped))


@given(damage)
def test_counting_a_large_request_refuses_nothing_that_parses(edits):
    try:
        with patch.object(census, "LARGE_ITEM", 0):
            census.take_census(encoded := damaged(SOUND, edits), SERVICES[Signal.TRACES].request.DESCRIPTOR)
    except DecodeError:
        with suppress(DecodeError):
            validation.check(Signal.TRACES, encoded)
            raise AssertionError(encoded) from None


_values = [{"stringValue": "chat"}, {"intValue": "7"}, {"doubleValue": 0.5}, {"boolValue": True}, {"bytesValue": "YQ"}]
_pairs = [{"key": "gen_ai.operation.name", "value": one} for one in (*_values, {"arrayValue": {"values": _values}})]
_ids = {"traceId": "ab" * 16, "spanId": "cd" * 8}
_span = _ids | {"name": "chat", "kind": 3, "startTimeUnixNano": "1", "attributes": _pairs, "status": {"code": 2}}
_span |= {"links": [_ids], "events": [{"name": EVALUATION, "timeUnixNano": 1}], "flags": 1}
_record = _ids | {"eventName": "gen_ai.choice", "body": _values[0], "severityNumber": 9}
_metric = {"name": "m", "histogram": {"dataPoints": [{"count": "1", "bucketCounts": ["1"], "explicitBounds": [1.0]}]}}
JSON_WORDS = ("key", "value", "values", "stringValue", "intValue", "doubleValue", "kvlistValue", "arrayValue", "code")
JSON_REQUESTS = {
    Signal.TRACES: {"resourceSpans": [{"resource": {"attributes": _pairs[:1]}, "scopeSpans": [{"spans": [_span]}]}]},
    Signal.LOGS: {"resourceLogs": [{"scopeLogs": [{"scope": {"name": "n"}, "logRecords": [_record]}]}]},
    Signal.METRICS: {"resourceMetrics": [{"scopeMetrics": [{"metrics": [_metric]}]}]},
}


@given(st.one_of(*(st.tuples(st.just(one), spoilt(JSON_REQUESTS[one], documents(JSON_WORDS))) for one in Signal)))
def test_otlp_json(case):
    with suppress(Malformed):
        assert_readable(case[0], to_protobuf(case[0], json.dumps(case[1]).encode())[0])


@given(st.integers(1, 400))
@example(31)
@example(60)
def test_a_deeply_nested_json_value_costs_at_most_its_own_span(depth):
    deep = '{"arrayValue": {"values": [' * depth + "]}}" * depth
    spans = [_ids | {"attributes": [{"key": "deep", "value": "DEEP"}]}, _span]
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).replace('"DEEP"', deep)
    try:
        encoded, unreadable = to_protobuf(Signal.TRACES, body.encode())
    except Malformed as refusal:
        assert depth > 250 and "nested" in str(refusal)
    else:
        assert validation.check(Signal.TRACES, encoded).items + unreadable == 2


_attribute = st.fixed_dictionaries(
    {},
    optional={"key": st.binary(max_size=2), "value": st.sampled_from([{}, {"int_value": 0}, {"string_value": b"a"}])},
)
_fields = {"name": st.binary(max_size=3), "kind": st.integers(0, 2), "attributes": st.lists(_attribute, max_size=3)}


@given(st.lists(st.fixed_dictionaries({}, optional=_fields), min_size=1, max_size=4))
@example([{"attributes": [{"key": b"a"}, {"value": {"int_value": 0}}]}])
def test_columns_say_what_parsing_each_span_says(fields):
    spans = [Span(**one) for one in fields]
    columns = Columns([one.SerializeToString() for one in spans])
    assert columns.marked("name") == [one.name for one in spans]
    assert columns.plain("kind") == [one.kind for one in spans]
    values = iter(columns.values)
    for one, keys in zip(spans, columns.keys, strict=True):
        read = dict(zip([*keys.split(KEY_SEPARATOR)[1:-1], b""], values, strict=False))
        expected = {pair.key: pair.value.SerializeToString() for pair in one.attributes}
        assert {key: read[key] for key in read if key} == {key: expected[key] for key in expected if key}


@given(
    written,
    written,
    st.sampled_from([("gen_ai.input.messages", "gen_ai.output.messages"), ("input.value", "output.value")]),
)
@example("[{'role': 'user', 'content': '\\ud800'}]", "", ("gen_ai.input.messages", "output.value"))
def test_any_content_can_be_shown_and_kept(asked, answered, keys):
    content, traces, reader = dict(zip(keys, (asked, answered), strict=True)), {}, ContentReader(CORE)
    root = agent(attrs=content)
    finish(Reader(CORE).read(request(chat(root, attrs=content), tool(root, arguments=asked), root), "", traces))
    steps = traces[root.trace_id]
    for step in steps:
        shown = reader.read_all([step.span], step.kind)
        parts = [shown, prompt_of(shown), messages_of(shown.get("output"), "assistant")]
        deeper(100, lambda: msgspec.json.encode(parts))  # noqa: B023
    exchange = Exchange(reader, steps, lambda place: memoryview(steps[place].span), [])
    for text in filter(None, (exchange.request(), exchange.response())):
        assert b"\0" not in storable(text).encode()


EVENTS = ("gen_ai.user.message", "gen_ai.choice", "gen_ai.client.inference.operation.details", EVALUATION)
EVENT_KEYS = (
    *evaluation(score_label="", explanation=""),
    *talk(),
    "gen_ai.response.id",
    "outrider.feedback",
    "content",
)


@given(
    st.sampled_from(EVENTS),
    written | documents(EVENT_KEYS).map(json.dumps),
    st.dictionaries(st.sampled_from(EVENT_KEYS), written | st.floats()),
)
@example(EVALUATION, '{"gen_ai.evaluation.score.value": 1' + "0" * 400 + "}", {})
def test_log_and_evaluation_events_give_what_any_database_takes(name, body, attrs):
    found, reader, root = Found(), EventReader(OutcomeSettings(), CORE), agent()
    finish(reader.read_logs(logs(log_event(name, root, body or None, attrs)), "", 1, found))
    finish(reader.read_spans(request(evaluated(root, attrs)), "", 1, found))
    assert all(one.score is None or 0 <= one.score <= 1 for one in found.remarks)
    for row in (*found.remarks, *found.logged):
        assert all(b"\0" not in field.encode() for field in row if isinstance(field, str))


EXAMINER = Examiner(JudgeSettings(endpoint="http://127.0.0.1:1/v1", model="m"))
_usage = {"prompt_tokens": 9, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 1}}


@given(spoilt({"helpfulness": {"reason": "Fine.", "score": 4}}), st.data())
def test_the_judges_answer_is_a_grade_that_it_gave_or_nonsense(grades, data):
    completion = {"id": "c", "model": "m", "usage": _usage, "choices": [{"message": {"content": json.dumps(grades)}}]}
    answer = json.dumps(data.draw(st.just(completion) | spoilt(completion))).encode()
    call = JudgeCall(bytes(16), "m", "127.0.0.1")
    with suppress(Nonsense):
        score, reason = EXAMINER.grades(judge._read_completion(bytearray(answer), call))["helpfulness"]
        assert score in (0, 0.25, 0.5, 0.75, 1) and str(int(4 * score + 1)) in json.dumps(grades)
        assert b"\0" not in reason.encode()
    assert validation.check(Signal.TRACES, call.as_request("", "")).items == 2


@given(
    st.lists(
        st.sampled_from(["password", "token", '"', "\\", ":", "=", " ", "a1", "://", "@", "é", "cookie: "]), max_size=12
    )
)
def test_masking_keeps_text_text_and_misses_no_key_after_it(words):
    cleaned = redact.clean_text("".join([*words, " sk-", "k" * 30]).encode()).decode()
    assert "k" * 16 not in cleaned
