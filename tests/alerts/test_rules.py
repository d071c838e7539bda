"""Each rule under promtool: firing, and silent on what only looks like its case."""

from itertools import accumulate
from pathlib import Path

import pytest

from outrider_alerts.files import Places, alert_files, rule_groups
from outrider_alerts.settings import AlertSettings
from outrider_core.settings import Budget
from tests.alerts.promtool import check_query, promtool, selector

ODD = "a\"b'$c&d|e\\f {{.}} é😀"
BUDGETS = [
    Budget(usd_per_hour=100),
    Budget(agent="shop", environment="prod", usd_per_hour=5),
    Budget(agent="watched", usd_per_hour=5, action="alert"),
    Budget(agent="daily", usd_per_day=1),
    Budget(agent="unscoped", environment="", tenant="", usd_per_hour=5),
    Budget(agent="other", usd_per_hour=1),
    Budget(agent=ODD, usd_per_hour=5),
]
PLACES = Places("http://127.0.0.1:4380", "http://127.0.0.1:4380/api/alerts", "Outrider", "prometheus")
SHOP = {"agent_id": "shop", "environment": "prod"}
A, B = ({"job": "outrider", "instance": name} for name in "ab")
WEEK = 7 * 24 * 6  # in samples of ten minutes


def series(name, values, who=SHOP, replica=A, **labels):
    return {"series": selector(name, who | replica | labels), "values": values}


def own(name, values, replica=A, **labels):
    return series(name, values, {}, replica, **labels)


def cost(values, who=SHOP, replica=A, model="m"):
    return series("agent_cost_usd_total", values, who, replica, model=model)


def history(*periods):
    """From (samples, errors, successes), the last two for each ten minutes."""
    made = []
    for outcome, column in (("error", 1), ("success", 2)):
        values = [0]
        for period in periods:
            values += [values[-1] + period[column] * step for step in range(1, period[0] + 1)]
        if values[-1]:
            made.append(series("agent_invocations_total", " ".join(map(str, values)), outcome=outcome))
    return made


def tools(errors, oks, tool="search", replica=A):
    counts = (("error", errors), ("ok", oks))
    return [series("agent_tool_calls_total", f"0+{n}x30", SHOP, replica, tool_name=tool, status=s) for s, n in counts]


def anomaly(reason, values="0x24 1x5"):
    return [series("agent_anomalies_total", values, reason=reason)]


def journal(values):
    return [own("outrider_journal_bytes", values), own("outrider_journal_limit_bytes", "100x30")]


