"""What all scopes share: one object is a context manager and a decorator, sync and async."""

import copy
import functools
import inspect
from collections.abc import Callable
from contextvars import Token
from types import TracebackType
from typing import Any, ClassVar, ParamSpec, Protocol, Self, TypeVar, cast, overload

from opentelemetry import context, trace
from opentelemetry.context import Context

from outrider._internal import attributes, enforcement, generators
from outrider._internal.faults import Contained
from outrider._internal.state import captured, sdk
from outrider._internal.stopped import find_stop
from outrider._internal.whereabouts import Place, here

Function = TypeVar("Function", bound=Callable[..., Any])
Options = ParamSpec("Options")
AnyScope = TypeVar("AnyScope", bound="Scope", covariant=True)

_CURRENT = context.create_key("outrider-scope")
recording = Contained("Recording a scope")


class Scope:
    """A span of a run. In a stopped run, entering it raises `Stopped`."""

    _name_prefix: ClassVar[str] = ""
    _span_kind: ClassVar[trace.SpanKind] = trace.SpanKind.INTERNAL
    _input_key: ClassVar[str] = attributes.INPUT
    _output_key: ClassVar[str] = attributes.OUTPUT

    def __init__(self, name: str | None, given_input: object = None) -> None:
        self.name = name or ""
        self.span: trace.Span = trace.INVALID_SPAN
        self._input = given_input
        self._token: Token[Context] | None = None
        self._context_id = 0

    @property
    def trajectory_id(self) -> str:
        """32 hex digits."""
        return trace.format_trace_id(self.span.get_span_context().trace_id)

    def set_output(self, value: object) -> None:
        """Records the result. A decorator does this with the function's return value."""
        with recording:
            self.span.set_attributes(captured(self._output_key, value))

    def record(self) -> None:
        """Records the scope as a moment, without a block."""
        with self:
            pass

    def __enter__(self) -> Self:
        place = self._parent()
        self._admit(place)
        with recording:
            inner = self._inner_context(place)
            values = self._attributes(inner) | captured(self._input_key, self._input)
            name = f"{self._name_prefix} {self.name}".strip() or type(self).__name__.lower()
            self.span = sdk.tracer.start_span(name, place.context, self._span_kind, values)
            inner = context.set_value(_CURRENT, self, trace.set_span_in_context(self.span, inner))
            self._token, self._context_id = context.attach(inner), id(inner)
        try:
            self._entered()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        stop = find_stop(error)
        if isinstance(error, GeneratorExit):
            generators.keep_context_alive()
            # A dropped generator is closed at any moment. Going back to its context would end that of another run.
            if id(context.get_current()) != self._context_id:
                self._token = None
            # An interrupted `set` undoes our reset, and Python's cache then borrows the old value from this.
            self._spent_token = self._token
        with recording:
            self._leaving()
        with recording:
            if stop:
                self.span.set_attribute(attributes.STOPPED, True)
            elif isinstance(error, Exception):
                _record_error(self.span, error)
        with recording:
            if self._token:
                context.detach(self._token)
            self._token = None
            self.span.end()
        if stop and stop is not error:  # So that a plain `except Stopped` works around a task group.
            raise stop from error

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        arguments_of = _argument_reader(function)

        def for_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope:
            scope = copy.copy(self)
            scope.name = self.name or getattr(function, "__name__", "")
            with recording:
                scope._called_with(arguments_of(args, kwargs))
            return scope

        def call(*args: Any, **kwargs: Any) -> Any:
            with for_call(args, kwargs) as scope:
                return scope._returning(function(*args, **kwargs))

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            async with for_call(args, kwargs) as scope:
                return scope._returning(await function(*args, **kwargs))

        wrapper: Callable[..., Any] = call_async if inspect.iscoroutinefunction(function) else call
        if inspect.isgeneratorfunction(function):
            wrapper = generators.scoped(function, for_call)
        elif inspect.isasyncgenfunction(function):
            wrapper = generators.scoped_async(function, for_call)
        return cast(Function, functools.wraps(function)(wrapper))

    def _returning(self, result: Any) -> Any:
        if result is not None:
            self._returned(result)
        return result

    # What a kind of scope may change, in the order of use.

    def _called_with(self, arguments: dict[str, Any]) -> None:
        if self._input is None and arguments:
            self._input = next(iter(arguments.values())) if len(arguments) == 1 else arguments

    def _parent(self) -> Place:
        return here()

    def _admit(self, place: Place) -> None:
        enforcement.refuse_if_stopped(place)

    def _inner_context(self, place: Place) -> Context:
        return place.context

    def _attributes(self, inner: Context) -> attributes.Attributes:
        raise NotImplementedError

    def _entered(self) -> None:
        pass

    def _returned(self, result: Any) -> None:
        self.set_output(result)

    def _leaving(self) -> None:
        pass


def _record_error(span: trace.Span, error: Exception) -> None:
    # LangGraph pauses and jumps by raising. That is no failure, but the event tells the sidecar of the pause.
    if not any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__):
        span.set_attribute(attributes.ERROR_TYPE, type(error).__qualname__)
        span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
    span.record_exception(error)


def current() -> Scope | None:
    """The innermost open scope, for use inside a decorated function."""
    scope = context.get_value(_CURRENT)
    return scope if isinstance(scope, Scope) else None


class ScopeFactory(Protocol[Options, AnyScope]):
    @overload
    def __call__(self, function: Function, /) -> Function: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, *args: Options.args, **kwargs: Options.kwargs) -> AnyScope: ...


def factory(kind: Callable[Options, AnyScope]) -> ScopeFactory[Options, AnyScope]:
    """Lets `@tool` stand for `@tool()`."""

    def make(*args: Any, **kwargs: Any) -> Any:
        build: Callable[..., Scope] = kind
        return build()(args[0]) if len(args) == 1 and callable(args[0]) and not kwargs else build(*args, **kwargs)

    functools.update_wrapper(make, kind, updated=())
    return cast(ScopeFactory[Options, AnyScope], make)


def _argument_reader(function: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    except (TypeError, ValueError):
        names = []

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = {name: value for name, value in zip(names, args, strict=False) if name not in ("self", "cls")}
        return named | ({"args": args[len(names) :]} if len(args) > len(names) else {}) | kwargs

    return read
