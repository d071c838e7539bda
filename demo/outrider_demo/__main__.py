"""Runs the sample agents against the sidecar that the SDK's variables name."""

import argparse
import sys
import threading
import time
from collections.abc import Callable

import httpx2

import outrider
from outrider_demo import model
from outrider_demo.agents import AGENTS


def keep_running(agent: Callable[[httpx2.Client], None], pause: float, base_url: str) -> None:
    with httpx2.Client(base_url=base_url, timeout=60, trust_env=False) as client:
        while True:
            try:
                agent(client)
            except outrider.Stopped as stop:
                print(f"a sample agent was stopped: {stop.reason}", flush=True)
            except httpx2.ConnectError as error:
                print(f"a sample agent's call was refused: {error}", flush=True)
            time.sleep(pause)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forever", action="store_true", help="do not end with standard input")
    forever = parser.parse_args().forever
    outrider.init()
    base_url = model.start()
    for agent, pause in AGENTS.items():
        threading.Thread(target=keep_running, args=(agent, pause, base_url), daemon=True).start()
    if forever:
        threading.Event().wait()
    sys.stdin.read()


main()