UNPRICED = {"model": "m", "reason": "unknown_model"}
BREACH = {"limit": "usd_per_day", "action": "alert"}
TRACES = {"signal": "traces"}
STEP_UP = "0x24 6x5"
# For each rule and story: the series, sampled each minute, and the labels of the alerts firing after 30 minutes.
CASES = {
    "AgentOverHourlyBudgetStop": {
        "over": ([cost(STEP_UP)], [SHOP]),
        "over only with replicas and models added up": (
            [cost("0+0.07x30"), cost("0+0.07x30", replica=B), cost("0+0.07x30", model="n")],
            [SHOP],
        ),
        "over two budgets at once": ([cost("0x24 200x5")], [SHOP]),
        "the budget of each agent": ([cost("0x24 101x5", {"agent_id": "any"})], [{"agent_id": "any"}]),
        "an odd name": (
            [cost(STEP_UP, {"agent_id": ODD}), cost(STEP_UP, {"agent_id": ODD.partition("|")[0]})],
            [{"agent_id": ODD}],
        ),
        "the empty scope alone": (
            [cost(STEP_UP, {"agent_id": "unscoped"}), cost(STEP_UP, {"agent_id": "unscoped", "tenant": "t"})],
            [{"agent_id": "unscoped"}],
        ),
        "over across a reset": ([cost("1000x9 1003x9 0 3x9")], [SHOP]),
        "exactly the budget": ([cost("0x24 5x5")], []),
        "another environment": ([cost(STEP_UP, SHOP | {"environment": "staging"})], []),
        "two tenants, each within": ([cost("0x24 4x5", SHOP | {"tenant": name}) for name in "tu"], []),
        "a young series that increase() doubles": ([cost("_x28 0 4")], []),
        "a lifetime's total from a new replica": ([cost("_x20 900x9")], []),
        "a reset": ([cost("1000x20 0 1x8")], []),
        "the folded agents": ([cost("0x24 999x5", {"agent_id": "other"})], []),
        "a budget that only alerts": ([cost(STEP_UP, {"agent_id": "watched"})], []),
        "a daily budget": ([cost(STEP_UP, {"agent_id": "daily"})], []),
    },
    "AgentOverHourlyBudget": {
        "over": ([cost(STEP_UP)], [SHOP]),
        "a budget that only alerts": ([cost(STEP_UP, {"agent_id": "watched"})], [{"agent_id": "watched"}]),
        "within": ([cost("0x24 4.9x5")], []),
    },
    "AgentSessionTokensHigh": {
        "one session": (anomaly("session_tokens"), [SHOP]),
        "only costly": (anomaly("costly"), []),
    },
    "AgentLooping": {
        "one loop": (anomaly("loop"), [SHOP]),
        "one that never ends": ([series("agent_trajectories_looping", "1x30")], [SHOP]),
        "one that runs and one that ended": ([series("agent_trajectories_looping", "1x30"), *anomaly("loop")], [SHOP]),
        "long ago": ([series("agent_trajectories_looping", "1 0x29"), *anomaly("loop", "0 1x29")], []),
        "only slow": (anomaly("slow"), []),
    },
    "AgentToolFailing": {
        "mostly failing, beside a busy sound tool": (
            [*tools(3, 1), *tools(0, 100, "fetch")],
            [SHOP | {"tool_name": "search"}],
        ),
        "never once succeeding": (tools(3, 0)[:1], [SHOP | {"tool_name": "search"}]),
        "few calls": (tools(0.2, 0), []),
        "many errors among more calls": (tools(30, 100), []),
        "bad only on the quiet replica": ([*tools(3, 0), *tools(0, 20, replica=B)], []),
    },
    "AgentCallsUnpriced": {
        "one call": ([series("agent_unpriced_calls_total", "0x24 1x5", **UNPRICED)], [SHOP | UNPRICED]),
        "priced since": ([series("agent_unpriced_calls_total", "500x30", **UNPRICED)], []),
    },
    "AgentBudgetCrossed": {
        "once": ([series("agent_budget_breaches_total", "0x24 1x5", **BREACH)], [SHOP | BREACH]),
        "long ago": ([series("agent_budget_breaches_total", "0 1x29", **BREACH)], []),
    },
    "AgentOutlivedStop": {
        "still at work": ([series("agent_stops_outlived", "0x24 1x5")], [SHOP]),
        "a moment late": ([series("agent_stops_outlived", "0x29 1")], []),
    },
    "OutriderDown": {
        "one replica of two": ([own("up", "1x24 0x5"), own("up", "1x30", B)], [A]),
        "no target": ([], [{"job": "outrider"}]),
        "one missed scrape": ([own("up", "1x29 0")], []),
        "another job": ([own("up", "1x30"), own("up", "0x30", {"job": "node"})], []),
    },
    "OutriderForwardingBehind": {
        "stuck": ([own("outrider_forward_lag_seconds", "0+60x30", **TRACES)], [A | TRACES]),
        "caught up": ([own("outrider_forward_lag_seconds", "0+60x28 1 1", **TRACES)], []),
        "a steady trickle": ([own("outrider_forward_lag_seconds", "20x30", **TRACES)], []),
    },
    "OutriderJournalFilling": {"over half": (journal("0+2x30"), [A]), "a burst": (journal("10x29 90"), [])},
    "OutriderAssemblyBehind": {
        "stuck": ([own("outrider_assembly_lag_seconds", "0+60x30")], [A]),
        "a burst": ([own("outrider_assembly_lag_seconds", "1x29 90")], []),
    },
    "OutriderSpoolFull": {
        "giving way": ([own("outrider_sampling_spans_total", STEP_UP, decision="kept", reason="spool_full")], [A]),
        "kept on merit": ([own("outrider_sampling_spans_total", STEP_UP, decision="kept", reason="failed")], []),
    },
    "OutriderDataLost": {
        "refused": ([own("outrider_forward_refused_items_total", STEP_UP, **TRACES)], [A]),
        "dropped": ([own("outrider_forward_dropped_bytes_total", STEP_UP, **TRACES)], [A]),
        "faulted": ([own("outrider_faults_total", STEP_UP)], [A]),
        "damaged": ([own("outrider_journal_damaged_bytes_total", STEP_UP)], [A]),
        "lost from the spool": ([own("outrider_sampling_lost_spans_total", STEP_UP)], [A]),
        "failures that are tried again": ([own("outrider_forward_failures_total", STEP_UP, **TRACES)], []),
    },
}
# The periods of `history`, and whether the alert fires at their end.
ERROR_RATES = {
    "over twice last week's": ([(2 * WEEK, 4, 96), (12, 9, 91)], True),
    "under twice last week's": ([(2 * WEEK, 4, 96), (12, 7, 93)], False),
    "worse all this week": ([(WEEK, 4, 96), (WEEK, 12, 88)], True),
    "always bad": ([(2 * WEEK, 40, 60)], False),
    "more errors from more traffic": ([(2 * WEEK, 4, 96), (12, 40, 960)], False),
    "too little traffic": ([(2 * WEEK, 4, 96), (12, 2, 0)], False),
    "no errors last week, and many now": ([(2 * WEEK, 0, 100), (12, 10, 90)], True),
    "no errors last week, and a few now": ([(2 * WEEK, 0, 100), (12, 1, 99)], False),
    "worse on the third day": ([(432, 4, 96), (12, 12, 88)], True),
    "bad but steady on the third day": ([(432, 40, 60)], False),
    "broken from the first hour": ([(4, 50, 50)], True),
    "middling in the first hour": ([(4, 10, 90)], False),
    "last week too quiet to judge by": ([(1, 1, 0), (WEEK, 0, 0), (WEEK, 4, 96), (12, 12, 88)], True),
}
# Periods of (samples, scores in each ten minutes, their mean, the rubric), and whether the alert fires at their end.
SCORES = {
    "fallen": ([(WEEK, 10, 0.9, "1"), (40, 10, 0.7, "1")], True),
    "fallen on the second day": ([(144, 10, 0.9, "1"), (40, 10, 0.7, "1")], True),
    "a little lower": ([(WEEK, 10, 0.9, "1"), (40, 10, 0.8, "1")], False),
    "always low": ([(WEEK, 10, 0.3, "1")], False),
    "a few bad ones": ([(WEEK, 10, 0.9, "1"), (40, 0.25, 0, "1")], False),
    "a stricter rubric": ([(WEEK, 10, 0.9, "1"), (40, 10, 0.5, "2")], False),
}
FALLING = {
    "AgentScoresFalling": ("agent_outcome_score", lambda version: {"judge": "j", "criterion": "c", "rubric": version}),
    "AgentFeedbackFalling": ("agent_feedback_score", lambda one: {"kind": {"1": "explicit", "2": "inferred"}[one]}),
}


