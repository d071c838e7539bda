"""Finds the HTTP routes of a sidecar that is wired as a real one is."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import httpx2
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel

from outrider_access.guard import Role
from outrider_cli.config import Settings
from outrider_cli.reference.fields import Schema
from outrider_cli.reference.markdown import required
from outrider_cli.reloading import Reloader
from outrider_cli.sidecar import Sidecar

_LISTENERS = ("otlp_grpc", "otlp_http", "control", "web")


@dataclass
class Operation:
    """What one function serves, at one address or several."""

    meaning: str
    role: str
    body: type[BaseModel] | None
    addresses: list[str] = field(default_factory=list)
    parameters: dict[str, Schema] = field(default_factory=dict)
    # The names of parameters that other routes share, by the docstring of the dependency that reads them.
    shared: dict[str, list[str]] = field(default_factory=dict)


class _Asked(Exception):
    """Ends a request at its check of the role."""


async def operations_by_port() -> list[list[Operation]]:
    def ask(role: Role, *_: object) -> None:
        raise _Asked(role)

    with TemporaryDirectory() as folder, patch("outrider_cli.sidecar.HttpServer") as server:
        settings = Settings.model_validate({"data_dir": Path(folder), **dict.fromkeys(_LISTENERS, "127.0.0.1:0")})
        sidecar = Sidecar(Reloader(None, lambda: settings))
        with patch.object(sidecar.guard, "require", ask):
            return [await operations_of(call.args[0]) for call in server.call_args_list]


async def operations_of(app: Any) -> list[Operation]:
    schemas = app.openapi()["paths"] if hasattr(app, "openapi") else {}
    found: dict[tuple[object, str], Operation] = {}
    routes: Iterator[Any] = iter_route_contexts(app.routes)
    for route in routes:
        for method in sorted(route.methods):
            address, endpoint, role = f"{method} {route.path}", route.endpoint, await _role(app, method, route.path)
            meaning = required(inspect.getdoc(endpoint), address)
            operation = found.setdefault((endpoint.__code__, role), Operation(meaning, role, _body(endpoint)))
            operation.addresses.append(address)
            listed = schemas.get(route.path_format, {}).get(method.lower(), {}).get("parameters", ())
            operation.parameters |= {one["name"]: one for one in listed if one["in"] != "path"}
            operation.shared |= _shared(getattr(route, "dependant", None))
    return list(found.values())


async def _role(app: Any, method: str, path: str) -> str:
    """Found by a request, so that the page says what the route does."""
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://outrider") as client:
        try:
            await client.request(method, re.sub(r"\{.*?\}", "a" * 32, path))
        except _Asked as asked:
            return str(asked)
    return "none"


def _body(endpoint: Callable[..., object]) -> type[BaseModel] | None:
    """Routes read their bodies themselves, after the check of the role. So it is the model that the code names."""
    named = inspect.getclosurevars(endpoint).globals.values()
    return next((one for one in named if inspect.isclass(one) and issubclass(one, BaseModel)), None)


def _shared(dependant: Any) -> Iterator[tuple[str, list[str]]]:
    for inner in dependant.dependencies if dependant else ():
        if inner.query_params and (meaning := inspect.getdoc(inner.call)):
            yield meaning, [parameter.name for parameter in inner.query_params]
        yield from _shared(inner)
