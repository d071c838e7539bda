"""An alert rule, before it is written for Prometheus or for Grafana."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from outrider_core.catalogue import SCOPE_LABELS, Metric

AGENT = ("agent_id", *SCOPE_LABELS)
STOP_LABEL = {"outrider_action": "stop"}
# Prometheus and Grafana differ only in their word for the value.
VALUE = "$value"


@dataclass(frozen=True)
class Rule:
    name: str
    expression: str  # gives a series for each alert, and none otherwise
    severity: Literal["warning", "critical"]
    summary: str
    description: str  # a Go template
    pending: str = "0s"
    stops: bool = False


@dataclass(frozen=True)
class Group:
    name: str
    interval: str
    rules: list[Rule]


def quoted(value: str) -> str:
    # JSON's escapes are PromQL's too, but for the surrogate pairs that ensure_ascii would write.
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Series:
    """Writes selectors that all carry the configured labels."""

    match: Mapping[str, str]

    def named(self, name: str, *matchers: str, **equal: str) -> str:
        inside = [*(f"{label}={quoted(value)}" for label, value in {**self.match, **equal}.items()), *matchers]
        return f"{name}{{{', '.join(inside)}}}" if inside else name

    def of(self, metric: Metric, *matchers: str, **equal: str) -> str:
        return self.named(metric.name, *matchers, **equal)

    def increase(self, metric: Metric, span: str, by: tuple[str, ...] = AGENT, **equal: str) -> str:
        """`span` is what follows the selector, such as `[7d] offset 1h`."""
        return summed(f"increase({self.of(metric, **equal)}{span})", by)


def summed(expression: str, by: tuple[str, ...] = AGENT) -> str:
    return f"sum by ({', '.join(by)}) ({expression})"
