"""What was spent, and whether each link of the set-up works."""

from collections.abc import Awaitable, Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from outrider_core.words import DAY_ZERO
from outrider_store.store import Store
from outrider_web.common import FOR_VIEWERS, Json, Text

_COLUMNS = {
    "day": "day",
    "agent": "agent_id",
    "model": "model",
    "user": "user_id",
    "environment": "environment",
    "tenant": "tenant",
}


def routes(store: Store, diagnose: Callable[[], Awaitable[list[Any]]]) -> APIRouter:
    router = APIRouter(prefix="/api", dependencies=FOR_VIEWERS)

    @router.get("/cost")
    def cost(
        by: str = "day",
        since: date | None = None,
        until: date | None = None,
        agent_id: Text = None,
        environment: Text = None,
        tenant: Text = None,
    ) -> Response:
        """Reports calls, tokens and cost as `rows`, from the ledger.

        `by` takes `day`, `agent`, `model`, `user`, `environment` or `tenant`, or several joined by commas. `since` and
        `until` are UTC days, and are included.
        """
        words = [word.strip() for word in by.split(",")]
        if not _COLUMNS.keys() >= set(words):
            raise HTTPException(400, f"by must be one or more of {', '.join(_COLUMNS)}")
        if since and until and since > until:
            raise HTTPException(400, "since must not be after until")
        columns = list(dict.fromkeys(_COLUMNS[word] for word in words))
        first, last = (since or DAY_ZERO) - DAY_ZERO, (until or datetime.now(UTC).date()) - DAY_ZERO
        rows = store.spend.report(
            columns, first.days, last.days, agent_id=agent_id, environment=environment, tenant=tenant
        )
        for row in rows:
            row["assumed_usd"] = round(row["assumed_usd"], 12) + 0.0
            unknown = row["unpriced_calls"] and round(row["cost_usd"], 12) == 0
            row["cost_usd"] = None if unknown else round(row["cost_usd"], 12) + 0.0
            if "day" in row:
                row["day"] = (DAY_ZERO + timedelta(row["day"])).isoformat()
        return Json({"rows": sorted(rows, key=lambda row: (row.get("day", ""), -(row["cost_usd"] or 0)))})

    @router.get("/doctor")
    async def doctor() -> Response:
        """Checks each link of the set-up. Each of the `checks` has a `name`, a `state`, a `finding` and a `fix`."""
        return Json({"checks": await diagnose()})

    return router
