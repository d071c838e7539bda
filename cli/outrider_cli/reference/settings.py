"""Every setting, by its path in the YAML file."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, ByteSize

from outrider_access.listeners import Address
from outrider_cli.config import Settings
from outrider_cli.reference import fields
from outrider_cli.reference.markdown import code, table

_HEADER = ("setting", "variable", "type", "default", "meaning")
_UNITS = {"GB": 10**9, "MB": 10**6, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "B": 1}
# What stands in a path for the key of an entry.
_ENTRIES: dict[object, str] = {list: "[]", dict: ".NAME"}


class Setting(NamedTuple):
    path: str
    kind: str
    default: str
    meaning: str

    @property
    def variable(self) -> str:
        """A list is given whole, so its entries have none."""
        return "" if "[]" in self.path else "OUTRIDER_" + self.path.upper().replace(".", "__")


def by_section(model: type[BaseModel] = Settings) -> list[list[Setting]]:
    return [list(_settings(model, name, name, None)) for name in sorted(model.model_fields)]


def blocks() -> Iterator[str]:
    groups = by_section()
    yield "## Top-level settings"
    yield _table([first for first, *below in groups if not below])
    for first, *below in groups:
        if below:
            yield f"## `{first.path}`"
            yield first.meaning
            yield _table(below if first.kind == "section" else [first._replace(meaning=""), *below])


def _table(settings: list[Setting]) -> str:
    def row(one: Setting) -> tuple[str, ...]:
        variable = code(one.variable) if one.variable and one.kind != "section" else ""
        return code(one.path), variable, one.kind, one.default, one.meaning

    return table(_HEADER, map(row, settings))


def _settings(model: type[BaseModel], name: str, path: str, preset: BaseModel | None) -> Iterator[Setting]:
    """A field, and all below it. `preset` is the default of its section, which beats the field's own."""
    field, meaning = model.model_fields[name], fields.meaning(model, name)
    value = getattr(preset, name) if preset else None if field.default_factory else field.default
    section = _section_in(field.annotation)
    if section is None:
        yield Setting(path, _kind(model, name, value), _default(value, not preset and field.is_required()), meaning)
        return
    container = get_origin(field.annotation)
    kind = "list of sections" if container is list else "map to sections" if container is dict else "section"
    yield Setting(path, kind, "", meaning)
    preset = value if isinstance(value, BaseModel) else None
    for inner in section.model_fields:
        yield from _settings(section, inner, f"{path}{_ENTRIES.get(container, '')}.{inner}", preset)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    candidates = (annotation, *get_args(annotation))
    return next((one for one in candidates if hasattr(one, "model_fields")), None)


def _kind(model: type[BaseModel], name: str, value: object) -> str:
    if isinstance(value, Address):
        return "host:port"
    schema = model.model_json_schema()["properties"][name]
    if isinstance(value, ByteSize):
        bounds = [f"{sign} {_size(schema[key])}" for key, sign in (("ge", "≥"), ("le", "≤")) if key in schema]
        return ", ".join(["size", *bounds])
    return fields.kind(schema)


def _default(value: object, is_required: bool) -> str:
    if isinstance(value, dict) and value:
        return code(*value)
    return fields.default(_size(value) if isinstance(value, ByteSize) else value, is_required)


def _size(amount: int) -> str:
    return next(f"{amount // size}{unit}" for unit, size in _UNITS.items() if amount % size == 0)
