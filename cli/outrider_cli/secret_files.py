"""Any secret setting can name a file instead: `store.url_file`, or `OUTRIDER_OPERATOR_TOKEN_FILE`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, SecretStr

from outrider_access.secrets import UnusableSecret
from outrider_access.settings import SecretFile
from outrider_cli.errors import Problem

_SUFFIX = "_file"


def file_variables(prefix: str, shape: type[BaseModel]) -> dict[str, str]:
    """Those at the top level, where the reader of variables looks for its own fields alone."""
    keys = (name + _SUFFIX for name in shape.model_fields if SecretStr in types_under(shape, name))
    return {key: path for key in keys if (path := os.environ.get(prefix + key.upper()))}


def with_files_read(values: Any, shape: Any, where: str) -> Any:
    """`where` begins each error. Whatever is not the file of a secret is left for the settings to judge."""
    if isinstance(values, list):
        return [with_files_read(one, shape, f"{where}{number}.") for number, one in enumerate(values)]
    if not isinstance(values, dict):
        return values
    read = {}
    for key, value in values.items():
        name = str(key).removesuffix(_SUFFIX)
        if name == key or SecretStr not in types_under(shape, name):
            sections = [one for one in types_under(shape, key) if _is_section(one)]
            read[key] = with_files_read(value, sections[0], f"{where}{key}.") if sections else value
        elif name in values:
            raise Problem(f"{where}{key}: give either this or `{name}`")
        else:
            try:
                read[name] = SecretFile(Path(str(value)).expanduser())
            except UnusableSecret as error:
                raise Problem(f"{where}{key}: {error}") from None
    return read


def _is_section(shape: Any) -> bool:
    return get_origin(shape) is dict or hasattr(shape, "model_fields")


def types_under(section: Any, key: str) -> list[Any]:
    if get_origin(section) is dict:
        return list(_unwrapped(get_args(section)[1]))
    field = section.model_fields.get(key)
    return list(_unwrapped(field.annotation)) if field else []


def _unwrapped(annotation: Any) -> Iterator[Any]:
    """Looks through unions, sequences and `Annotated`."""
    if _is_section(annotation) or not get_args(annotation):
        yield annotation
    else:
        for inner in get_args(annotation):
            yield from _unwrapped(inner)
