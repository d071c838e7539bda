"""Time from the HTTP request for a stop to the disconnect of the model call, with 200 SDK streams open.

Fails if a stop is not `success`, if its call is not cut, or if its run calls the model again.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import re
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
import urllib3

import outrider
from bench import peers
from bench.load import Load
from bench.senders import paced
from outrider._internal.protocol.control_pb2 import FromSdk, Hello

_STREAMS, _HOLDERS = 200, 2
_TARGET_MS = 50
_PATIENCE_SECONDS = 30


def run_away(otlp: str, control: str, model_url: str) -> None:
    """An agent that retries whatever fails, and starts a new run after each stop."""
    outrider.init(service_name="runaway", endpoint=f"http://{otlp}", control=control)
    while True:
        with suppress(outrider.Stopped), outrider.agent("runaway"):
            while True:
                with suppress(Exception):
                    urllib3.request("POST", f"{model_url}/v1/chat/completions", json={"model": "gpt-4o"}, timeout=60)


def hold_streams(control: str, streams: int) -> None:
    async def hold() -> None:
        # A connection each, as separate processes have.
        async with grpc.aio.insecure_channel(control, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            stream: Any = channel.stream_stream("/outrider.control.v1.Control/Connect")()
            await stream.write(FromSdk(hello=Hello(service="bystander")).SerializeToString())
            async for _ in stream:
                pass

    async def hold_all() -> None:
        await asyncio.gather(*(hold() for _ in range(streams)))

    asyncio.run(hold_all())


def keep_busy(otlp: str, spans_per_second: float) -> None:
    load = Load(prompts=False)
    peers.send(otlp, paced(load.requests(10**12), spans_per_second, lambda: load.totals.spans))


def receive_forwarded(address: multiprocessing.Queue[str]) -> None:
    destination = peers.Destination()
    address.put(destination.address)
    while True:
        time.sleep(60)


@contextmanager
def beside(work: Callable[..., None], *arguments: object) -> Iterator[None]:
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


class Operator:
    """Also plays the model, which never answers."""

    def __init__(self, web: str, secret: Callable[[str], str], model: socket.socket) -> None:
        self._web = web
        self._model = model
        self._headers = {"Authorization": f"Bearer {secret('operator_token')}"}
        self._body = json.dumps({"key": secret("stop_key")}).encode()
        self._stopped: set[str] = set()

    def stop_many(self, stops: int) -> list[tuple[float, float]]:
        """Milliseconds to each disconnect, and to each answer. The next stop does not wait for the answer."""
        with ThreadPoolExecutor(64) as pool:
            answers = [pool.submit(_await_success, *self._stop_next_run()) for _ in range(stops)]
        return [answer.result() for answer in answers]

    def _stop_next_run(self) -> tuple[HTTPConnection, float, float]:
        call, _ = self._model.accept()
        with call:
            call.settimeout(_PATIENCE_SECONDS)
            [trajectory] = re.findall(r"traceparent: 00-(\w{32})", call.recv(65_536).decode())
            if trajectory in self._stopped:
                sys.exit(f"FAILED: {trajectory} called the model after its stop")
            self._stopped.add(trajectory)
            time.sleep(random.uniform(0.05, 0.15))
            web, began = HTTPConnection(self._web, timeout=_PATIENCE_SECONDS), time.monotonic()
            web.request("POST", f"/api/trajectories/{trajectory}/stop", self._body, self._headers)
            try:
                with suppress(ConnectionResetError):
                    while call.recv(65_536):
                        pass
            except TimeoutError:
                sys.exit(f"FAILED: the call of {trajectory} was not cut")
            return web, began, time.monotonic()


def _await_success(web: HTTPConnection, began: float, cut_at: float) -> tuple[float, float]:
    with closing(web):
        answer = json.load(web.getresponse())
    if answer != {"result": "success", "apps": ["runaway"]}:
        sys.exit(f"FAILED: a stop gave {answer}")
    return 1e3 * (cut_at - began), 1e3 * (time.monotonic() - began)


def measure(stops: int, spans_per_second: float) -> tuple[float, list[tuple[float, float]]]:
    """The spans a second that the sidecar took meanwhile, and each stop's two times."""
    with ExitStack() as stack:
        data_dir = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        destination: multiprocessing.Queue[str] = multiprocessing.get_context("spawn").Queue()
        stack.enter_context(beside(receive_forwarded, destination))
        program = stack.enter_context(peers.outrider(data_dir, destination.get(timeout=_PATIENCE_SECONDS)))
        model = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        model.settimeout(_PATIENCE_SECONDS)
        for _ in range(_HOLDERS):
            stack.enter_context(beside(hold_streams, program.control, _STREAMS // _HOLDERS))
        model_url = f"http://127.0.0.1:{model.getsockname()[1]}"
        stack.enter_context(beside(run_away, program.otlp, program.control, model_url))
        peers.wait_until(lambda: program.total("outrider_sdk_streams") > _STREAMS, "the streams did not open", 60)
        if spans_per_second:
            stack.enter_context(beside(keep_busy, program.otlp, spans_per_second))
            peers.wait_until(lambda: program.total("agent_trajectories_total"), "no run of the load ended", 60, 1)

        received, began = program.total("outrider_received_items_total"), time.monotonic()
        web = urlsplit(program.metrics_url).netloc
        times = Operator(web, lambda name: (data_dir / name).read_text().strip(), model).stop_many(stops)
        if program.total("outrider_sdk_streams") <= _STREAMS:
            sys.exit("FAILED: a stream was lost")
        return (program.total("outrider_received_items_total") - received) / (time.monotonic() - began), times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=400, help="at each rate")
    parser.add_argument(
        "--rates", type=float, nargs="+", default=[0, 20_000, float("inf")], help="spans a second; inf saturates"
    )
    options = parser.parse_args()
    print(f"{'ingest, spans/s':>26}{'disconnect ms: p50':>22}{'p99':>7}{'max':>7}{'answer ms: p50':>18}{'p99':>7}")
    for rate in options.rates:
        taken, times = measure(options.stops, rate)
        cut, answer = (statistics.quantiles(each, n=100, method="inclusive") for each in zip(*times, strict=True))
        print(
            f"{'saturated' * (rate == float('inf')):16}{taken:10,.0f}{cut[49]:22.1f}{cut[98]:7.1f}{max(times)[0]:7.1f}"
            f"{answer[49]:18.0f}{answer[98]:7.0f}{f'  over the target of {_TARGET_MS} ms' * (cut[98] >= _TARGET_MS)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
