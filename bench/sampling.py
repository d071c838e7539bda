"""CPU and peak memory of sampling with many runs open, beside the Collector's tail sampler (`otelcol` on the PATH).

The first half of every run is sent, and then the second. CPU time runs until all are decided and the kept ones are
forwarded. Fails if a span is unaccounted for.
"""

import argparse
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from bench import peers
from bench.load import Load, Totals
from outrider_core.wire import Envelope

# As after an agent's first days.
_NOT_NEW = {"new_agent_days": 0, "new_version_hours": 0}
_TAIL = "otelcol_processor_tail_sampling"


@dataclass
class Result:
    cpu_seconds: float
    megabytes_open: float
    megabytes: float
    forwarded: int


class Halves:
    """The same requests for each program, kept on disk."""

    def __init__(self, folder: Path, prompts: bool, runs: int) -> None:
        load, self._paths = Load(prompts), (folder / "first", folder / "second")
        with self._paths[0].open("wb") as first, self._paths[1].open("wb") as second:
            while load.totals.runs < runs:
                requests = load.requests(12_288)
                parts = [part for request in requests for part in Envelope.FromString(request).resources]
                for number, part in enumerate(parts):
                    pickle.dump(Envelope(resources=[part]).SerializeToString(), second if number % 2 else first)
        self.totals: Totals = load.totals
        self.size = sum(path.stat().st_size for path in self._paths)

    def requests(self, half: int) -> Iterator[bytes]:
        with self._paths[half].open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def measure_outrider(halves: Halves, sampling: bool) -> Result:
    totals, destination = halves.totals, peers.Destination()
    with (
        tempfile.TemporaryDirectory() as folder,
        peers.outrider(Path(folder), destination.address, {"sampling": {"enabled": sampling} | _NOT_NEW}) as program,
    ):

        def reaches(name: str, wanted: float) -> None:
            peers.wait_until(lambda: program.total(name) >= wanted, f"{name} stays below {wanted}", 900, every=2)

        before = program.cpu_seconds()
        peers.send(program.otlp, halves.requests(0))
        reaches("agent_trajectories_active", totals.runs)
        megabytes_open = program.peak_megabytes()
        peers.send(program.otlp, halves.requests(1))
        reaches("agent_trajectories_total", totals.runs)
        if sampling:
            reaches("outrider_sampling_spans_total", totals.spans)
        peers.wait_until(lambda: not program.total("outrider_forward_backlog_bytes"), "forwarding is stuck", every=1)
        if sampling and program.total("outrider_sampling_spans_total") != totals.spans:
            sys.exit("FAILED: spans were kept or dropped twice")
        return Result(program.cpu_seconds() - before, megabytes_open, program.peak_megabytes(), destination.spans)


def tail_sampler(directory: Path, destination: str, runs: int, wait: int) -> AbstractContextManager[peers.Program]:
    """Nothing but the sampler: no metrics from spans, and nothing on disk."""
    otlp, web = peers.free_address(), peers.free_address()
    policies = [
        {"name": "errors", "type": "status_code", "status_code": {"status_codes": ["ERROR"]}},
        {"name": "rest", "type": "probabilistic", "probabilistic": {"sampling_percentage": 15}},
    ]
    queue = {"block_on_overflow": True, "batch": {"min_size": 256, "max_size": 512}}
    onward = {"endpoint": destination, "tls": {"insecure": True}, "compression": "none", "sending_queue": queue}
    scraped = {"host": "127.0.0.1", "port": int(web.rpartition(":")[2]), "without_type_suffix": False}
    traces = {"receivers": ["otlp"], "processors": ["tail_sampling"], "exporters": ["otlp_grpc"]}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": otlp}}}},
        "processors": {"tail_sampling": {"decision_wait": f"{wait}s", "num_traces": 2 * runs, "policies": policies}},
        "exporters": {"otlp_grpc": onward},
        "service": {
            "telemetry": {"metrics": {"readers": [{"pull": {"exporter": {"prometheus": scraped}}}]}},
            "pipelines": {"traces": traces},
        },
    }
    return peers.otelcol(directory, config, otlp, web)


def measure_collector(halves: Halves, wait: int) -> Result:
    runs, destination = halves.totals.runs, peers.Destination()
    with (
        tempfile.TemporaryDirectory() as folder,
        tail_sampler(Path(folder), destination.address, runs, wait) as program,
    ):
        before, began = program.cpu_seconds(), time.monotonic()
        peers.send(program.otlp, halves.requests(0))
        megabytes_open = program.peak_megabytes()
        peers.send(program.otlp, halves.requests(1))
        if time.monotonic() - began > wait:
            sys.exit("FAILED: the Collector decided before the runs had ended; raise --wait")
        decided = f"{_TAIL}_global_count_traces_sampled_total"
        peers.wait_until(lambda: program.total(decided) >= runs, "the Collector left traces undecided", every=2)
        time.sleep(2)  # for its last batch
        peers.wait_until(lambda: not program.total("otelcol_exporter_queue_size"), "its queue is stuck", every=1)
        return Result(program.cpu_seconds() - before, megabytes_open, program.peak_megabytes(), destination.spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--prompts", action="store_true", help="spans with prompts; the Collector needs 3 GB")
    parser.add_argument("--wait", type=int, default=30, help="the Collector's decision_wait, in seconds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        halves = Halves(Path(folder), options.prompts, options.runs)
        spans = halves.totals.spans
        print(f"{halves.totals.runs:,} runs, {spans:,} spans of {halves.size / spans:,.0f} bytes")
        print(f"{'':28}{'CPU µs/span':>12}{'MB, all open':>14}{'MB, peak':>10}{'forwarded':>11}")

        def show(name: str, one: Result) -> Result:
            figures = f"{one.cpu_seconds / spans * 1e6:12.1f}{one.megabytes_open:14.0f}{one.megabytes:10.0f}"
            print(f"{name:28}{figures}{one.forwarded:11,}", flush=True)
            return one

        theirs = show("Collector, tail sampler", measure_collector(halves, options.wait))
        ours = show("Outrider, sampling", measure_outrider(halves, True))
        show("Outrider, sampling off", measure_outrider(halves, False))
    if ours.megabytes >= theirs.megabytes:
        sys.exit("FAILED: Outrider needed more memory")


if __name__ == "__main__":
    main()
