"""What ten times the size costs: spans in a trajectory, open trajectories, agents, connected SDKs and open pages.

A ratio of 10 is linear. Fails if an answer is wrong.
"""

import argparse
import json
import re
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path

from bench import peers
from bench.gauging import Rows, Sidecar, expect, print_table, sidecar
from bench.growth_clients import Page, Sdks
from bench.load import Load
from bench.runs import CALL_USD, Run, request, requests
from bench.senders import paced
from outrider._internal.protocol.control_pb2 import FromSdk

_SPANS_A_REQUEST, _REQUESTS_A_SECOND = 50, 200
_NEVER_CROSSED = {"usd_per_hour": 10**6, "usd_per_trajectory": 10**6, "seconds_per_trajectory": 10**6}
_IDLE_SECONDS = 5  # assembly's quiet period


def long_trajectory(spans: int, by_cpu: bool) -> Rows:
    """It arrives at a fixed rate, so the larger takes ten times as many requests and saves."""
    run = Run()
    steps = [run.step(with_start=True) for _ in range(spans)]
    starts, ends = (list(requests(([step[at]] for step in steps), _SPANS_A_REQUEST)) for at in (0, 1))
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        plain, budgeted, with_sdk, watched = (
            stack.enter_context(sidecar(by_cpu, budgets=[_NEVER_CROSSED] * budgets)) for budgets in (0, 1, 1, 0)
        )
        variants = {
            "taking it in": pool.submit(_take_in, plain, run, ends),
            "with a budget": pool.submit(_take_in, budgeted, run, ends),
            "with a budget and an SDK's starts": pool.submit(_take_in, with_sdk, run, ends, starts),
            "with its page open": pool.submit(_take_in, watched, run, ends, is_watched=True),
        }
        for name, taken in variants.items():
            yield from zip((f"{name}, CPU s", f"{name}, peak MB"), taken.result(), strict=True)
        yield from _read_long_run(plain, f"/api/trajectories/{run.id.hex()}", spans)


def _take_in(
    ours: Sidecar, run: Run, ends: list[bytes], starts: list[bytes] | None = None, is_watched: bool = False
) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    with Sdks(ours, 1) if starts else nullcontext() as sdk:
        if sdk:
            sdk.send(0, FromSdk(joined=[run.id], spans=request([run.agent_span(ended=False)])))
        peers.send(ours.program.otlp, ends[:1])
        peers.wait_until(lambda: ours.get("/api/active")["total"], "the trajectory was not stored")
        page = Page(ours, run, "frames") if is_watched else None

        def in_turn() -> Iterator[bytes]:
            for number, body in enumerate(paced(ends, _REQUESTS_A_SECOND)):
                if sdk and starts:
                    sdk.send(0, FromSdk(spans=starts[number]))
                yield body
            yield request([run.agent_span()])

        before = ours.cpu_seconds()
        peers.send(ours.program.otlp, in_turn(), senders=1)
    ours.await_total("agent_trajectories_total", 1)
    if page:
        expect("the number of the page's events", page.events(), 2 * run.steps + 2)
    expect("the cost", ours.program.total("agent_cost_usd_total"), run.calls * CALL_USD)
    return ours.cpu_seconds() - before, ours.program.peak_megabytes()


def _read_long_run(ours: Sidecar, path: str, spans: int) -> Rows:
    milliseconds, answer = ours.timed_get(path)
    expect("the number of steps", len(answer["transactions"][0]["steps"]), spans)
    yield "viewing it, ms", milliseconds
    yield "another request's longest wait meanwhile, ms", ours.longest_wait(lambda: ours.read(path))
    milliseconds, events = ours.timed(lambda: ours.read(f"{path}/events"))
    expect("the number of events", events.count(b"\ndata: "), 2 * spans + 2)
    yield "its events, ms", milliseconds
    milliseconds, answer = ours.timed_get(f"{path}/frame?whole=false")
    expect("the number of steps drawn", len(answer["steps"]), spans)
    yield "its page's first frame, ms", milliseconds


