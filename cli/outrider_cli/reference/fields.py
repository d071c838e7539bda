"""Puts a field of a setting, a query or a body into words."""

import ast
import inspect
import json
import sys
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from outrider_cli.reference.markdown import code, required

Schema = dict[str, Any]
_FORMATS = {
    "password": "secret",
    "uri": "URL",
    "file-path": "file",
    "path": "path",
    "date": "day",
    "date-time": "time",
}
_TYPES = {"string": "text", "boolean": "true or false"}
_BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}
_LENGTHS = {"maxLength": "characters", "maxItems": "entries", "maxProperties": "entries"}


def meaning(model: type[BaseModel], field: str) -> str:
    """The string below the field. pydantic can read those too, but would do so at every start."""
    owner = next(one for one in model.__mro__ if field in inspect.get_annotations(one))
    return required(_docstrings(owner.__module__).get((owner.__name__, field)), f"{owner.__name__}.{field}")


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    found = {}
    for owner in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(owner, ast.ClassDef):
            for pair in pairwise(owner.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=field)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[owner.name, field] = text
    return found


def kind(schema: Schema) -> str:
    """The type and the bounds in a JSON schema. Of a union, the first member is the one that people write."""
    schema = schema | schema.get("anyOf", [{}])[0]
    if "enum" in schema:
        return " or ".join(map(code, schema["enum"]))
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    match schema.get("type", "object"):
        case "array":
            name = f"list of {kind(schema['items'])}"
        case "object":
            values = next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))
            name = f"map to {kind(values)}" if values else "objects"
        case plain:
            name = _TYPES.get(plain, plain)
    bounds = [f"{sign} {schema[key]:,}".removesuffix(".0") for key, sign in _BOUNDS.items() if key in schema]
    bounds += [f"up to {schema[key]:,} {unit}" for key, unit in _LENGTHS.items() if key in schema]
    return ", ".join([name, *bounds])


def default(value: object, is_required: bool = False) -> str:
    if is_required:
        return "required"
    if value in (None, "", (), [], {}):
        return ""
    return code(json.dumps(value).removesuffix(".0") if isinstance(value, bool | float) else value)
