"""The rules about how good the agents' answers are."""

from outrider_alerts.agent_rules import WHO
from outrider_alerts.rule import AGENT, VALUE, Rule, Series, summed
from outrider_alerts.settings import FallingScores
from outrider_core import catalogue
from outrider_core.catalogue import Metric

_MEAN = f'{{{{ {VALUE} | printf "%.2f" }}}}'


def _falling(series: Series, settings: FallingScores, histogram: Metric, by: tuple[str, ...], **equal: str) -> str:
    def mean(span: str) -> str:
        total, count = (
            summed(f"increase({series.named(histogram.name + part, **equal)}{span})", by) for part in ("_sum", "_count")
        )
        return f"{total} / ({count} >= {settings.min_scores})"

    return f"{mean(f'[{settings.window}]')}\n< {mean(f'[7d] offset {settings.window}')} - {settings.drop}"


def quality_rules(series: Series, settings: FallingScores) -> list[Rule]:
    # By rubric too: a stricter version is no fall.
    by_criterion = (*AGENT, "judge", "criterion", "rubric")
    lately = f"in the last {settings.window}, over {settings.drop} below the week before."
    return [
        Rule(
            "AgentScoresFalling",
            _falling(series, settings, catalogue.SCORES, by_criterion),
            "warning",
            "An agent's automatic scores have fallen.",
            f"{WHO} averaged {_MEAN} for {{{{ $labels.criterion }}}} from {{{{ $labels.judge }}}} {lately}",
            pending="15m",
        ),
        Rule(
            "AgentFeedbackFalling",
            _falling(series, settings, catalogue.FEEDBACK_SCORES, (*AGENT, "kind")),
            "warning",
            "An agent's feedback has fallen.",
            f"{WHO} averaged {_MEAN} in {{{{ $labels.kind }}}} feedback {lately}",
            pending="15m",
        ),
    ]
