"""What `outrider doctor` is told: each link of the set-up, as the running sidecar sees it."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from outrider_cli.reloading import Reloader
from outrider_cli.render import dollars
from outrider_control.control import Control
from outrider_control.limits import in_scope
from outrider_core import catalogue
from outrider_core.settings import Budget
from outrider_core.words import DAY
from outrider_receiver.receiver import Receiver
from outrider_receiver.records import Signal
from outrider_store.database import StoreError
from outrider_store.queries import Filter
from outrider_store.store import Store

_SCRAPE_SECONDS = 300
_SAVE_SECONDS = 5


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "warn", "fail"]
    finding: str
    fix: str = ""


def _some(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    return ", ".join(ordered[:8]) + (f" and {len(ordered) - 8} more" if len(ordered) > 8 else "")


def _describe(budget: Budget) -> str:
    scope = "".join(
        f" in {key} {value!r}" for key, value in budget if key in catalogue.SCOPE_LABELS and value is not None
    )
    return (budget.agent or "every agent") + scope


class Diagnosis:
    def __init__(self, receiver: Receiver, control: Control, store: Store, configuration: Reloader) -> None:
        self._reloader = configuration
        self._receiver = receiver
        self._control = control
        self._store = store

    async def run(self) -> list[Check]:
        today = int(time.time() // DAY)
        # So that spans which have just arrived are not taken for unrecognised ones.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._control.ports.saved(), _SAVE_SECONDS)
        checks = [self._spans(), await self._tempo(), self._prometheus(), self._sdks(), self._configuration()]
        if self._store.is_shared:
            checks.append(self._replicas())
        repair = "Check the database and its disk. Spans wait meanwhile."
        try:
            by = ("day", "environment", "tenant", "agent_id", "model")
            spend = await asyncio.to_thread(self._store.spend.report, by, today - 30, today)
            latest, _ = await asyncio.to_thread(self._store.queries.summaries, Filter(limit=1_000))
        except StoreError as error:
            return [*checks, Check("store", "fail", str(error), repair)]
        if self._receiver.pipeline.store_fails:
            checks.append(Check("store", "fail", "it can be read, but nothing is saved; the log says why", repair))
        seen = {(one.environment, one.tenant, one.agent_id) for one in latest} | {
            (row["environment"], row["tenant"], row["agent_id"]) for row in spend
        }
        checks.insert(1, self._dialects(len(latest), sum(one.llm_calls for one in latest)))
        return [*checks, self._budgets(seen), _prices([row for row in spend if row["day"] >= today - 1])]

    def _total(self, metric: catalogue.Metric, *first_labels: str) -> int:
        counters = self._receiver.health.counters.items()
        return int(
            sum(n for (its, labels), n in counters if its is metric and labels[: len(first_labels)] == first_labels)
        )

    def _spans(self) -> Check:
        received, denied = self._total(catalogue.RECEIVED, "traces"), self._total(catalogue.REFUSED, "denied")
        journal = self._receiver.journal
        if journal.size > 0.8 * journal.limit:
            fix = "Fix forwarding or the store, or raise journal.max_size. When it is full, senders are refused."
            return Check("spans", "fail", f"the journal is {journal.size / journal.limit:.0%} full", fix)
        if denied:
            fix = "Give senders the ingest token: OTEL_EXPORTER_OTLP_HEADERS='authorization=Bearer%20TOKEN'."
            return Check(
                "spans", "warn" if received else "fail", f"{received:,} arrived, {denied:,} requests were denied", fix
            )
        reasons = ("malformed", "too_large", "unsupported")
        if refused := [f"{n:,} {reason}" for reason in reasons if (n := self._total(catalogue.REFUSED, reason))]:
            fix = "Match the sender's protocol to the port, use gzip or no compression, or raise max_request_size."
            finding = f"{received:,} arrived, and requests were refused: {', '.join(refused)}"
            return Check("spans", "warn" if received else "fail", finding, fix)
        if not received:
            fix = "Point OTEL_EXPORTER_OTLP_ENDPOINT, or the Collector's exporter, at --otlp-grpc or --otlp-http."
            return Check("spans", "fail", "none has arrived since the start", fix)
        return Check("spans", "ok", f"{received:,} have arrived since the start")

    def _dialects(self, trajectories: int, calls: int) -> Check:
        if calls:
            return Check("dialects", "ok", f"{calls:,} model calls in the latest {trajectories:,} trajectories")
        fix = "Instrument the model client, or name your own keys under `attributes` and `span_names`."
        received = self._total(catalogue.RECEIVED, "traces")
        return Check("dialects", "fail" if received else "warn", "no span has been recognised as a model call", fix)

    async def _tempo(self) -> Check:
        forwarder = self._receiver.forwarder
        if not forwarder.delivers(Signal.TRACES):
            return Check("tempo", "warn", "nothing is forwarded", "Start with --forward grpc://tempo:4317.")
        if problem := await forwarder.problem():
            return Check("tempo", "fail", problem, "Check forward.endpoint, its headers and TLS. Spans wait meanwhile.")
        if refused := self._total(catalogue.FORWARD_REFUSED):
            fix = "The log says why. They are kept under refused/ in the data directory."
            return Check("tempo", "warn", f"it refused {refused:,} items for good", fix)
        return Check("tempo", "ok", f"it has accepted {self._total(catalogue.FORWARDED, 'traces'):,} spans")

    def _prometheus(self) -> Check:
        scraped_at = self._receiver.exposition.scraped_by_prometheus_at
        if scraped_at and time.time() - scraped_at < _SCRAPE_SECONDS:
            return Check("prometheus", "ok", f"it scraped {time.time() - scraped_at:.0f} s ago")
        fix = "Add the web port as a scrape target. On another host it needs --web 0.0.0.0:4380."
        return Check("prometheus", "warn", "no scrape in the last five minutes", fix)

    def _sdks(self) -> Check:
        sdks = self._control.connected()
        if not sdks:
            fix = "Call outrider.init() with OUTRIDER_CONTROL set. Without an SDK, only the gate can stop an agent."
            return Check("sdks", "warn", "none is connected", fix)
        if unable := [f"{sdk.service} ({library})" for sdk in sdks for library in sdk.cannot_cut]:
            fix = "Upgrade the SDK, or go back to a version of that library that it knows."
            return Check("sdks", "warn", f"calls cannot be cut in {_some(unable)}", fix)
        return Check("sdks", "ok", f"{len(sdks)} connected, from {_some(sdk.service for sdk in sdks)}")

    def _replicas(self) -> Check:
        peers = self._control.peers
        if odd := peers.with_other_secrets():
            fix = "Set OUTRIDER_STOP_KEY and each OUTRIDER_*_TOKEN alike on all. Where unset, each makes its own."
            return Check("replicas", "fail", f"{len(odd)} of the others have other tokens or another stop key", fix)
        if doubted := peers.doubted():
            fix = "Their open trajectories are taken over after 15 s. Their journals wait for their return."
            return Check("replicas", "warn", f"{len(doubted)} of {len(peers.about) + 1} do not answer", fix)
        return Check("replicas", "ok", f"{len(peers.about) + 1} running")

    def _configuration(self) -> Check:
        if self._reloader.problem:
            return Check("configuration", "fail", self._reloader.problem, "Fix the file. The old one is in force.")
        return Check("configuration", "ok", "loaded")

    def _budgets(self, seen: set[tuple[str, str, str]]) -> Check:
        budgets = self._control.budgets
        seen |= set(budgets.ledger.accounts)
        idle = [
            _describe(budget)
            for budget in budgets.budgets
            if not any(budget.agent in (None, account[2]) and in_scope(budget, account[:2]) for account in seen)
        ]
        if idle:
            fix = f"Check the name and the scope. Agents seen: {_some(account[2] for account in seen) or 'none'}."
            return Check("budgets", "warn", f"no agent matches the budget for {_some(idle)}", fix)
        return Check("budgets", "ok", f"{len(budgets.budgets)} in force")


def _prices(spend: list[dict[str, Any]]) -> Check:
    unpriced = [row for row in spend if row["unpriced_calls"]]
    if not unpriced:
        return Check("prices", "ok", "every call since yesterday has a price")
    calls, models = sum(row["unpriced_calls"] for row in unpriced), _some(row["model"] for row in unpriced)
    finding = f"no price for {calls:,} of the calls since yesterday: {models}"
    fix = "Add the model under prices.aliases or prices.models. If its calls have no usage, stream with include_usage."
    assumed = dollars(sum(row["assumed_usd"] for row in unpriced))
    return Check("prices", "warn", f"{finding}; budgets count them as {assumed}", fix)