@pytest.fixture
def expect(tmp_path):
    def run(name, inputs, firing, every=1, samples=30, **settings):
        rules = alert_files(AlertSettings(**settings), BUDGETS, PLACES)["prometheus/outrider.rules.yml"]
        for group in rules["groups"]:
            group["rules"] = [rule for rule in group["rules"] if rule["alert"] == name]
        assert sum(len(group["rules"]) for group in rules["groups"]) == 1
        alerts = 'sum without (alertname, alertstate, severity) (ALERTS{alertstate="firing"})'
        check_query(tmp_path, alerts, inputs, firing, every, samples, rules["groups"])

    return run


@pytest.mark.parametrize(("name", "story"), [(name, story) for name in CASES for story in CASES[name]])
def test_rule(expect, name, story):
    inputs, firing = CASES[name][story]
    stop = {"outrider_action": "stop"} if name == "AgentOverHourlyBudgetStop" else {}
    expect(name, inputs, [labels | stop for labels in firing])


@pytest.mark.parametrize("story", ERROR_RATES)
def test_error_rate(expect, story):
    periods, fires = ERROR_RATES[story]
    expect("AgentErrorRateHigh", history(*periods), [SHOP] * fires, 10, sum(period[0] for period in periods))


@pytest.mark.parametrize("story", SCORES)
@pytest.mark.parametrize("name", FALLING)
def test_falling_scores(expect, name, story):
    (metric, labels), (periods, fires), inputs = FALLING[name], SCORES[story], []
    for version in "12":
        given = [(count * (own == version), mean) for samples, count, mean, own in periods for _ in range(samples)]
        for part, steps in (("_count", [n for n, _ in given]), ("_sum", [n * mean for n, mean in given])):
            values = " ".join(f"{total:.3f}" for total in accumulate(steps, initial=0))
            inputs.append(series(metric + part, values, **labels(version)))
    expect(name, inputs, [SHOP | labels("1")] * fires, 10, len(given))


