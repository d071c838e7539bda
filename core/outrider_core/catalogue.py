"""Every metric that Outrider serves. The receiver, the dashboards, the alerts and the docs all read this."""

from dataclasses import dataclass
from typing import Literal

SCOPE_LABELS = ("environment", "tenant")
# Past these, further values fold into OTHER.
MAX_LABEL_VALUES = 1_000
MAX_LABEL_SETS = 10_000
OTHER = "other"
# Labels whose values are Outrider's own few words. They never fold.
CLOSED_LABELS = frozenset({"outcome", "status", "direction", "grade", "reason", "result", "limit", "action", "kind"})


@dataclass(frozen=True, eq=False)
class Metric:
    name: str  # as exposed: a counter's ends in _total
    type: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


Labels = tuple[str, ...]
# A value of one series.
Reading = tuple[Metric, Labels, float]

CATALOGUE: dict[str, Metric] = {}


def _own(name: str, type: Literal["counter", "gauge"], help: str, *labels: str) -> Metric:
    return CATALOGUE.setdefault(name, Metric(name, type, help, labels))


def _counter(name: str, help: str, *labels: str) -> Metric:
    return _own(name, "counter", help, *SCOPE_LABELS, *labels)


def _gauge(name: str, help: str, *labels: str) -> Metric:
    return _own(name, "gauge", help, *SCOPE_LABELS, *labels)


def _histogram(name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Metric:
    return CATALOGUE.setdefault(name, Metric(name, "histogram", help, (*SCOPE_LABELS, *labels), buckets))


_TOKENS = (16, 64, 256, 1_000, 2_000, 4_000, 8_000, 16_000, 32_000, 64_000, 128_000, 200_000, 500_000, 1e6, 2e6)
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1_200, 1_800, 3_600)

INVOCATIONS = _counter(
    "agent_invocations_total",
    "Agent invocations, by outcome: success, partial, error or stopped.",
    "agent_id",
    "outcome",
)
TOOL_CALLS = _counter(
    "agent_tool_calls_total", "Tool calls, by status: ok or error.", "agent_id", "tool_name", "status"
)
TOKENS = _histogram(
    "agent_tokens_consumed",
    "Tokens per model call. Input includes the cache, and output includes reasoning.",
    _TOKENS,
    "agent_id",
    "model",
    "direction",
)
LATENCY = _histogram(
    "agent_response_latency_seconds",
    "Duration of each invocation, by the model of its last call.",
    _SECONDS,
    "agent_id",
    "model",
)
COST = _counter("agent_cost_usd_total", "Cost of the priced model calls, in US dollars.", "agent_id", "model")
ACTIVE = _gauge("agent_trajectories_active", "Trajectories that are running or waiting.", "grade")
LOOPING = _gauge("agent_trajectories_looping", "Active trajectories that have gone into a loop.", "agent_id")
TRAJECTORIES = _counter("agent_trajectories_total", "Trajectories that ended.", "agent_id", "grade", "status")
SESSIONS = _counter("agent_sessions_total", "Sessions begun. One that was idle for 30 minutes counts anew.", "agent_id")
LLM_CALLS = _counter(
    "agent_llm_calls_total", "Model calls, by status: ok, error or stopped.", "agent_id", "model", "status"
)
UNPRICED = _counter(
    "agent_unpriced_calls_total",
    "Model calls missing from the cost, by reason: unknown_model or no_usage.",
    "agent_id",
    "model",
    "reason",
)
CACHE_TOKENS = _counter(
    "agent_cache_tokens_total",
    "Input tokens that went through the prompt cache, by direction: read or write.",
    "agent_id",
    "model",
    "direction",
)
CACHE_SAVINGS = _counter(
    "agent_cache_savings_usd_total",
    "What calls would have cost more without the prompt cache, in US dollars.",
    "agent_id",
    "model",
)
CACHE_SURCHARGE = _counter(
    "agent_cache_surcharge_usd_total",
    "What calls cost more because they wrote the prompt cache, in US dollars.",
    "agent_id",
    "model",
)
ANOMALIES = _counter(
    "agent_anomalies_total",
    "Anomalous trajectories, by reason: failed, stopped, loop, slow, costly or session_tokens.",
    "agent_id",
    "reason",
)
VERSION_INVOCATIONS = _counter(
    "agent_version_invocations_total",
    "Agent invocations, by the agent's version or else its service's.",
    "agent_id",
    "version",
)

_SCORES = (0, 0.25, 0.5, 0.75, 0.9)
SCORES = _histogram(
    "agent_outcome_score",
    "Automatic scores from 0 to 1: of rules, the judge and evaluation events.",
    _SCORES,
    "agent_id",
    "judge",
    "criterion",
    "rubric",
)
FEEDBACK_SCORES = _histogram(
    "agent_feedback_score", "Feedback scores from 0 to 1, by kind: explicit or inferred.", _SCORES, "agent_id", "kind"
)
FEEDBACK = _counter("agent_feedback_total", "Feedback, with or without a score.", "agent_id", "kind", "signal")
OUTCOME_BYTES = _own("outrider_outcomes_bytes", "gauge", "Size of the outcome log.")
JUDGE_CALLS = _own(
    "outrider_judge_calls_total",
    "counter",
    "The judge's attempts, by result: scored, nonsense, timeout, rate_limited, unavailable or capped.",
    "result",
)
JUDGE_BACKLOG = _own("outrider_judge_backlog", "gauge", "Records that wait for the judge, on all replicas.")
JUDGE_SPENT = _own("outrider_judge_spent_usd", "gauge", "What counts against the judge's cap today, on all replicas.")
JUDGE_LIMIT = _own("outrider_judge_limit_usd", "gauge", "The judge's daily cap.")

