"""Spans per CPU-second and peak memory, beside the OpenTelemetry Collector (`otelcol` on the PATH).

CPU time runs until every span has been forwarded and counted and every trajectory has ended, so work that was put off
is included. Fails if a total is wrong or a span is missing.
"""

import argparse
import math
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import peers
from bench.load import MIXED, SHORT, Load, Totals


def measure_outrider(load: Load, spans: int) -> tuple[float, float]:
    load.totals, destination = Totals(), peers.Destination()
    with tempfile.TemporaryDirectory() as folder, peers.outrider(Path(folder), destination.address) as program:
        before = program.cpu_seconds()
        peers.send(program.otlp, load.requests(spans))
        totals = load.totals
        peers.wait_until(lambda: destination.spans >= totals.spans + totals.runs, "spans or summaries are missing", 900)
        peers.wait_until(
            lambda: program.total("agent_trajectories_total") >= totals.runs, "runs are missing", every=0.5
        )
        result = totals.spans / (program.cpu_seconds() - before), program.peak_megabytes()
        for name, expected in (
            ("agent_cost_usd_total", totals.cost),
            ("agent_llm_calls_total", totals.calls),
            ("agent_invocations_total", totals.runs),
            ("agent_sessions_total", totals.runs),
            ("outrider_forwarded_items_total", totals.spans + totals.runs),
        ):
            if not math.isclose(found := program.total(name), expected, rel_tol=1e-9):
                sys.exit(f"FAILED: {name} is {found}, not {expected}")
        return result


def measure_collector(load: Load, spans: int, durable: bool) -> tuple[float, float]:
    load.totals, destination = Totals(), peers.Destination()
    with (
        tempfile.TemporaryDirectory() as folder,
        peers.collector(Path(folder), destination.address, durable) as program,
    ):
        before = program.cpu_seconds()
        peers.send(program.otlp, load.requests(spans))
        sent = load.totals.spans
        peers.wait_until(lambda: destination.spans >= sent, "the Collector lost spans")
        peers.wait_until(lambda: program.total("traces_span_metrics_calls_total") >= sent, "no span metrics", every=2)
        return sent / (program.cpu_seconds() - before), program.peak_megabytes()


def measure_parsing(load: Load) -> tuple[float, float]:
    """Spans per CPU-second, and bytes per span."""
    requests = list(load.requests(50_000))
    before = time.process_time()
    for request in requests:
        ExportTraceServiceRequest.FromString(request)
    return load.totals.spans / (time.process_time() - before), sum(map(len, requests)) / load.totals.spans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=600_000, help="of small spans; half as many with prompts")
    parser.add_argument("--per-request", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3, help="the median rate and the highest peak are shown")
    parser.add_argument("--long", action="store_true", help="also run Outrider ten times as long")
    options = parser.parse_args()
    print(f"{'':44}{'spans/CPU-s':>12}{'peak MB':>9}{'/ synced':>10}{'/ unsynced':>12}")
    for prompts, lengths in ((False, MIXED), (True, MIXED), (False, SHORT)):
        load, spans = Load(prompts, options.per_request, lengths), options.spans // (2 if prompts else 1)
        parsing, size = measure_parsing(load)
        print(f"{spans:,} spans of {size:,.0f} bytes, {load.totals.spans / load.totals.runs:.0f} to a run")
        # In turns, so that a slow minute of the machine falls on all three.
        rounds = [
            (measure_collector(load, spans, True), measure_collector(load, spans, False), measure_outrider(load, spans))
            for _ in range(options.rounds)
        ]
        synced, unsynced, ours = (
            (median(rate for rate, _ in results), max(peak for _, peak in results))
            for results in zip(*rounds, strict=True)
        )
        rows = {"Collector, queue synced to disk": synced, "Collector, queue not synced": unsynced, "Outrider": ours}
        if options.long and lengths is MIXED:
            rows["Outrider, ten times as long"] = measure_outrider(load, 10 * spans)
        rows["protobuf parsing alone"] = parsing, math.nan
        for name, (rate, peak) in rows.items():
            print(f"  {name:42}{rate:12,.0f}{peak:9.0f}{rate / synced[0]:10.2f}{rate / unsynced[0]:12.2f}", flush=True)


if __name__ == "__main__":
    main()
