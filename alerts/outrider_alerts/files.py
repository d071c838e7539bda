"""The rules and their routes, as Prometheus, Alertmanager and Grafana load them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from outrider_alerts.agent_rules import agent_rules, error_rate
from outrider_alerts.budget_rules import OVER_BUDGET, STOP_OVER_BUDGET, budget_rules
from outrider_alerts.quality_rules import quality_rules
from outrider_alerts.rule import AGENT, STOP_LABEL, VALUE, Group, Rule, Series, quoted
from outrider_alerts.settings import AlertSettings, seconds
from outrider_alerts.sidecar_rules import sidecar_rules
from outrider_core.settings import Budget

Document = dict[str, Any]
_RECEIVER = "outrider-stop"
# Each agent is its own group, so none waits for another's. Repeats must come within the five hours that a hold lasts.
_TIMING = {"group_wait": "0s", "group_interval": "10s", "repeat_interval": "1h"}
_GRAFANA_TICK = 10  # seconds; it takes only multiples as intervals


@dataclass(frozen=True)
class Places:
    """Where the files' readers find each other."""

    public_url: str
    webhook_url: str
    grafana_folder: str
    prometheus_uid: str


class UnknownRule(ValueError):
    pass


def rule_groups(settings: AlertSettings, budgets: Sequence[Budget]) -> list[Group]:
    series = Series(settings.match)
    groups = [
        Group("outrider-budgets", settings.stop_interval, budget_rules(series, budgets)),
        Group("outrider-agents", "1m", agent_rules(series, settings)),
        # These read a week or two of samples.
        Group(
            "outrider-weekly",
            "2m",
            [error_rate(series, settings.error_rate), *quality_rules(series, settings.falling_scores)],
        ),
        Group("outrider-sidecar", "1m", sidecar_rules(series, settings)),
    ]
    known = {OVER_BUDGET, STOP_OVER_BUDGET, *(rule.name for group in groups for rule in group.rules)}
    if unknown := sorted(set(settings.disabled) - known):
        raise UnknownRule(f"no rule is called {', '.join(unknown)}; expected {', '.join(sorted(known))}")
    kept = (replace(group, rules=[one for one in group.rules if one.name not in settings.disabled]) for group in groups)
    return [group for group in kept if group.rules]


def _shared_fields(rule: Rule, settings: AlertSettings, places: Places, value: str) -> Document:
    annotations = {
        "summary": rule.summary,
        "description": rule.description.replace(VALUE, value),
        "runbook_url": f"{settings.runbook_url}#{rule.name.lower()}",
    }
    if "$labels.agent_id" in rule.description:
        annotations["trajectories_url"] = f"{places.public_url}/trajectories?q={{{{ $labels.agent_id | urlquery }}}}"
    labels = {"severity": rule.severity, **(STOP_LABEL if rule.stops else {})}
    return {"for": rule.pending, "labels": labels, "annotations": annotations}


def _prometheus_group(group: Group, settings: AlertSettings, places: Places) -> Document:
    rules = [
        {"alert": rule.name, "expr": rule.expression, **_shared_fields(rule, settings, places, VALUE)}
        for rule in group.rules
    ]
    return {"name": group.name, "interval": group.interval, "rules": rules}


def _alertmanager(settings: AlertSettings, places: Places) -> Document:
    matchers = [f"{label}={quoted(value)}" for label, value in STOP_LABEL.items()]
    route = {"receiver": _RECEIVER, "matchers": matchers, "group_by": ["alertname", *AGENT], **_TIMING}
    webhook = {
        "url": places.webhook_url,
        "send_resolved": True,
        "http_config": {"authorization": {"type": "Bearer", "credentials_file": settings.webhook_token_file}},
    }
    return {
        "route": {"receiver": "default", "routes": [route]},
        "receivers": [{"name": "default"}, {"name": _RECEIVER, "webhook_configs": [webhook]}],
    }


def _grafana_rule(rule: Rule, settings: AlertSettings, places: Places) -> Document:
    query = {"refId": "A", "expr": rule.expression, "instant": True, "range": False}
    # Any series fires, as in Prometheus: `up == 0` has the value 0.
    fires = {"refId": "B", "type": "math", "expression": "is_number($A) || is_nan($A) || is_inf($A)"}
    data = [
        {"refId": model["refId"], "datasourceUid": uid, "relativeTimeRange": {"from": 600, "to": 0}, "model": model}
        for uid, model in ((places.prometheus_uid, query), ("__expr__", fires))
    ]
    written = {
        "uid": _grafana_uid(rule.name),
        "title": rule.name,
        "condition": "B",
        "data": data,
        "noDataState": "OK",
        # Grafana's alert about a failed query keeps the rule's labels, and would read as an order to stop.
        "execErrState": "OK" if rule.stops else "Error",
        **_shared_fields(rule, settings, places, "$values.A.Value"),
    }
    if rule.stops:
        # On the rule, because a provisioned policy would replace the team's whole tree.
        group_by = ["grafana_folder", "alertname", *AGENT]
        written["notification_settings"] = {"receiver": _RECEIVER, "group_by": group_by, **_TIMING}
    return written


def _grafana_group(group: Group, settings: AlertSettings, places: Places) -> Document:
    return {
        "name": group.name,
        "folder": places.grafana_folder.replace("$", "$$"),
        "interval": f"{ceil(seconds(group.interval) / _GRAFANA_TICK) * _GRAFANA_TICK}s",
        "rules": [_grafana_rule(rule, settings, places) for rule in group.rules],
    }


def _grafana_alerting(groups: list[Group], settings: AlertSettings, places: Places) -> Document:
    webhook = {
        "url": places.webhook_url,
        "httpMethod": "POST",
        "authorization_scheme": "Bearer",
        "authorization_credentials": "$OUTRIDER_WEBHOOK_TOKEN",  # Grafana fills it in from its own environment
    }
    receiver = {"uid": _RECEIVER, "type": "webhook", "disableResolveMessage": False, "settings": webhook}
    written = {rule.name for group in groups for rule in group.rules}
    return {
        "apiVersion": 1,
        "contactPoints": [{"name": _RECEIVER, "receivers": [receiver]}],
        "groups": [_grafana_group(group, settings, places) for group in groups],
        # Grafana keeps a rule that has left the file, and the stop rule of a removed budget would go on stopping.
        "deleteRules": [
            {"orgId": 1, "uid": _grafana_uid(name)}
            for name in sorted({OVER_BUDGET, STOP_OVER_BUDGET, *settings.disabled} - written)
        ],
    }


def _grafana_uid(name: str) -> str:
    return f"outrider-{name.removeprefix('Outrider')}"


def alert_files(settings: AlertSettings, budgets: Sequence[Budget], places: Places) -> dict[str, Document]:
    groups = rule_groups(settings, budgets)
    return {
        "prometheus/outrider.rules.yml": {"groups": [_prometheus_group(group, settings, places) for group in groups]},
        "alertmanager/outrider.yml": _alertmanager(settings, places),
        "grafana/alerting/outrider.yml": _grafana_alerting(groups, settings, places),
    }
