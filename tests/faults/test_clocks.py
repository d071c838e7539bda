import time
from types import SimpleNamespace

import pytest

from outrider_control.ledger import Ledger
from outrider_core import steady_time
from outrider_core.settings import AssumedPrice
from outrider_core.words import DAY
from outrider_store import retention
from outrider_store.settings import StoreSettings
from outrider_store.spend import SLOT_SECONDS
from tests.control.spending import PRICES, dollar, gate, just_now, spent
from tests.faults.faked_clock import faked, shift
from tests.support.programs import eventually
from tests.support.rig import START
from tests.support.spans import agent, request, run

YEAR = 365 * DAY


def test_a_jumping_clock_moves_no_hold_or_budget_and_ends_no_run(new_sidecar, tmp_path):
    shift(offset := tmp_path / "offset", 0)
    sidecar = new_sidecar(env=faked(offset), prices=PRICES, budgets=[{"agent": "big", "usd_per_hour": 2}]).start()
    sidecar.send(request(dollar(agent="big"), dollar(agent="big"), working := dollar(agent("small"), "small")))
    eventually(lambda: gate(sidecar, "big") == "usd_per_hour")
    for dollars, seconds in enumerate((3 * 3_600, -3 * 3_600, 5 * YEAR, -5 * YEAR, 0), 3):
        shift(offset, seconds)
        time.sleep(0.3)  # a tick of the budgets
        assert gate(sidecar, "big") == "usd_per_hour"
        sidecar.send(request(dollar(agent="big")))
        eventually(lambda dollars=dollars: spent(sidecar, "big") == dollars)
        assert (gate(sidecar, "small"), sidecar.show(working.trace_id)["status"]) == (None, "running")
    assert "the system clock has jumped by +10800 s" in sidecar.log.read_text()
    eventually(lambda: len(sidecar.listed()) == 8)  # all are stored, for retention to spare
    sidecar.kill()
    shift(offset, 5 * YEAR)
    sidecar.start()
    eventually(lambda: sidecar.metrics.total("outrider_store_bytes"))
    assert len(sidecar.listed()) == 8 and "age deletes nothing today" in sidecar.log.read_text()


@pytest.fixture
def machine(monkeypatch):
    machine = SimpleNamespace(uptime=0, error=0)
    clocks = SimpleNamespace(time=lambda: START + machine.uptime + machine.error, monotonic=lambda: machine.uptime)
    monkeypatch.setattr(steady_time, "system", clocks)
    monkeypatch.setattr(steady_time, "_elapsed", clocks.monotonic)
    monkeypatch.setattr(retention, "time", clocks)
    monkeypatch.setattr(retention, "_clock", steady_time.SteadyClock("retention", DAY))
    monkeypatch.setattr(retention, "_started_at", 0)
    return machine


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_a_jump_that_lasts_is_followed_and_a_small_one_at_once(machine, jump):
    clock, seen = steady_time.SteadyClock("it", 900), []
    for machine.uptime, machine.error in ((10, 5), (20, jump), (919, jump), (920, jump)):
        seen.append(clock.time() - START)
    assert seen == [15, 25, 924, 920 + jump]


@pytest.mark.parametrize("jump", [20 * DAY, 5 * YEAR])
def test_retention_doubts_a_leap_for_a_day(rig, machine, jump):
    rig.send(request(*run())).wait(20)
    database, left = rig.store.database, []
    for machine.uptime, machine.error in ((30, 0), (60, jump), (DAY, jump), (DAY + 60, jump)):
        retention.prune(database, StoreSettings(), retention.trusted_time(database))
        left.append(len(rig.listed()))
    assert left == [1, 1, 1, 0]


@pytest.mark.parametrize("window", ["usd_per_hour", "usd_per_day", "usd_per_month"])
def test_spend_that_a_wrong_clock_booked_in_the_future_holds_nobody(window):
    ledger, account = Ledger(AssumedPrice()), ("", "", "bot")
    ledger.add_from_elsewhere([(account, (START + YEAR) // SLOT_SECONDS, 5), (account, START // SLOT_SECONDS, 1)])
    assert ledger.spent(account, window, START) == 1


def test_a_sender_ahead_is_charged_now_and_one_behind_in_its_own_window(new_sidecar):
    sidecar = new_sidecar(prices=PRICES, budgets=[{"usd_per_hour": 1}]).start()
    behind = {"years_ahead": -5 * YEAR, "hours_ahead": -7_200, "minutes_behind": 600}
    behind |= {"hours_behind": 7_200, "years_behind": 5 * YEAR}
    sidecar.send(request(*(dollar(agent=name, at=just_now(seconds)) for name, seconds in behind.items())))
    eventually(lambda: len(sidecar.listed()) == len(behind))
    assert [name for name in behind if gate(sidecar, name)] == ["years_ahead", "hours_ahead", "minutes_behind"]
