"""What an encoded resource and instrumentation scope say about who sent a span or a log record."""

import re
from typing import NamedTuple

from outrider_core.dialects.values import as_name
from outrider_core.wire import InstrumentationScope, Resource, plain_attributes

_BANDS = re.compile(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*")


class Sender(NamedTuple):
    service: str
    environment: str
    version: str
    bands: tuple[int, int] | None


def read_resource(encoded: bytes) -> Sender:
    found = plain_attributes(Resource.FromString(encoded).attributes)
    return Sender(
        as_name(found.get("service.name")) or "unknown_service",
        as_name(found.get("deployment.environment.name") or found.get("deployment.environment")),
        as_name(found.get("service.version")),
        read_bands(found.get("outrider.grade.bands")),
    )


def read_source(encoded: bytes) -> str:
    return as_name(InstrumentationScope.FromString(encoded).name.decode(errors="replace"))


def read_bands(text: object) -> tuple[int, int] | None:
    match = _BANDS.fullmatch(text) if isinstance(text, str) else None
    return (int(match[1]), int(match[2])) if match else None
