"""For Flask, Django and other WSGI applications."""

import contextvars
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from outrider._internal import inbound, propagation
from outrider._internal.stopped import find_stop

__all__ = ["StopMiddleware"]


class StopMiddleware:
    """Joins the caller's run, and answers a stop with 409. A response that has begun is broken off instead.

    app.wsgi_app = outrider.wsgi.StopMiddleware(app.wsgi_app)
    """

    def __init__(self, app: WSGIApplication) -> None:
        self.app = app

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return _Response(self.app, environ, start_response)


class _Response:
    """Runs the application, and later its body, in a context of their own, so that the worker's stays clean."""

    def __init__(self, app: WSGIApplication, environ: WSGIEnvironment, start_response: StartResponse) -> None:
        self._start_response = start_response
        self._context = contextvars.copy_context()
        self._cleanup = ExitStack()
        headers = {name: value for name in propagation.HEADERS if (value := environ.get(f"HTTP_{name.upper()}"))}
        self._context.run(self._cleanup.enter_context, inbound.joining_caller(headers, environ["REQUEST_METHOD"]))
        try:
            self._body = self._context.run(app, environ, start_response)
        except BaseException as error:
            self._body = [self._answer(error)]
        if close := getattr(self._body, "close", None):
            self._cleanup.callback(close)

    def __iter__(self) -> Iterator[bytes]:
        try:
            chunks = self._context.run(iter, self._body)
            while (chunk := self._context.run(next, chunks, None)) is not None:
                yield chunk
        except GeneratorExit:
            raise
        except BaseException as error:
            yield self._answer(error)

    def close(self) -> None:
        self._context.run(self._cleanup.close)

    def _answer(self, error: BaseException) -> bytes:
        self._context.run(self._cleanup.__exit__, type(error), error, error.__traceback__)
        if (stop := find_stop(error)) is None:
            raise error
        headers, body = inbound.refusal(stop)
        try:
            raise ConnectionAbortedError(f"the run was stopped: {stop.reason}")
        except ConnectionAbortedError:
            # Once the headers have gone, the server raises this error again, and drops the connection but lives on.
            self._start_response(f"{inbound.CONFLICT} Conflict", headers, sys.exc_info())
        return body