def open_trajectories(count: int, by_cpu: bool) -> Rows:
    """Each has an SDK's word for its open agent span, and three finished steps."""
    runs, backlog = [Run(f"agent-{number % 20}", f"user-{number}") for number in range(count)], Load(prompts=False)
    bodies = list(requests([*run.step(), *run.step(), *run.step()] for run in runs))
    unread = list(backlog.requests(count * 2))
    with tempfile.TemporaryDirectory() as folder:
        with sidecar(by_cpu, Path(folder)) as ours, Sdks(ours, 10) as sdks:
            before = ours.cpu_seconds()
            for at in range(0, count, 100):
                some = runs[at : at + 100]
                begun = request(run.agent_span(ended=False) for run in some)
                sdks.send(at // 100 % 10, FromSdk(joined=[run.id for run in some], spans=begun))
            peers.send(ours.program.otlp, bodies)
            ours.await_total("agent_llm_calls_total", 2 * count)
            yield "taking them in, CPU s", ours.cpu_seconds() - before
            yield "idle, % of a core", ours.share_of_a_core(_IDLE_SECONDS)
            yield from _read_open_ones(ours, count)
            yield "peak MB", ours.program.peak_megabytes()
            # While the store is locked, all that is sent stays in the journal.
            with closing(sqlite3.connect(Path(folder, "outrider.db"), timeout=60)) as store:
                store.execute("BEGIN IMMEDIATE")
                peers.send(ours.program.otlp, unread, senders=64)
                ours.program.process.kill()
        with sidecar(by_cpu, Path(folder)) as ours:
            yield "ready after `kill -9`, with two unread spans for each, ms", ours.ready_ms
            ours.await_total("agent_llm_calls_total", 2 * count + backlog.totals.calls)
            yield "until all is taken up and counted, CPU s", ours.cpu_seconds()
            ours.await_total("agent_trajectories_total", backlog.totals.runs)
            expect("the number of open ones", ours.program.total("agent_trajectories_active"), count)
            yield "peak MB after that", ours.program.peak_megabytes()


def _read_open_ones(ours: Sidecar, count: int) -> Rows:
    for name, query, total in (("the live list", "", count), ("a search in it", f"&q=user-{count - 1}", 1)):
        milliseconds, answer = ours.timed_get(f"/api/active?limit=100{query}")
        expect(name, (answer["total"], len(answer["trajectories"])), (total, min(total, 100)))
        yield f"{name}, ms", milliseconds
    milliseconds, answer = ours.timed_get("/api/calls")
    expect("the calls in flight", answer["calls"], [])
    yield "calls in flight, ms", milliseconds
    milliseconds, text = ours.timed_command("ps", "--status", "running")
    expect("the lines of `ps`", text.count("running"), min(count, 100))
    yield "`outrider ps --status running`, ms", milliseconds
    order = {"agent": "one-that-rests", "key": ours.stop_key}
    milliseconds, body = ours.timed(lambda: ours.read("/api/agents/stop", order))
    expect("the result of stopping an agent without runs", json.loads(body)["result"], "no_target")
    yield "looking for an agent's runs to stop, ms", milliseconds


def agents(count: int, by_cpu: bool, runs: int) -> Rows:
    """The same number of runs, whatever the number of agents."""
    bodies = list(requests(Run(f"agent-{number % count}").whole() for number in range(runs)))
    with sidecar(by_cpu, budgets=[{"usd_per_hour": 10**6}]) as ours:
        before = ours.cpu_seconds()
        peers.send(ours.program.otlp, paced(bodies, len(bodies) / 2))
        peers.wait_until(lambda: not ours.get("/api/active?limit=1")["total"], "runs stay open", every=1)
        yield f"{runs:,} runs under a budget, CPU s", ours.cpu_seconds() - before
        ours.await_total("agent_trajectories_total", runs)
        expect("the cost", ours.program.total("agent_cost_usd_total"), 2 * runs * CALL_USD)
        yield "a scrape, ms", ours.timed(lambda: ours.read("/metrics"))[0]
        milliseconds, answer = ours.timed_get("/api/cost?by=agent")
        expect("the number of agents with a cost", len(answer["rows"]), count)
        yield "cost by agent, ms", milliseconds
        yield "peak MB", ours.program.peak_megabytes()


def connected_sdks(count: int, by_cpu: bool) -> Rows:
    with sidecar(by_cpu) as ours:
        before = ours.cpu_seconds()
        with Sdks(ours, count) as sdks:
            yield "connecting, CPU ms", 1e3 * (ours.cpu_seconds() - before)
            runs = [Run() for _ in range(count)]
            for number, run in enumerate(runs):
                sdks.send(number, FromSdk(joined=[run.id], spans=request([run.agent_span(ended=False)])))
            ours.await_total("agent_trajectories_active", count)
            yield "idle, each in a run, % of a core", ours.share_of_a_core(_IDLE_SECONDS)

            def stop() -> None:
                target = runs.pop().id
                answer = ours.read(f"/api/trajectories/{target.hex()}/stop", {"key": ours.stop_key})
                expect("a stop's success", b'"success"' in answer, True)
                peers.wait_until(lambda: sdks.told[target] >= count, "an SDK was not told of a stop", 30, 0.002)

            yield "a stop, until all know of it, ms", ours.timed(stop)[0]
            yield "peak MB", ours.program.peak_megabytes()


def open_pages(count: int, by_cpu: bool) -> Rows:
    """Each follows its own run of 50 steps, which takes another each second, amid other traffic."""
    runs, seconds = [Run() for _ in range(count)], 4
    with sidecar(by_cpu) as ours:
        peers.send(ours.program.otlp, requests(run.step() for run in runs for _ in range(50)))
        peers.wait_until(lambda: ours.get("/api/active?limit=1")["total"] == count, "runs are missing", every=0.5)
        pages = [Page(ours, run, ("frames", "events")[number % 2]) for number, run in enumerate(runs)]
        peers.wait_until(lambda: all(page.has_begun for page in pages), "a page stays empty")
        yield "idle, % of a core", ours.share_of_a_core(2)
        bodies = [
            request([*Run().whole(), *(span for run in runs[tick % 10 :: 10] for span in run.step())])
            for tick in range(10 * seconds)
        ]
        before = ours.cpu_seconds()
        peers.send(ours.program.otlp, paced(bodies, 10), senders=1)
        yield "following, % of a core", 100 * (ours.cpu_seconds() - before) / seconds
        began = time.monotonic()
        peers.send(ours.program.otlp, [request(run.agent_span() for run in runs)])
        peers.wait_until(lambda: all(page.has_heard_of_the_agent for page in pages), "a page is behind", 60, 0.005)
        yield "from a span of each run until all pages have it, ms", 1e3 * (time.monotonic() - began)
        for page, run in zip(pages, runs, strict=True):
            expect("the number of a page's events", page.events(), 2 * run.steps + 2)
        yield "peak MB", ours.program.peak_megabytes()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the titles of the tables to make")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size")
    parser.add_argument("--cpu", action="store_true", help="processor time in place of the clock's, on a busy machine")
    options = parser.parse_args(arguments)
    cases: dict[str, tuple[Callable[[int, bool], Rows], tuple[int, ...]]] = {
        "spans in one trajectory": (long_trajectory, (10_000, 100_000)),
        "open trajectories": (open_trajectories, (10_000, 100_000)),
        "agents": (partial(agents, runs=max(int(20_000 * options.scale), 1_000)), (100, 1_000, 10_000)),
        "connected SDKs": (connected_sdks, (100, 1_000)),
        "open pages": (open_pages, (10, 100)),
    }
    for title, (measure, full_sizes) in cases.items():
        if re.search(options.only, title):
            sizes = [max(int(size * options.scale), 5) for size in full_sizes]
            figures = [dict(measure(size, options.cpu)) for size in sizes]
            for at in range(len(sizes) - 1):
                print_table(title, (sizes[at], sizes[at + 1]), *figures[at : at + 2])


if __name__ == "__main__":
    main()