BUILD = _own("outrider_build_info", "gauge", "Always 1.", "version")
RECEIVED = _own(
    "outrider_received_items_total", "counter", "Spans, log records and data points accepted.", "signal", "transport"
)
REJECTED = _own(
    "outrider_rejected_items_total",
    "counter",
    "Items answered as rejected, by reason: invalid or no_destination.",
    "signal",
    "reason",
)
REFUSED = _own(
    "outrider_refused_requests_total",
    "counter",
    "OTLP requests refused whole, by reason: malformed, too_large, unsupported, denied or busy.",
    "reason",
)
JOURNAL_BYTES = _own("outrider_journal_bytes", "gauge", "Size of the journal.")
JOURNAL_LIMIT = _own("outrider_journal_limit_bytes", "gauge", "Size at which the journal is full.")
JOURNAL_DAMAGED = _own("outrider_journal_damaged_bytes_total", "counter", "Journal bytes skipped as unreadable.")
ASSEMBLY_LAG = _own("outrider_assembly_lag_seconds", "gauge", "Age of the oldest request that the store lacks.")
FAULTS = _own("outrider_faults_total", "counter", "Spans or traces that a fault in Outrider left uncounted.")
STORE_FAILURES = _own("outrider_store_failures_total", "counter", "Failed store operations. Each is tried again.")
STORE_BYTES = _own("outrider_store_bytes", "gauge", "Size of the stored trajectories.")
FORWARDED = _own("outrider_forwarded_items_total", "counter", "Items that the destination accepted.", "signal")
FORWARD_FAILURES = _own(
    "outrider_forward_failures_total", "counter", "Failed forwarding attempts. Each is tried again.", "signal"
)
FORWARD_REFUSED = _own(
    "outrider_forward_refused_items_total", "counter", "Items that the destination refused for good.", "signal"
)
FORWARD_DROPPED = _own(
    "outrider_forward_dropped_bytes_total", "counter", "Bytes given up under journal.when_full: drop.", "signal"
)
FORWARD_BACKLOG = _own("outrider_forward_backlog_bytes", "gauge", "Bytes that wait to be forwarded.", "signal")
FORWARD_LAG = _own("outrider_forward_lag_seconds", "gauge", "Age of the oldest request not yet forwarded.", "signal")
SAMPLED_TRAJECTORIES = _own(
    "outrider_sampling_trajectories_total",
    "counter",
    "Trajectories that ended under sampling, by decision (kept or dropped) and reason.",
    "decision",
    "reason",
)
SAMPLED_SPANS = _own(
    "outrider_sampling_spans_total", "counter", "Spans that sampling kept or dropped.", "decision", "reason"
)
SAMPLED_BYTES = _own(
    "outrider_sampling_bytes_total", "counter", "Bytes of OTLP that sampling kept or dropped.", "decision", "reason"
)
SPOOL_BYTES = _own("outrider_sampling_spool_bytes", "gauge", "Size of the spans that wait for a sampling decision.")
SPOOL_LIMIT = _own("outrider_sampling_spool_limit_bytes", "gauge", "Size at which sampling's spool is full.")
SPOOL_TRACES = _own("outrider_sampling_waiting_traces", "gauge", "Traces in sampling's spool.")
SPOOL_LOST = _own("outrider_sampling_lost_spans_total", "counter", "Spans that could not be read from a damaged spool.")
FOLDED = _own("outrider_folded_label_sets_total", "counter", "Times that a label set was folded into `other`.")

STOPS = _counter(
    "agent_stops_total",
    "Stops ordered, by action (operator, alert or budget) and result.",
    "agent_id",
    "action",
    "result",
)
STOPS_OUTLIVED = _gauge(
    "agent_stops_outlived", "Trajectories that are still at work 30 seconds after their stop.", "agent_id"
)
HOLDS = _gauge(
    "agent_holds_active", "Holds in force on an agent, by action: operator, alert or budget.", "agent_id", "action"
)
BUDGET_LIMIT = _gauge(
    "agent_budget_limit_usd",
    "An agent's budget, by limit (usd_per_hour, usd_per_day, usd_per_month) and action (stop, alert).",
    "agent_id",
    "limit",
    "action",
)
BUDGET_SPENT = _gauge(
    "agent_budget_spent_usd", "What the ledger holds against that budget.", "agent_id", "limit", "action"
)
BUDGET_BREACHES = _counter(
    "agent_budget_breaches_total", "Times that a budget was crossed.", "agent_id", "limit", "action"
)
SDK_STREAMS = _own(
    "outrider_sdk_streams", "gauge", "Connected SDK processes, by whether they can cut calls.", "can_cut"
)
ALERTS_RECEIVED = _own(
    "outrider_webhook_alerts_total",
    "counter",
    "Alerts received, by result: stopped, repeated, resolved, unmatched, ignored or truncated.",
    "result",
)
MISSED_VERDICTS = _own("outrider_missed_verdicts_total", "counter", "Budget verdicts that an SDK stopped waiting for.")
