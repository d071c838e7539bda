"""Carries a run into threads, pools and child processes, so that handing work over does not escape a stop.

OpenTelemetry's threading instrumentor would miss subclasses of `Thread`, and spans that are not in the context.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context

from outrider._internal import propagation
from outrider._internal.faults import Contained
from outrider._internal.hooks.patching import Args, Kwargs, Original, Wrapper, patch_framework
from outrider._internal.processor import flush_before_exit
from outrider._internal.state import sdk
from outrider._internal.stopped import Stopped, StoppedInTransit
from outrider._internal.whereabouts import here

_carrying = Contained("Carrying a run to a worker")
_POPEN_ENV_POSITION = 10
_is_submitting = ContextVar("outrider_is_submitting", default=False)


def install() -> None:
    pool_methods = ("apply_async", "_map_async", "imap", "imap_unordered")
    hooks: dict[str, dict[str, Wrapper]] = {
        "threading": {"Thread.start": _start_thread},
        "concurrent.futures.thread": {"ThreadPoolExecutor.submit": _submit_to_threads},
        "concurrent.futures.process": {"ProcessPoolExecutor.submit": partial(_submit, _ForProcess)},
        "multiprocessing.pool": {f"Pool.{method}": partial(_submit, _ForPool) for method in pool_methods},
        "multiprocessing.process": {"BaseProcess.start": _start_process},
        "subprocess": {"Popen.__init__": _open_subprocess},
    }
    for module, wrappers in hooks.items():
        patch_framework(module, wrappers, "work that is handed to it escapes a stop")


@contextmanager
def _within(carried: Context) -> Iterator[None]:
    token = context.attach(carried)
    try:
        yield
    finally:
        context.detach(token)


def _for_thread(work: Callable[..., Any]) -> Callable[..., Any]:
    carried = here().context

    def work_within(*args: Any, **kwargs: Any) -> Any:
        with _within(carried):
            return work(*args, **kwargs)

    return work_within


class _ForProcess:
    """A function that takes its run along when it is pickled."""

    def __init__(self, work: Callable[..., Any]) -> None:
        self._work = work
        self._carrier = propagation.carrier_of(here())
        self._origin = os.getpid()
        self._repeat_init = sdk.repeat_init

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _is_submitting.set(False)  # A forked worker began life inside `_submit`.
        if self._repeat_init and not sdk.provider:  # A spawned one has not inherited the SDK.
            self._repeat_init()
        try:
            with _within(propagation.extract(self._carrier, Context())):
                return self._work(*args, **kwargs)
        finally:
            if os.getpid() != self._origin:  # A pool may kill its workers without notice.
                flush_before_exit()


class _ForPool(_ForProcess):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Anything but an `Exception` kills the worker, and leaves the caller waiting for ever.
        try:
            return super().__call__(*args, **kwargs)
        except Stopped as stop:
            raise StoppedInTransit.like(stop) from None


def _submit(carry: Callable[[Any], Any], original: Original, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    with _carrying:
        if args:
            args = (carry(args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs = {**kwargs, "func": carry(kwargs["func"])}
    # A worker that this starts will serve other runs too, and must not inherit this one.
    token = _is_submitting.set(True)
    try:
        return original(*args, **kwargs)
    finally:
        _is_submitting.reset(token)


def _submit_to_threads(original: Original, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    # Python 3.14's pool of interpreters is such a pool too, but takes no closure, and the SDK is not in its workers.
    is_of_interpreters = any(kind.__name__ == "InterpreterPoolExecutor" for kind in type(pool).__mro__)
    return _submit((lambda work: work) if is_of_interpreters else _for_thread, original, pool, args, kwargs)


def _start_thread(original: Original, thread: Any, args: Args, kwargs: Kwargs) -> Any:
    with _carrying:
        if not _is_submitting.get() and here().is_agent_work:
            thread.run = partial(_run_thread, thread, _for_thread(thread.run))
    return original(*args, **kwargs)


def _run_thread(thread: Any, run: Callable[[], None]) -> None:
    del thread.run  # It holds the thread, and the run's spans.
    with suppress(Stopped):  # Ending is what was asked of it, and needs no traceback.
        run()


def _start_process(original: Original, process: Any, args: Args, kwargs: Kwargs) -> Any:
    with _carrying:
        if not _is_submitting.get() and process._target and here().is_agent_work:
            process._target = _ForProcess(process._target)
    return original(*args, **kwargs)


def _open_subprocess(original: Original, popen: Any, args: Args, kwargs: Kwargs) -> Any:
    with _carrying:
        if len(args) <= _POPEN_ENV_POSITION and (place := here()).is_agent_work:
            carried = {name.upper(): value for name, value in propagation.carrier_of(place).items()}
            given = kwargs.get("env")
            kwargs = {**kwargs, "env": {**(os.environ if given is None else given), **carried}}
    return original(*args, **kwargs)
