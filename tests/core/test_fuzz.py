"""Whatever intake acknowledges must get through reading, assembly, the counters and the store."""

import os
import random
from contextlib import suppress

import pytest
from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from outrider_core.assembly.summary_span import summary_requests
from outrider_core.dialects import keys
from outrider_core.wire import Envelope
from outrider_receiver.otlp import validation
from outrider_receiver.records import Signal
from tests.support import corpus
from tests.support.spans import CHAT_USD, agent, attributes, chat, request, run, span, spans_in, tool, value

# For a longer search: FUZZ_SEEDS=500 pytest tests/core/test_fuzz.py
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", "6"))))

KEYS = sorted({"", "metadata", *keys.MARKERS, *(key for names in keys.KEYS.values() for key in names)})
VALUES = [
    *(0, -1, 7, 10**12, 2**63 - 1, -(2**63), 0.5, float("nan"), float("inf"), True, b"\xff\0", [], [1, "a"], {"a": {}}),
    *("", " ", "true", "1e999", "9" * 5000, "\0", "\U0001f600" * 300, "3,1", "0,0", "GraphInterrupt", "[" * 3000),
    *('{"session_id": "\\ud800"}', '{"thread_id": ' + "9" * 5000 + "}", '{"user_id": [1e999]}', "gpt-4o", "a/b:c@"),
    *sorted({word for kinds in keys.MARKERS.values() for word in kinds}),
]
TIMES = [0, 1, 2**63 - 1, 2**63, 2**64 - 1]


def mutated(encoded, chance):
    envelope = Envelope.FromString(encoded)
    for scope in (scope for resource in envelope.resources for scope in resource.scopes):
        spans = [Span.FromString(item) for item in scope.items]
        for one in chance.choices(spans, k=len(spans)):
            mutate(one, chance.choice(spans), chance)
        scope.items[:] = [one.SerializeToString() for one in spans]
    return envelope.SerializeToString()


def mutate(one, other, chance):
    match chance.randrange(7):
        case 0:
            one.span_id = other.span_id
        case 1:
            one.parent_span_id = chance.choice([b"", one.span_id, other.span_id])
        case 2:
            setattr(one, chance.choice(["start_time_unix_nano", "end_time_unix_nano"]), chance.choice(TIMES))
        case 3 if one.attributes:
            chance.choice(one.attributes).value.CopyFrom(value(chance.choice(VALUES)))
        case 4 if one.attributes:
            chance.choice(one.attributes).ClearField(chance.choice(["key", "value"]))
        case _:
            one.attributes.extend(attributes({chance.choice(KEYS): chance.choice(VALUES) for _ in range(4)}))


def tangle(chance):
    """Few ids, times and sizes, so that spans collide, nest in circles and pass for twins."""
    makers = [lambda **more: agent(chance.choice("ab"), **more), lambda **more: span("plain", **more), chat, chat]
    makers.append(lambda **more: tool(None, arguments="same", **more))
    marks = {
        "session.id": chance.choice([None, "s", "t"]),
        "gen_ai.response.id": chance.choice([None, None, "r", "q"]),
        "gen_ai.tool.call.id": chance.choice([None, None, "r", "c"]),
    }
    start = chance.randrange(3)
    one = chance.choice(makers)(
        attrs=marks,
        at=(start, start + chance.choice([0, 1, 1.01, 9])),
        exception=chance.choice([*[None] * 9, "GraphInterrupt", "outrider.Stopped", "ValueError"]),
    )
    ids = [bytes([number]) * 8 for number in range(1, 12)]
    one.trace_id, one.span_id = bytes([chance.randint(1, 5)]) * 16, chance.choice(ids)
    one.parent_span_id = chance.choice([*ids, *[b""] * 4])
    if chance.random() < 0.2:
        one.end_time_unix_nano = 0
    return one


def play(rig, requests, chance):
    """Sends them with pauses and restarts. Afterwards nothing is open, and a healthy run counts exactly."""
    for encoded in requests:
        with suppress(DecodeError):
            encoded = validation.check(Signal.TRACES, encoded).request
            rig.send(encoded, live=chance.random() < 0.3)
        rig.now += chance.choice([0, 0, 0, 0.6, 3, 6, 70, 700])
        if chance.random() < 0.5:
            rig.save()
            if chance.random() < 0.1:
                rig.restart()
    rig.save()
    for pause in (10, 60, 700, 86_400, 10):
        rig.now += pause
        rig.save()
    assert (rig.assembler.runs, rig.assembler.sealed, sum(rig.assembler.active.values())) == ({}, {}, 0)
    assert {one["status"] for one in rig.listed()}.isdisjoint({"running", "waiting"})
    summaries = [one for encoded, _ in summary_requests(rig.endings).values() for one in spans_in(encoded)]
    assert len(summaries) == len({one.trace_id for one in summaries}) == rig.metrics.total("agent_trajectories_total")
    metrics = rig.send(request(*run()), tenant="healthy").wait(6).metrics
    assert metrics.total("agent_cost_usd_total", tenant="healthy") == CHAT_USD


@seeds
def test_real_traces_with_odd_values(rig, seed):
    chance = random.Random(seed)
    requests = [encoded for case in chance.sample(corpus.CASES, 8) for encoded in corpus.requests(case)]
    play(rig, [mutated(encoded, chance) for encoded in requests * 2], chance)


@seeds
def test_tangled_traces(rig, seed):
    chance = random.Random(seed)
    batches = ([tangle(chance) for _ in range(chance.randint(1, 3))] for _ in range(60))
    play(rig, [request(*spans, scope=chance.choice("xy")) for spans in batches], chance)