def test_every_rule_has_a_story_of_each_kind():
    outcomes = {name: {bool(firing) for _, firing in stories.values()} for name, stories in CASES.items()}
    outcomes["AgentErrorRateHigh"] = {fires for _, fires in ERROR_RATES.values()}
    outcomes |= {name: {fires for _, fires in SCORES.values()} for name in FALLING}
    rules = [rule for group in rule_groups(AlertSettings(), BUDGETS) for rule in group.rules]
    assert outcomes == {rule.name: {True, False} for rule in rules}


def test_the_stop_resolves_once_the_spend_is_an_hour_old(expect):
    expect("AgentOverHourlyBudgetStop", [cost("0 6x70")], [SHOP | {"outrider_action": "stop"}], samples=59)
    expect("AgentOverHourlyBudgetStop", [cost("0 6x70")], [], samples=62)


@pytest.mark.parametrize(
    ("name", "story", "settings"),
    [
        ("AgentLooping", "one loop", {"loops": {"at_least": 2}}),
        ("AgentLooping", "one that never ends", {"loops": {"at_least": 2}}),
        ("AgentSessionTokensHigh", "one session", {"session_tokens": {"window": "2m"}}),
        ("AgentToolFailing", "never once succeeding", {"failing_tools": {"min_calls": 100}}),
        ("AgentCallsUnpriced", "one call", {"unpriced_calls": {"at_least": 2}}),
        ("OutriderJournalFilling", "over half", {"journal_fill": 0.9}),
        ("OutriderForwardingBehind", "stuck", {"forward_lag_seconds": 3600}),
        ("OutriderAssemblyBehind", "stuck", {"assembly_lag_seconds": 3600}),
        ("OutriderDown", "one replica of two", {"down_for": "10m"}),
        ("OutriderDown", "one replica of two", {"match": {"instance": "b"}}),
        ("AgentOverHourlyBudgetStop", "over", {"match": {"cluster": "elsewhere"}}),
    ],
)
def test_a_setting_quiets_what_would_fire(expect, name, story, settings):
    inputs, firing = CASES[name][story]
    assert firing
    expect(name, inputs, [], **settings)


@pytest.mark.parametrize("settings", [{"factor": 3}, {"floor": 0.6, "without_history": 0.6}, {"min_invocations": 999}])
def test_a_setting_quiets_the_error_rate(expect, settings):
    expect("AgentErrorRateHigh", history((144, 4, 96), (7, 10, 90)), [SHOP], 10, 151)
    expect("AgentErrorRateHigh", history((144, 4, 96), (7, 10, 90)), [], 10, 151, error_rate=settings)


def test_the_committed_rules_and_their_texts():
    alerts = Path(__file__).parents[2] / "alerts"
    promtool("check", "rules", "--lint-fatal", alerts / "generated/prometheus/outrider.rules.yml")
    promtool("test", "rules", alerts / "promtool/texts.test.yml")
