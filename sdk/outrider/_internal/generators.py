"""Scopes around generators. The scope lasts as long as the generator, but is current only while its code runs."""

import contextvars
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeAlias

from opentelemetry import context

ScopeForCall: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], AbstractContextManager[Any, None]]


def keep_context_alive() -> None:
    """Until the next collection. Call it before a finaliser sets a context variable.

    Python 3.11 may collect garbage in the middle of `ContextVar.set`, and crashes if a second `set` frees its table.
    """
    if sys.version_info < (3, 12):
        cycle: list[object] = [contextvars.copy_context()]
        cycle.append(cycle)


class _OwnContext:
    """The generator's context, swapped in for each step."""

    def __init__(self) -> None:
        self._context = context.get_current()

    def __enter__(self) -> None:
        self._token = context.attach(self._context)

    def __exit__(self, *error: object) -> None:
        self._context = context.get_current()
        context.detach(self._token)


class _Steps:
    """Enters and leaves a scope in the generator's own context."""

    def __init__(self, scope: Any) -> None:
        self._scope = scope
        self.own_context = _OwnContext()

    def __enter__(self) -> _OwnContext:
        with self.own_context:
            self._scope.__enter__()
        # The last step may run in another task or thread, where this token means nothing.
        self._scope._token = None
        return self.own_context

    def __exit__(self, *error: object) -> None:
        with self.own_context:
            self._scope.__exit__(*error)


def scoped(function: Callable[..., Generator[Any, Any, Any]], for_call: ScopeForCall) -> Callable[..., Any]:
    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        with _Steps(for_call(args, kwargs)) as own_context:
            step: Callable[[Any], Any] = generator.send
            sent = None
            while True:
                try:
                    with own_context:
                        item = step(sent)
                except StopIteration as end:
                    return end.value
                try:
                    step, sent = generator.send, (yield item)
                except BaseException as error:
                    keep_context_alive()
                    step, sent = generator.throw, error

    return generate


def _first_step(generator: AsyncGenerator[Any, Any], sent: None) -> Awaitable[Any]:
    """Hides the generator from the event loop, which would close it at the same time as its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
        return generator.asend(sent)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def scoped_async(function: Callable[..., AsyncGenerator[Any, Any]], for_call: ScopeForCall) -> Callable[..., Any]:
    async def generate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        with _Steps(for_call(args, kwargs)) as own_context:
            step: Callable[[Any], Any] = partial(_first_step, generator)
            sent = None
            while True:
                try:
                    with own_context:
                        item = await step(sent)
                except StopAsyncIteration:
                    return
                try:
                    step, sent = generator.asend, (yield item)
                except BaseException as error:
                    step, sent = generator.athrow, error

    return generate
