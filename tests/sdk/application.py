"""An application's process, in which a test runs functions. The SDK patches libraries, so it stays out of pytest's."""

import asyncio
import importlib
import inspect
import itertools
import marshal
import os
import signal
import subprocess
import sys
import threading
import traceback
import types
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from tests.sdk.waiting import PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]
# Keeps the libraries from calling home, and from looking for credentials.
OFFLINE = {
    "ANTHROPIC_API_KEY": "test",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "NO_GCE_CHECK": "true",
    "OPENAI_API_KEY": "test",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def environment_for(port: int, **more: str) -> dict[str, str]:
    """For a process whose sidecar is on that port. Nothing else of the test's own environment gets through."""
    return {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT),
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OUTRIDER_CONTROL": f"127.0.0.1:{port}",
        **OFFLINE,
        **more,
    }


class Application:
    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self._log = log
        self._connection, theirs = Pipe()
        program = f"from {__name__} import serve; serve({theirs.fileno()})"
        command = [sys.executable, "-X", "faulthandler", "-c", program]
        with log.open("w") as errors, theirs:
            self.process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()], stderr=errors)
        self._jobs: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._sending = threading.Lock()
        threading.Thread(target=self._collect, daemon=True).start()

    @property
    def stderr(self) -> str:
        return self._log.read_text()

    def start(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        """Runs a function, sync or async, on a new thread. It may be nested, if what it encloses can be pickled."""
        number = next(self._numbers)
        job = self._jobs[number] = Future()
        portable: Any = function
        if "<locals>" in function.__qualname__:
            enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
            portable = function.__module__, marshal.dumps(function.__code__), enclosed
        with self._sending:
            self._connection.send((number, portable, args, kwargs))
        return job

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return self.start(function, *args, **kwargs).result(2 * PATIENCE_SECONDS)
        except TimeoutError:
            self.process.send_signal(signal.SIGABRT)
            self.process.wait()
            raise TimeoutError(f"the application hung:\n{self.stderr}") from None

    def close(self) -> None:
        """Lets the process exit as a program does."""
        with suppress(OSError):
            self._connection.send(None)
        try:
            self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()

    def _collect(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, result, error = self._connection.recv()
                job = self._jobs.pop(number)
                job.set_exception(error) if error else job.set_result(result)
        for job in list(self._jobs.values()):
            job.set_exception(RuntimeError(f"the application ended:\n{self.stderr}"))


def serve(descriptor: int) -> None:
    import outrider

    connection, sending = Connection(descriptor), threading.Lock()

    def work(number: int, function: Any, args: Any, kwargs: Any) -> None:
        result = error = None
        try:
            if isinstance(function, tuple):
                module, code, enclosed = function
                names = vars(importlib.import_module(module))
                function = types.FunctionType(marshal.loads(code), names, closure=tuple(map(types.CellType, enclosed)))
            returned = function(*args, **kwargs)
            result = asyncio.run(returned) if inspect.iscoroutine(returned) else returned
        except outrider.Stopped as stop:
            error = stop
        except BaseException:
            error = RuntimeError(traceback.format_exc())
        with sending:
            connection.send((number, result, error))

    with suppress(EOFError):
        for job in iter(connection.recv, None):
            threading.Thread(target=work, args=job, daemon=True).start()
