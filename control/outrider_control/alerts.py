"""Acts on the webhooks of Alertmanager and Grafana."""

import asyncio
import logging
from dataclasses import replace
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt

from outrider_control.audit import Audit
from outrider_control.holds import Holds, hold_id
from outrider_control.ports import Ports
from outrider_control.relay import Relay
from outrider_control.results import Result
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.dialects.values import as_name
from outrider_store.database import StoreError
from outrider_store.orders import Hold

log = logging.getLogger(__name__)

# Longer than Alertmanager's default of four hours between repeats.
_HOLD_SECONDS = 5 * 3_600
# Longer than its default of five minutes between tries.
_RETRY_SECONDS = 600
# Grafana keeps a rule's labels on the alerts that say it could not run the rule.
_NOT_A_FINDING = ("DatasourceError", "DatasourceNoData")


class Alert(BaseModel):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    annotations: dict[str, str] | None = None
    starts_at: str = Field("", alias="startsAt")
    ends_at: str = Field("", alias="endsAt")
    fingerprint: str = ""


class Webhook(BaseModel):
    alerts: list[Alert] = Field(max_length=10_000)
    """As Alertmanager and Grafana send them. Each needs `status` and `labels`."""
    truncated: NonNegativeInt | None = Field(None, alias="truncatedAlerts", lt=2**63)
    """How many the sender left out. They are counted and logged, and stop nothing."""


def _is_no_later(one: str, other: str) -> bool:
    try:
        return datetime.fromisoformat(one) <= datetime.fromisoformat(other)
    except ValueError, TypeError:
        return False


class Alerts:
    def __init__(self, holds: Holds, relay: Relay, audit: Audit, ports: Ports) -> None:
        self._holds = holds
        self._relay = relay
        self._audit = audit
        self._ports = ports

    async def receive(self, webhook: Webhook) -> list[str]:
        """What was done about each alert."""
        earlier_ends: dict[str, float] = {}
        try:
            return await self._receive(webhook, earlier_ends)
        except StoreError:
            self._hold_until_retry(earlier_ends)
            raise

    async def _receive(self, webhook: Webhook, earlier_ends: dict[str, float]) -> list[str]:
        results = await asyncio.gather(*(self._act(alert, earlier_ends) for alert in webhook.alerts))
        for result in results:
            self._ports.count(catalogue.ALERTS_RECEIVED, (result,), 1)
        if webhook.truncated:
            self._ports.count(catalogue.ALERTS_RECEIVED, ("truncated",), webhook.truncated)
            log.warning(
                "%d alerts were left out of a webhook, and stop nothing: set max_alerts to 0", webhook.truncated
            )
        await self._holds.save()
        return results

    def _hold_until_retry(self, earlier_ends: dict[str, float]) -> None:
        """Alertmanager never reports the end of an alert that it could not deliver. It only stops trying."""
        self._holds.change(
            replace(hold, until=max(end, time.time() + _RETRY_SECONDS))
            for its_id, end in earlier_ends.items()
            if (hold := self._holds.get(its_id))
        )

    def _is_exempt_anywhere(self, agent: str) -> bool:
        return any((one.source, one.kind, one.subject) == ("exemption", "agent", agent) for one in self._holds.listed())

    async def _act(self, alert: Alert, earlier_ends: dict[str, float]) -> str:
        """For a hold that it makes or renews, notes in `earlier_ends` when that would have ended."""
        labels, notes = alert.labels, alert.annotations or {}
        agent, name = as_name(labels.get("agent_id")), as_name(labels.get("alertname")) or "an alert"
        if labels.get("outrider_action") != "stop":
            return "ignored"
        scope = [
            None if labels.get("outrider_scope") == "all" else as_name(labels.get(key))
            for key in catalogue.SCOPE_LABELS
        ]
        its_id = hold_id("alert", alert.fingerprint or sorted(labels.items()), agent, scope)
        known, who = self._holds.get(its_id), f"alert {name}"
        if alert.status == "resolved":
            # A retry, or a peer of the sender, may report an end after the alert has fired anew.
            ended_earlier = known and _is_no_later(alert.ends_at, known.episode)
            if known and ended_earlier and not _is_no_later(known.episode, alert.starts_at):
                return "ignored"
            self._holds.change(remove=[its_id])
            if known and not known.lifted:
                await self._audit.note(who, "unblock", f"agent {agent}", "the alert resolved", "lifted")
            return "resolved"
        could_not_run = any(word in notes.get("grafana_state_reason", "") for word in ("Error", "NoData"))
        if not agent or catalogue.OTHER in (agent, *scope) or name in _NOT_A_FINDING or could_not_run:
            log.warning("the stop alert %r was ignored: it names no agent, or reports a fault of its data source", name)
            return "ignored"

        reason = as_name(f"{name}: {notes['summary']}" if "summary" in notes else name)
        until, episode = time.time() + _HOLD_SECONDS, as_name(alert.starts_at)
        # Alertmanager moves the start back when a second Prometheus reports the same alert.
        if known and _is_no_later(episode, known.episode):
            episode = known.episode
        repeated = known is not None and known.episode == episode
        hold = (
            known if known and repeated else Hold(its_id, "agent", agent, "alert", reason, "alert", scope[0], scope[1])
        )
        earlier_ends.setdefault(its_id, hold.until or 0)
        self._holds.change([replace(hold, until=until, episode=episode)])
        # An alert about every scope would stop the runs of the one scope that an operator has let through.
        let_through = repeated and None in scope and self._is_exempt_anywhere(agent)
        if hold.lifted or let_through or self._holds.is_exempt(agent, *scope):
            return "repeated" if repeated else "ignored"
        if not repeated:
            await self._audit.note(who, "block", f"agent {agent}", reason, "held")
        answers = await self._relay.stop_agent(agent, scope[0], scope[1], who, reason, "alert")
        if any(answer.result is not Result.NO_TARGET for answer in answers.values()):
            return "stopped"
        if not repeated:
            log.warning(
                "the stop alert %r matched no running trajectory of %r in %r; the agent is held", name, agent, scope
            )
        return "repeated" if repeated else "unmatched"
