"""The rules about Outrider itself. Each replica alerts for itself."""

from outrider_alerts.rule import VALUE, Rule, Series
from outrider_alerts.settings import AlertSettings
from outrider_core import catalogue

_WHERE = "{{ $labels.instance }}"
_AGE = f"{{{{ {VALUE} | humanizeDuration }}}}"
_LOSSES = (
    catalogue.FORWARD_REFUSED,
    catalogue.FORWARD_DROPPED,
    catalogue.JOURNAL_DAMAGED,
    catalogue.SPOOL_LOST,
    catalogue.FAULTS,
)


def sidecar_rules(series: Series, settings: AlertSettings) -> list[Rule]:
    up = series.named("up", job=settings.job)
    losses = (f"{series.increase(metric, '[15m]', ('job', 'instance'))} > 0" for metric in _LOSSES)
    overflow = series.increase(catalogue.SAMPLED_SPANS, "[15m]", ("job", "instance"), reason="spool_full")
    return [
        Rule(
            "OutriderDown",
            f"{up} == 0 or absent({up})",
            "critical",
            "Outrider is down, so no budget is enforced.",
            '{{ with index $labels "instance" }}{{ . }} does not answer scrapes.'
            "{{ else }}Prometheus has no target in the job {{ $labels.job }}.{{ end }}",
            pending=settings.down_for,
        ),
        Rule(
            "OutriderForwardingBehind",
            f"{series.of(catalogue.FORWARD_LAG)} > {settings.forward_lag_seconds}",
            "warning",
            "Forwarding is behind.",
            f"{_WHERE} has held {{{{ $labels.signal }}}} for {_AGE} without delivering them.",
            pending="5m",
        ),
        Rule(
            "OutriderJournalFilling",
            f"{series.of(catalogue.JOURNAL_BYTES)} / {series.of(catalogue.JOURNAL_LIMIT)} > {settings.journal_fill}",
            "critical",
            "The journal is filling up.",
            f"The journal of {_WHERE} is {{{{ {VALUE} | humanizePercentage }}}} full.",
            pending="2m",
        ),
        Rule(
            "OutriderAssemblyBehind",
            f"{series.of(catalogue.ASSEMBLY_LAG)} > {settings.assembly_lag_seconds}",
            "critical",
            "Metrics and budgets are behind the spans.",
            f"{_WHERE} has not stored spans that it took {_AGE} ago.",
            pending="2m",
        ),
        Rule(
            "OutriderSpoolFull",
            f"{overflow} > 0",
            "warning",
            "Sampling keeps traces for want of room.",
            f"{_WHERE} forwarded spans without a sampling decision in the last 15m.",
        ),
        Rule(
            "OutriderDataLost",
            "\nor ".join(losses),
            "warning",
            "Accepted data will never be forwarded, or never be counted.",
            f"{_WHERE} gave up data in the last 15m: refused by the destination, dropped, damaged, or lost to a fault.",
        ),
    ]
