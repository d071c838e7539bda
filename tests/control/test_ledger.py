"""What is charged to whom and when, on a clock that the test moves. It starts at midnight UTC on 1 June."""

import random

import pytest

from outrider_store.orders import Hold
from tests.control.clocked import Clocked
from tests.control.spending import PRICES, dollar
from tests.support import corpus
from tests.support.rig import START
from tests.support.spans import agent, chat, request, span
from tests.support.work import lines_run

HOUR, DAY = 3_600, 86_400


@pytest.fixture
def under(new_rig, monkeypatch):
    return lambda *budgets: Clocked(new_rig(budgets=list(budgets), prices=PRICES), monkeypatch)


def test_the_hour_rolls(under):
    world = under({"usd_per_hour": 3}).until(1_000).spend(2).until(2_000).spend(1)
    assert [hold.until - START for hold in world.holds.listed()] == [1_000 + HOUR]
    assert world.until(999 + HOUR).held == {("a", "usd_per_hour")}
    assert (world.until(1_000 + HOUR).held, world.spent()) == (set(), 1)
    assert world.spend(2).held == {("a", "usd_per_hour")}


@pytest.mark.parametrize(("window", "ends"), [("usd_per_day", 2 * DAY), ("usd_per_month", 30 * DAY)])
def test_a_day_and_a_month_end_at_midnight_utc(under, window, ends):
    world = under({window: 3}).until(DAY + HOUR).spend(2).until(DAY + 20 * HOUR).spend(1)
    assert world.until(ends - 1).held == {("a", window)}
    assert (world.until(ends).held, world.spent(window=window)) == (set(), 0)
    assert not world.spend(2).held


