"""Waiting for a person."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.context import Context

from outrider._internal import attributes, content, enforcement
from outrider._internal.runs import Stop
from outrider._internal.scope import Scope
from outrider._internal.signals import Signal
from outrider._internal.state import sdk
from outrider._internal.whereabouts import here


class _Wait(Scope):
    def __init__(self, name: str, material: object) -> None:
        super().__init__(name)
        self._material = material
        self.ended = Signal()
        self.note: str | None = None

    def interrupt(self, stop: Stop) -> None:
        self.ended.set()

    def resume(self, note: str) -> bool:
        if self.ended.is_set:
            return False
        self.note = note
        self.ended.set()
        return True

    def _attributes(self, inner: Context) -> attributes.Attributes:
        # Recorded even where content is not: it was written for the person who will read it.
        material = None if self._material is None else content.as_text(self._material)
        return attributes.present({attributes.STEP_KIND: "wait", attributes.INPUT: material})


@contextmanager
def _waiting(name: str, material: object) -> Iterator[_Wait]:
    wait = _Wait(name, material)
    # Before the span starts, since a resume may follow its report at once.
    watched = set(here().trace_ids)
    sdk.runs.watch(watched, wait)
    try:
        with wait:
            place = here()
            watched.update(place.trace_ids)  # Outside any run, the wait is a trace of its own.
            sdk.runs.watch(watched, wait)
            yield wait
            wait.ended.set()
            enforcement.refuse_if_stopped(place)
            wait.span.set_attribute("outrider.wait.timed_out", wait.note is None)
            wait.set_output(wait.note)
    finally:
        sdk.runs.unwatch(watched, wait)


def _note_of(wait: _Wait, timeout: float | None) -> str:
    # Outside the span, because a pause for a person is never an error.
    if wait.note is None:
        raise TimeoutError(f"nobody resumed the run within {timeout} s")
    return wait.note


def wait_for_human(material: object = None, *, timeout: float | None = None, name: str = "wait_for_human") -> str:
    """Shows the run as `waiting`, with `material` for the person, and returns the note that resumes it.

    Raises `Stopped` if the run is stopped instead, and `TimeoutError` after `timeout` seconds.
    """
    with _waiting(name, material) as wait:
        wait.ended.wait(timeout)
    return _note_of(wait, timeout)


async def wait_for_human_async(
    material: object = None, *, timeout: float | None = None, name: str = "wait_for_human"
) -> str:
    """`wait_for_human`, without blocking the event loop."""
    with _waiting(name, material) as wait:
        await wait.ended.wait_async(timeout)
    return _note_of(wait, timeout)
