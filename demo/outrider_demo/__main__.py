"""Runs the sample agents against the sidecar that the SDK's variables name."""

import argparse
import functools
import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2

import outrider
from outrider_demo import chat, on_langgraph, pace
from outrider_demo.scenario import Scenario
from outrider_demo.scenarios import SCENARIOS


@contextmanager
def ending_quietly(scenario: Scenario) -> Iterator[None]:
    try:
        yield
    except outrider.Stopped as stop:
        print(f"{scenario.name} was stopped: {stop.reason}", file=sys.stderr)
    except httpx2.ConnectError as error:
        print(f"a call of {scenario.name} was refused: {error}", file=sys.stderr)


def react(trajectory_id: str) -> None:
    """As some customers would. Feedback may come before the run has ended."""
    match random.randrange(10):
        case 0:
            outrider.feedback(trajectory_id, 0.0, "That is not what I asked.")
        case 1:
            outrider.feedback(trajectory_id, signal="escalated")
        case 2 | 3 | 4:
            outrider.feedback(trajectory_id, 1.0)


def keep_running(scenario: Scenario, langgraph: on_langgraph.LangGraph | None) -> None:
    while True:
        with ending_quietly(scenario):
            scenario.run(langgraph, react)
        pace.pause(scenario.seconds_between_runs)


def positive_number(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m outrider_demo", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--forever", action="store_true", help="do not end with standard input")
    mode.add_argument("--once", choices=SCENARIOS, metavar="NAME", help="print its id, and run one of: %(choices)s")
    parser.add_argument("--speed", type=positive_number, default=1, metavar="N", help="divide the scripted pauses by N")
    options = parser.parse_args()
    pace.speed = options.speed
    outrider.init(service_name=os.environ.get("OTEL_SERVICE_NAME") or "outrider-demo")
    chat.connect()  # Before the threads, so that they share one model.
    if options.once:
        scenario = SCENARIOS[options.once]
        langgraph = on_langgraph.load() if scenario.prefers_langgraph else None
        with ending_quietly(scenario):
            scenario.run(langgraph, functools.partial(print, flush=True))
        return
    langgraph = on_langgraph.load()
    for scenario in SCENARIOS.values():
        threading.Thread(target=keep_running, args=(scenario, langgraph), daemon=True).start()
    if options.forever:
        threading.Event().wait()
    sys.stdin.read()


main()
