"""How many calls get past a budget after the one that used it up, by the number of parallel lanes.

A real sidecar, and the SDK with its usual wait for a verdict. Each call costs a dollar.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2

import outrider
from bench import peers

BUDGET_USD = 40
CONFIG = {
    "OUTRIDER_BUDGETS": json.dumps([{"usd_per_hour": BUDGET_USD}]),
    "OUTRIDER_PRICES": json.dumps({"models": {"dollar": {"input": 0, "output": 1_000_000}}}),
}
_ANSWER = json.dumps({"model": "dollar", "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}).encode()


class Model(ThreadingHTTPServer):
    """Counts each agent's requests as they come: a call that is cut may be billed all the same."""

    request_queue_size = 256

    def __init__(self, seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seconds = seconds
        self.agents: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """A stop cuts connections."""


class _Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        self.server.agents.append(self.headers["x-agent"])
        self.rfile.read(int(self.headers["content-length"]))
        time.sleep(self.server.seconds * random.uniform(0.5, 1.5))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(_ANSWER)

    def log_message(self, *_: object) -> None:
        pass


def run_until_stopped(agent: str, lanes: int, client: httpx2.Client) -> None:
    def lane(_: int) -> None:
        for _ in range(10 * BUDGET_USD):
            client.post("/v1/chat/completions", json={"model": "dollar", "messages": []}, headers={"x-agent": agent})

    with suppress(outrider.Stopped), outrider.agent(agent), ThreadPoolExecutor(lanes) as pool:
        list(pool.map(lane, range(lanes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lanes", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--call-seconds", type=float, default=0.05, help="The mean length of a model call.")
    arguments = parser.parse_args()
    model, destination = Model(arguments.call_seconds), peers.Destination()
    os.environ.update(CONFIG)
    client = httpx2.Client(base_url=f"http://127.0.0.1:{model.server_port}", trust_env=False)
    with tempfile.TemporaryDirectory() as folder, peers.outrider(Path(folder), destination.address) as sidecar:
        outrider.init(service_name="bench", endpoint=f"http://{sidecar.otlp}", control=sidecar.control)
        print("lanes  bound  median  most  missed verdicts")
        for lanes in arguments.lanes:
            missed_before = sidecar.total("outrider_missed_verdicts_total")
            agents = [f"{lanes} lanes, run {number}" for number in range(arguments.runs)]
            for agent in agents:
                run_until_stopped(agent, lanes, client)
            outrider.flush()
            calls = Counter(model.agents)
            over = [calls[agent] - BUDGET_USD for agent in agents]
            missed = sidecar.total("outrider_missed_verdicts_total") - missed_before
            print(f"{lanes:5}  {lanes - 1:5}  {statistics.median(over):6g}  {max(over):4}  {missed:15g}")


if __name__ == "__main__":
    main()
