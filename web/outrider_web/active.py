"""What is running now: trajectories with their open transactions, and model calls in flight."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from outrider_control.budgets import Budgets
from outrider_control.ledger import WINDOWS
from outrider_control.limits import in_scope, uses
from outrider_control.tab import Tab
from outrider_core.assembly.run import Marks, Run
from outrider_core.assembly.summary import Summary
from outrider_core.settings import Budget, CoreSettings
from outrider_core.step import Step
from outrider_core.view import View, describe_summary
from outrider_core.words import Grade
from outrider_store.queries import Filter
from outrider_store.store import Store
from outrider_web.common import FOR_VIEWERS, Json
from outrider_web.listing import Format, Wanted, as_csv

Row = dict[str, Any]
_BURN_SECONDS = 60
_MOST_TRANSACTIONS = 100
_CSV_OF_TRAJECTORY = ("id", "name", "status", "grade", "user_id", "session_id", "cost_usd", "usd_per_minute")
_CSV_OF_TRANSACTION = ("name", "kind", "steps", "agents", "llm_calls", "elapsed_seconds")


def routes(store: Store, settings: CoreSettings, budgets: Budgets) -> APIRouter:
    router = APIRouter(prefix="/api", dependencies=FOR_VIEWERS)

    def read(wanted: Filter, offset: int, now: float) -> tuple[list[Row], dict[str, int]]:
        found, grades = store.queries.busiest(wanted, offset)
        rows = [
            _describe(summary, steps, settings, now) | {"budget": list(own_limits(summary, steps, now))}
            for summary, steps in found
        ]
        rows.sort(key=lambda row: row["steps"], reverse=True)
        return rows, {grade: grades.get(grade, 0) for grade in Grade}

    def own_limits(summary: Summary, steps: list[Step], now: float) -> Iterator[Row]:
        if not budgets.budgets:
            return
        run = Run(summary.id, Marks.of_stored(summary, now), steps=steps)
        tab = Tab(run.trajectory, budgets.ledger.assumed)
        tab.catch_up(run.owners(settings))
        for use in uses(run, tab, budgets.budgets, settings):
            seconds = use.seconds + max(now - summary.end_ns / 1e9, 0) * use.clock_runs
            for unit, used in (
                ("usd", use.usd),
                ("tokens", use.tokens),
                ("llm_calls", use.calls),
                ("seconds", seconds),
            ):
                yield _limit(use.budget, f"{unit}_per_trajectory", used)

    def nearest_limit(row: Row, now: float) -> Row | None:
        scope = row["environment"], row["tenant"]
        windows = [
            _limit(budget, window, budgets.ledger.spent((*scope, row["agent_id"]), window, now))
            for budget in budgets.budgets
            if in_scope(budget, scope) and budget.agent in (None, row["agent_id"])
            for window in WINDOWS
        ]
        limits = [limit for limit in row["budget"] + windows if limit["allowed"] is not None]
        return max(limits, key=lambda limit: limit["share"], default=None)

    @router.get("/active")
    async def active(
        wanted: Wanted, offset: Annotated[int, Query(ge=0, lt=2**31)] = 0, format: Annotated[Format, Query()] = "json"
    ) -> Response:
        """Lists running and waiting `trajectories`, most steps first, with their open transactions and nearest limit.

        `total` and `grades` count them all, and `offset` skips to a later page.
        """
        now = time.time()
        rows, grades = await asyncio.to_thread(read, wanted, offset, now)
        if format == "csv":
            return await asyncio.to_thread(as_csv, list(_csv_rows(rows)))
        for row in rows:
            row["budget"] = nearest_limit(row, now)  # here, because the ledger belongs to the event loop
        total = sum(grades[grade] for grade in set(wanted.grades or Grade))
        return Json({"trajectories": rows, "total": total, "grades": grades})

    @router.get("/calls")
    def calls_in_flight(wanted: Wanted) -> Response:
        """Lists the model `calls` in flight, oldest first."""
        now, calls = time.time(), []
        for summary, steps in store.queries.calling(wanted):
            run = Run(summary.id, Marks.of_stored(summary, now), steps=steps)
            calls += [
                {
                    "id": call.id.hex(),
                    "model": call.model or call.name,
                    "agent_id": run.owners(settings).best(call),
                    "elapsed_seconds": _since(call.start, now),
                    "trajectory": describe_summary(summary),
                }
                for call in run.trajectory.calls_in_flight()
            ]
        return Json({"calls": sorted(calls, key=lambda call: call["elapsed_seconds"], reverse=True)})

    return router


def _since(start_ns: int, now: float) -> float:
    return round(max(now - start_ns / 1e9, 0), 3)


def _limit(budget: Budget, name: str, used: float) -> Row:
    allowed = getattr(budget, name)
    return {"limit": name, "used": used, "allowed": allowed, "share": used / allowed if allowed else 1}


def _describe(summary: Summary, steps: list[Step], settings: CoreSettings, now: float) -> Row:
    view = View(summary.id, steps, [], settings)
    cards, known = view.transactions(), view.trajectory.steps
    agents_below = Counter(card["parent_id"] for card in cards if card["kind"] == "agent")
    running = [card for card in cards if card["status"] in ("running", "waiting", "unknown")]
    elapsed = _since(summary.start_ns, now)
    burnt = sum(call.cost or 0 for call in view.trajectory.calls.values() if _since(call.end, now) <= _BURN_SECONDS)

    def row(card: Row) -> Row:
        step = known.get(bytes.fromhex(card["id"]))
        return {name: card[name] for name in ("id", "name", "kind", "status", "llm_calls", "cost_usd")} | {
            "steps": len(card["steps"]),
            "agents": agents_below[card["id"]],
            "elapsed_seconds": _since(step.start, now) if step else elapsed,
        }

    return (
        describe_summary(summary)
        | {
            "steps": sum(len(card["steps"]) for card in cards),  # the open ones too
            "elapsed_seconds": elapsed,
            "usd_per_minute": round(burnt * 60 / min(max(elapsed, 1), _BURN_SECONDS), 12),
            "running": len(running),
            "transactions": [row(card) for card in running[:_MOST_TRANSACTIONS]],
        }
    )


def _csv_rows(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        shared = {name: row[name] for name in _CSV_OF_TRAJECTORY}
        for card in row["transactions"] or [{}]:
            yield shared | {f"transaction_{name}": card.get(name) for name in _CSV_OF_TRANSACTION}
