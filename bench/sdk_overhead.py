"""The time that the SDK adds to a span, beside plain OpenTelemetry, and its import time.

    python bench/sdk_overhead.py

Each case runs in a process of its own and exports every span to a local sink in a third. "In the caller" is the CPU
time of the application's thread; "whole process" adds the background threads that report starts and export.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from subprocess import PIPE

ROUNDS = 5
RUNS = 60
# Nested, and open long enough that every start is sent: the worst case for the SDK.
SPANS_PER_RUN = 20
OPEN_SECONDS = 0.012
ATTRIBUTES = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
CASES = {
    "plain": "OpenTelemetry alone",
    "joined": "the same spans, after outrider.init()",
    "scopes": "outrider.tool()",
}


def serve_sink() -> None:
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    def connect(messages: Iterator[bytes], context: object) -> Iterator[bytes]:
        yield b""
        for _ in messages:
            pass

    def export(request: bytes, context: object) -> bytes:
        return b""

    server = grpc.server(ThreadPoolExecutor(4))
    control: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Connect": grpc.stream_stream_rpc_method_handler(connect)
    }
    traces: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler("outrider.control.v1.Control", control),
            grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", traces),
        ]
    )
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)
    server.start()
    sys.stdin.read()


def set_up(case: str, address: str) -> tuple[Callable[[], AbstractContextManager[object]], Callable[[], object]]:
    """How to open a span, and how to flush."""
    from opentelemetry import trace

    tracer = trace.get_tracer("bench")

    def open_span() -> AbstractContextManager[object]:
        return tracer.start_as_current_span("execute_tool lookup", attributes=ATTRIBUTES)

    if case == "plain":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"http://{address}")))
        trace.set_tracer_provider(provider)
        return open_span, provider.force_flush

    import outrider

    outrider.init("bench", endpoint=f"http://{address}", control=address)
    return open_span if case == "joined" else lambda: outrider.tool("lookup"), outrider.flush


def measure(case: str, address: str) -> None:
    open_span, flush = set_up(case, address)

    def microseconds_per_span(runs: int) -> list[float]:
        in_caller, whole = time.thread_time(), time.process_time()
        for _ in range(runs):
            with ExitStack() as spans:
                for _ in range(SPANS_PER_RUN):
                    spans.enter_context(open_span())
                time.sleep(OPEN_SECONDS)
        if not flush():
            raise SystemExit("the sink did not take the spans")
        spent = time.thread_time() - in_caller, time.process_time() - whole
        return [1e6 * seconds / (runs * SPANS_PER_RUN) for seconds in spent]

    microseconds_per_span(20)
    print(json.dumps(microseconds_per_span(RUNS)))


def milliseconds_to_run(statements: str) -> float:
    program = f"import time; start = time.perf_counter(); {statements}; print(time.perf_counter() - start)"
    return 1000 * statistics.median(
        float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(ROUNDS)
    )


def report(address: str) -> None:
    rounds: dict[str, list[list[float]]] = {case: [] for case in CASES}
    for _ in range(ROUNDS):
        for case in CASES:
            rounds[case].append(json.loads(subprocess.check_output([sys.executable, __file__, case, address])))
    medians = {case: [statistics.median(column) for column in zip(*rounds[case], strict=True)] for case in CASES}
    print(f"{f'CPU µs per span, median of {ROUNDS}':40}{'in the caller':>18}{'whole process':>18}")
    for case, label in CASES.items():
        cells = (f"{own:.0f} ({own - plain:+.0f})" for own, plain in zip(medians[case], medians["plain"], strict=True))
        print(f"{label:40}" + "".join(f"{cell:>18}" for cell in cells))
    print()
    for label, statements in {
        "import OpenTelemetry with its exporter": "import opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
        "import outrider": "import outrider",
        "import outrider, and init()": f"import outrider; outrider.init(endpoint={address!r}, control={address!r})",
    }.items():
        print(f"{label:40}{milliseconds_to_run(statements):15.0f} ms")


def main() -> None:
    match sys.argv[1:]:
        case ["sink"]:
            serve_sink()
        case [case, address]:
            measure(case, address)
        case _:
            with subprocess.Popen([sys.executable, __file__, "sink"], stdin=PIPE, stdout=PIPE, text=True) as sink:
                assert sink.stdout
                report(f"127.0.0.1:{int(sink.stdout.readline())}")


if __name__ == "__main__":
    main()
