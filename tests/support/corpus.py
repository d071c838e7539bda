"""The captured traces, and what must be derived from each."""

import json
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pytest import approx

from outrider_receiver.otlp.from_json import to_protobuf
from outrider_receiver.records import Signal

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "corpus").glob("*/truth.json"))


def files(case):
    return sorted(case.glob("[0-9]*"))


def truth(case):
    return json.loads((case / "truth.json").read_text())


def requests(case):
    return [
        to_protobuf(Signal.TRACES, path.read_bytes())[0] if path.suffix == ".json" else path.read_bytes()
        for path in files(case)
    ]


def one_span_each(case):
    singles = []
    for encoded in requests(case):
        for resource in ExportTraceServiceRequest.FromString(encoded).resource_spans:
            for scope in resource.scope_spans:
                for span in scope.spans:
                    single = ExportTraceServiceRequest()
                    single.resource_spans.add(resource=resource.resource).scope_spans.add(
                        scope=scope.scope, spans=[span]
                    )
                    singles.append(single.SerializeToString())
    return singles


def assert_truth(case, metrics, trajectory, **scope):
    tools = metrics.by("agent_tool_calls_total", "tool_name", "status", **scope)
    tokens = metrics.by("agent_tokens_consumed_sum", "agent_id", "direction", **scope)
    derived = {
        "llm_calls": metrics.total("agent_llm_calls_total", **scope),
        "input_tokens": metrics.total("agent_tokens_consumed_sum", direction="input", **scope),
        "output_tokens": metrics.total("agent_tokens_consumed_sum", direction="output", **scope),
        "cache_read_tokens": metrics.total("agent_cache_tokens_total", direction="read", **scope),
        "cache_write_tokens": metrics.total("agent_cache_tokens_total", direction="write", **scope),
        "cost_usd": approx(metrics.total("agent_cost_usd_total", **scope), rel=1e-9),
        "tokens_by_agent": {agent: {side: tokens[agent, side] for side in ("input", "output")} for agent, _ in tokens},
        "tool_calls": {name: {status: tools.get((name, status), 0) for status in ("ok", "error")} for name, _ in tools},
        "invocations": metrics.by("agent_invocations_total", "agent_id", **scope),
        "run_failed": trajectory["status"] == "failed",
        "session_id": trajectory["session_id"],
        "user_id": trajectory["user_id"],
    }
    expected = truth(case)
    recoverable = [key for key in derived if key not in expected["not_in_spans"]]
    assert {key: derived[key] for key in recoverable} == {key: expected[key] for key in recoverable}, case.name
    stored = [key for key in recoverable if key in trajectory and key != "tool_calls"]
    assert [derived[key] for key in stored] == [trajectory[key] for key in stored], case.name
