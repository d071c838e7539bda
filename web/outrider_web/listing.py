"""What the lists share: their filter, and CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Query, Response

from outrider_core.spreadsheets import as_cell
from outrider_core.words import Grade, Scope, Status
from outrider_store.queries import Filter
from outrider_web.common import Text

Format = Literal["json", "csv"]


async def _read_filter(
    status: str = "",
    grade: str = "",
    q: Text = None,
    agent_id: Text = None,
    session_id: Text = None,
    environment: Text = None,
    tenant: Text = None,
    scopes: Annotated[str, Query(max_length=8_000)] = "",
    anomalous: bool = False,
    since: datetime | None = None,
    until: datetime | None = None,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1_000,
) -> Filter:
    """The trajectory filter.

    `status` and `grade` each take several words, joined by commas. `q` is part of a name, agent, user or session, or an
    id's first 6 digits or more. `scopes` takes `environment/tenant` pairs, each name percent-encoded, joined by commas.
    `anomalous` leaves out trajectories without an anomaly. A time without a zone is in UTC.
    """
    statuses, grades = _words("status", status, Status), _words("grade", grade, Grade)
    named = Filter(statuses, grades, (q or "").strip(), agent_id, session_id, environment, tenant, before, limit)
    return replace(
        named, scopes=_scopes(scopes), anomalous=anomalous, since_ns=_nanoseconds(since), until_ns=_nanoseconds(until)
    )


Wanted = Annotated[Filter, Depends(_read_filter)]


def _words[Word: StrEnum](name: str, given: str, words: type[Word]) -> tuple[Word, ...]:
    try:
        return tuple(words(word.strip().lower()) for word in given.split(",") if word.strip())
    except ValueError:
        raise HTTPException(400, f"{name} must be one or more of {', '.join(words)}") from None


def _scopes(given: str) -> tuple[Scope, ...]:
    pairs = [[unquote(name) for name in scope.split("/")] for scope in given.split(",") if scope]
    if any(len(pair) != 2 or "\0" in "".join(pair) for pair in pairs):
        raise HTTPException(400, "scopes must be environment/tenant pairs, each name percent-encoded, joined by commas")
    return tuple((environment, tenant) for environment, tenant in pairs)


def _nanoseconds(moment: datetime | None) -> int | None:
    if moment is None:
        return None
    return min(max(int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e9), 0), 2**63 - 1)


def as_csv(rows: Sequence[dict[str, Any]]) -> Response:
    text = csv_text([*rows[:1], *(row.values() for row in rows)])
    # Excel takes a file for UTF-8 only if it begins with the byte order mark.
    return Response(text.encode("utf-8-sig"), media_type="text/csv")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = " ".join(value)
    return as_cell(value) if isinstance(value, str) else value
