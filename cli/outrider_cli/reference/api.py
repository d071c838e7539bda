"""Every HTTP route and gRPC method."""

import asyncio
import re
from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from outrider_cli.reference import fields
from outrider_cli.reference.markdown import code, required, table
from outrider_cli.reference.routes import Operation, operations_by_port
from outrider_receiver.otlp.services import SERVICES


def blocks(control_proto: str) -> Iterator[str]:
    otlp, web = asyncio.run(operations_by_port())
    shared: dict[str, str] = {}
    for operation in web:
        for meaning, names in operation.shared.items():
            shared.setdefault(meaning, _parameters(operation.parameters[name] for name in names))
    for meaning, parameters in shared.items():
        yield from (f"## {_title(meaning)}", meaning.partition("\n\n")[2], parameters)
    for title, operations in (
        ("Under /api", [one for one in web if " /api/" in one.addresses[0]]),
        ("Health, metrics and the pages", [one for one in web if " /api/" not in one.addresses[0]]),
        ("The OTLP HTTP port", otlp),
    ):
        yield f"## {title}"
        for operation in operations:
            yield from _describe(operation)
    yield "## gRPC"
    rows = [("OTLP", code(f"{one.name}/Export"), "Needs the ingest role.") for one in SERVICES.values()]
    yield table(("port", "method", "meaning"), [*rows, *_control_methods(control_proto)])


def _title(meaning: str) -> str:
    return meaning.partition(".")[0]


def _describe(operation: Operation) -> Iterator[str]:
    first, *others = operation.addresses
    facts = [f"Role: **{operation.role}**."]
    if others:
        facts.append(f"Also at {code(*others)}.")
    for title in map(str.lower, map(_title, operation.shared)):
        facts.append(f"It takes [{title}](#{title.replace(' ', '-')}).")
    yield from (f"### {code(first)}", operation.meaning, " ".join(facts))
    shared = {name for names in operation.shared.values() for name in names}
    if own := [parameter for name, parameter in operation.parameters.items() if name not in shared]:
        yield _parameters(own)
    if operation.body:
        yield table(("in the body", "type", "default", "meaning"), _body(operation.body))


def _parameters(parameters: Iterable[fields.Schema]) -> str:
    def row(one: fields.Schema) -> tuple[str, ...]:
        name = code(one["name"]) + " (header)" * (one["in"] == "header")
        return name, fields.kind(one["schema"]), fields.default(one["schema"].get("default"))

    return table(("parameter", "type", "default"), map(row, parameters))


def _body(model: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    schemas = model.model_json_schema(by_alias=False)["properties"]
    for name, field in model.model_fields.items():
        default = fields.default(field.default, field.is_required())
        yield code(field.alias or name), fields.kind(schemas[name]), default, fields.meaning(model, name)


def _control_methods(proto: str) -> Iterator[tuple[str, ...]]:
    [package], [service] = (re.findall(rf"^{word} ([\w.]+)", proto, re.MULTILINE) for word in ("package", "service"))
    for comment, method in re.findall(r"((?: *//.*\n)*) *rpc (\w+)", proto):
        yield "control", code(f"{package}.{service}/{method}"), required(comment.replace("//", ""), method)
