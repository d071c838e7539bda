"""Spans per CPU-second and peak memory, beside the OpenTelemetry Collector (`otelcol` on the PATH).

CPU time runs until every span has been forwarded and counted and every trajectory has ended, so work that was put off
is included. Fails if a total is wrong or a span is missing.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import peers
from bench.gauging import expect
from bench.load import SHORT, Load, Totals
from bench.senders import Route, send
from bench.traffic import Captured, MostlyOrdinary, in_requests_of

_DIALECTS = {
    "OpenTelemetry GenAI": "openai-otel-refund",
    "OpenInference": "langgraph-openinference-refund",
    "OpenLLMetry": "langgraph-openllmetry-refund",
    "OpenLIT": "openlit_agents-refund",
    "Langfuse": "langgraph-langfuse-refund",
    "MLflow": "langgraph-mlflow-refund",
    "Pydantic AI": "pydanticai-openai-refund",
    "Google ADK": "adk-refund",
    "Strands": "strands-refund",
    "Vercel AI": "vercel6-refund",
    "LiteLLM": "litellm-refund",
    "two instrumentors at once": "double-langgraph-openinference-refund",
}


@dataclass(frozen=True)
class Case:
    name: str
    load: Callable[[], Load | Captured | MostlyOrdinary]
    spans: int
    route: Route = field(default_factory=Route)
    per_request: int | None = None  # None: as the load makes them, about 512
    settings: dict[str, Any] = field(default_factory=dict)
    syncs: tuple[bool, ...] = (False,)  # whether the Collector's queue syncs, for each of its runs


def cases() -> Iterator[Case]:
    small, prompts = Case("small spans", partial(Load, False), 600_000), Case("prompts", partial(Load, True), 300_000)
    both = (False, True)
    yield from (replace(case, syncs=both) for case in (small, prompts))
    yield replace(small, name="small spans, short runs", load=partial(Load, False, 512, SHORT))
    for case in (small, prompts):
        for route in (
            Route("gRPC", True),
            Route("HTTP protobuf"),
            Route("HTTP protobuf", True),
            Route("HTTP JSON"),
            Route("HTTP JSON", True),
        ):
            name = f"{case.name}, {route.protocol}{', gzip' * route.gzipped}"
            yield replace(case, name=name, route=route, spans=case.spans // (6 if "JSON" in name else 3))
    yield replace(small, name="small spans, 50 a request", per_request=50, spans=200_000, syncs=both)
    yield replace(small, name="small spans, 1 a request", per_request=1, spans=15_000, syncs=both)
    yield replace(
        small, name="small spans, 1 a request, HTTP", per_request=1, spans=15_000, route=Route("HTTP protobuf")
    )
    yield Case("95% ordinary spans", MostlyOrdinary, 400_000)
    yield replace(small, name="small spans, sampling on", spans=300_000, settings={"sampling": {"enabled": True}})
    yield from (Case(f"dialect: {name}", partial(Captured, case), 60_000) for name, case in _DIALECTS.items())


def measure_outrider(case: Case, bodies: list[bytes], totals: Totals) -> tuple[float, float]:
    destination = peers.Destination()
    forward = {"compression": "gzip" if case.route.gzipped else "none"}
    with (
        tempfile.TemporaryDirectory() as folder,
        peers.outrider(
            Path(folder), destination.address_for(case.route), {"forward": forward, **case.settings}
        ) as program,
    ):
        before = program.cpu_seconds()
        send(program.address_for(case.route), bodies, route=case.route)
        peers.wait_until(lambda: destination.spans >= totals.spans + totals.runs, "spans or summaries are missing", 900)
        peers.wait_until(
            lambda: program.total("agent_trajectories_total") >= totals.runs, "runs are missing", every=0.5
        )
        program.wait_until_idle()
        result = totals.spans / (program.cpu_seconds() - before), program.peak_megabytes()
        for name, expected in (
            ("agent_cost_usd_total", totals.cost),
            ("agent_llm_calls_total", totals.calls),
            ("agent_invocations_total", totals.runs),
            ("agent_trajectories_total", totals.runs),
            ("outrider_forwarded_items_total", totals.spans + totals.runs),
        ):
            expect(f"{case.name}: {name}", program.total(name), expected)
        return result


def measure_collector(case: Case, bodies: list[bytes], totals: Totals, durable: bool) -> tuple[float, float]:
    destination = peers.Destination()
    with (
        tempfile.TemporaryDirectory() as folder,
        peers.collector(
            Path(folder), destination.address_for(case.route), durable, case.route, bool(case.per_request)
        ) as program,
    ):
        before = program.cpu_seconds()
        send(program.address_for(case.route), bodies, route=case.route)
        peers.wait_until(lambda: destination.spans >= totals.spans, "the Collector lost spans")
        peers.wait_until(
            lambda: program.total("traces_span_metrics_calls_total") >= totals.spans, "no span metrics", every=2
        )
        return totals.spans / (program.cpu_seconds() - before), program.peak_megabytes()


def measure_parsing(requests: list[bytes], totals: Totals) -> float:
    before = time.process_time()
    for request in requests:
        ExportTraceServiceRequest.FromString(request)
    return totals.spans / (time.process_time() - before)


def report(case: Case, scale: float, rounds: int, alone: bool) -> None:
    load = case.load()
    requests, totals = list(load.requests(int(case.spans * scale))), load.totals
    size = sum(map(len, requests)) / totals.spans
    if case.per_request:
        requests = list(in_requests_of(case.per_request, requests))
    parsing, bodies = measure_parsing(requests, totals), list(map(case.route.encode, requests))
    programs = [partial(measure_outrider, case, bodies, totals)]
    programs += [] if alone else [partial(measure_collector, case, bodies, totals, sync) for sync in case.syncs]
    # In turns, so that a slow minute of the machine falls on all three.
    results = zip(*([measure() for measure in programs] for _ in range(rounds)), strict=True)
    (ours, peak), *theirs = ((median(rate for rate, _ in each), max(peak for _, peak in each)) for each in results)
    cells = [f"{size:,.0f}", f"{parsing / 1e3:,.0f}", f"{ours / 1e3:.1f}", f"{peak:.0f}"]
    cells += [text for rate, _ in theirs for text in (f"{rate / 1e3:.1f}", f"{ours / rate:.2f}")]
    cells += [""] * (4 - 2 * len(theirs))
    print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the names of the loads to run")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each load's number of spans")
    parser.add_argument("--rounds", type=int, default=1, help="the median rate and the highest peak are shown")
    parser.add_argument("--alone", action="store_true", help="without the Collector")
    options = parser.parse_args(arguments)
    print("Rates are thousands of spans per CPU-second.\n")
    print(
        "| load | bytes a span | parsing alone | Outrider | peak MB | Collector | ratio | Collector, synced | ratio |"
    )
    print("|---" * 9 + "|")
    for case in cases():
        if re.search(options.only, case.name):
            report(case, options.scale, options.rounds, options.alone)


if __name__ == "__main__":
    main()