def test_a_backlog_from_yesterday_stops_nothing(under):
    world = under({"usd_per_hour": 3, "usd_per_day": 3}).until(DAY + 2 * HOUR)
    world.spend(50, seconds_ago=3 * HOUR).send(dollar(agent(), "a", world.at(3 * HOUR))).wait()
    assert (world.held, world.stopped, world.spent(window="usd_per_month")) == (set(), {}, 51)
    assert world.daily("day") == {(START // DAY,): 51}


def test_a_clock_that_is_ahead_neither_hides_spend_nor_holds_for_longer(under):
    world = under({"usd_per_hour": 3}).until(100).spend(3, seconds_ago=-5 * DAY)
    assert world.wait().held
    assert not world.until(120 + HOUR).held


@pytest.mark.parametrize("name_comes_after", [0, 30, 90])
def test_a_later_name_moves_the_charge(under, name_comes_after):
    world, root = under({"agent": "a", "usd_per_hour": 2}, {"agent": "shop", "usd_per_day": 2}).until(100), agent("a")
    world.send(dollar(root, at=world.at()), dollar(root, at=world.at())).wait(name_comes_after)
    assert (world.spent("shop"), world.held) == (2, {("shop", "usd_per_day")})
    world.send(root).wait()
    assert (world.spent("shop"), world.spent("a"), world.held) == (0, 2, {("a", "usd_per_hour")})
    assert world.daily("agent_id") == {("a",): 2}


def test_a_moved_charge_leaves_nothing_behind_when_the_user_comes_with_the_name(under):
    world, root = under().until(100), agent("a", attrs={"user.id": "u-7"})
    world.send(dollar(root, at=world.at())).wait(90).send(root).wait()
    assert world.daily("agent_id", "user_id") == {("a", "u-7"): 1}


@pytest.mark.parametrize("pause", [0, 7])
@pytest.mark.parametrize("earlier_calls", [0, 250])
def test_twins_and_resends_are_charged_once(under, pause, earlier_calls):
    world, root = under({"usd_per_hour": earlier_calls + 2, "usd_per_trajectory": earlier_calls + 2}), agent("a")
    world.until(1_000).send(*(dollar(root, "a", world.at(1 + n)) for n in range(earlier_calls)))
    outer = dollar(root, "a", world.at(0, 0.5))
    inner = dollar(outer, "a", world.at(0.01, 0.48))
    for one, scope in [(inner, "openai"), (outer, "langchain")] * 2:
        assert world.send(one, scope=scope).spent() == earlier_calls + 1
        world.wait(pause)
    assert (world.wait(90).spent(), world.held, world.stopped) == (earlier_calls + 1, set(), {})


@pytest.mark.parametrize("case", corpus.CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("tabs_kept", [0, 9])
def test_the_ledger_is_right_before_anything_has_settled(new_rig, monkeypatch, case, tabs_kept):
    monkeypatch.setattr("outrider_control.budgets._MOST_TABS", tabs_kept)
    world = Clocked(new_rig(budgets=[{"usd_per_hour": 1_000}]), monkeypatch)
    spans, ledger = corpus.one_span_each(case), world.budgets.ledger
    random.Random(case.name).shuffle(spans)

    def by_account():
        return {one: usd for one in ledger.accounts if (usd := ledger.spent(one, "usd_per_month", 0))}

    world.rig.send(*spans)
    provisional = by_account()
    world.wait(700)
    assert provisional == pytest.approx(by_account()) and not ledger.has_provisional
    assert sum(world.daily("agent_id").values()) == pytest.approx(world.rig.metrics.cost)


def test_a_call_without_usage_counts_at_the_assumed_price(under):
    world, root = under({"usd_per_trajectory": 0.02}).until(100), agent("a")
    assert not world.send(chat(root, None, at=world.at())).stopped
    assert world.send(chat(root, None, at=world.at(5))).stopped == {root.trace_id: "usd_per_trajectory"}


def test_a_new_budget_sees_what_was_spent_just_before_it(under):
    world = under().until(100).spend(3)
    world.configure({"usd_per_hour": 3})
    assert world.wait().held == {("a", "usd_per_hour")}


def test_a_lifted_hold_returns_only_with_a_new_call(under):
    world = under({"usd_per_hour": 1}).until(100).spend(1)
    world.holds.lift("agent", "a", None, None)
    assert not world.wait().held
    assert world.spend(1).held


def test_a_hold_returns_when_an_exemption_ends(under):
    world = under({"usd_per_hour": 1}).until(100).spend(1)
    world.holds.lift("agent", "a", None, None)
    world.holds.change([Hold("id", "agent", "a", "exemption", "", "operator", until=START + 200)])
    assert not world.spend(5).until(199).held
    assert world.until(201).held == {("a", "usd_per_hour")}


def test_a_run_that_goes_on_after_its_root_is_stopped(under):
    world = under({"usd_per_trajectory": 1}).until(100)
    root = agent("a", at=world.at(0, 5))
    assert not world.send(dollar(root, at=world.at(1)), root).stopped
    assert world.wait(2).send(dollar(root, at=world.at())).stopped


def test_a_time_limit_spares_an_agent_that_has_returned_though_its_root_never_comes(under):
    world = under({"seconds_per_trajectory": 10}).until(100)
    returned = agent("a", span("in another system"), at=world.at(0, 2))
    world.send(dollar(returned, at=world.at(1)), returned, dollar(silent := agent("a"), "a", world.at()))
    assert world.wait(15).stopped == {silent.trace_id: "seconds_per_trajectory"}


def test_each_time_limit_acts_in_its_turn_and_outlasts_a_reload(under):
    limits = {"seconds_per_trajectory": 10, "action": "alert"}, {"seconds_per_trajectory": 20}
    world = under(*limits).until(100)
    world.send(dollar(agent("a"), "a", world.at())).wait(15)
    assert (world.stopped, world.ports.count.call_count) == ({}, 1)
    world.configure(*limits)
    assert not world.wait(4).stopped
    assert world.wait(2).stopped


def test_a_sub_agents_time_is_that_of_its_invocations(under):
    world, root = under({"agent": "helper", "seconds_per_trajectory": 10}).until(100), agent("boss", at=(100, 100))
    root.end_time_unix_nano = 0
    world.rig.send(request(root), live=True)
    for stops in (False, False, True):
        world.wait(100).send(agent("helper", root, at=world.at(0, 4)))
        assert bool(world.wait(20).stopped) == stops


def test_nothing_is_kept_of_a_run_that_has_ended(under):
    world = under({"usd_per_trajectory": 1, "seconds_per_trajectory": 10**6, "action": "alert"}).until(100)
    world.spend(2).spend(300).send(dollar(agent(), at=world.at()), dollar(at=world.at(9)))
    budgets = world.budgets
    kept = (budgets._tabs, budgets._timers, budgets._crossed_runs, budgets.ledger._provisional)
    assert all(kept)
    world.wait(700)
    assert not any((*kept, budgets._stopping))
    budgets.ledger.forget_the_past(START + 40 * DAY)
    assert not budgets.ledger.accounts


@pytest.mark.parametrize("named", [True, False])
def test_the_work_for_a_span_does_not_grow_with_the_run(under, named):
    limits = {"usd_per_hour": 10**6, "usd_per_trajectory": 10**6, "seconds_per_trajectory": 10**6}
    world, root = under(limits, limits | {"agent": "helper"}).until(10_000), agent("a")
    review, seconds_ago = world.budgets.review, iter(range(3_000, 0, -1))

    def lines_for_one_more_after(calls):
        def call(model="gpt-4o"):
            return dollar(root, "a" if named else None, world.at(next(seconds_ago) / 1_000, 0.0001), model=model)

        lines = []
        world.send(*(call(("gpt-4o", "unpriced")[number % 2]) for number in range(calls)))
        world.rig.assembler.on_change = lambda run: lines.append(lines_run(review, run))
        world.send(call())
        world.rig.assembler.on_change = review
        return sum(lines)

    short = lines_for_one_more_after(250)
    assert 0 < lines_for_one_more_after(2_500) < 1.2 * short
