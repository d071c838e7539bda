import random

from outrider_store import retention
from outrider_store.settings import StoreSettings
from outrider_store.spend import AMOUNTS, add_spend
from tests.control.clocked import Clocked
from tests.control.spending import PRICES, dollar
from tests.support.spans import agent

DAY = 86_400


def row(day=10, name="a", user="u", usd=1.0, calls=1, environment="prod"):
    return day, environment, "", name, "m", user, usd, 0.25 * calls, calls, 0, 3 * 10**9 * calls, 5 * calls


def add(rig, daily, recent=()):
    with rig.store.database.writing() as connection:
        add_spend(connection, daily, list(recent))


def test_writes_add_up(rig):
    for _ in range(2):
        add(rig, [row(), row(user="v"), row(11, "b", environment="")], [(7, "prod", "", "a", 0.5)])
    spend = rig.store.spend
    assert spend.report(["agent_id"], 10, 10) == [
        {"agent_id": "a", **dict(zip(AMOUNTS, (4, 1, 4, 0, 12 * 10**9, 20), strict=True))}
    ]
    assert [one["day"] for one in spend.report(["day"], 0, 99, environment="", tenant=None)] == [11]
    assert [list(map(tuple, spend.opening_balance(slot, 0, 0)[0])) for slot in (7, 8)] == [
        [(7, "prod", "", "a", 1.0)],
        [],
    ]


def test_an_agent_whose_charges_have_moved_away_is_not_reported(rig):
    add(rig, [row(name="guess")])
    add(rig, [row(name="guess", usd=-1.0, calls=-1), row()])
    assert [one["agent_id"] for one in rig.store.spend.report(["agent_id"], 0, 99)] == ["a"]


def test_more_rows_than_one_statement_holds(rig):
    add(rig, [row(user=str(number)) for number in range(7_000)])
    assert [one["cost_usd"] for one in rig.store.spend.report(["day"], 0, 99)] == [7_000]


def test_a_day_is_kept_for_400_days(rig):
    add(rig, [row(day) for day in (99, 100, 500)])
    retention.prune(rig.store.database, StoreSettings(), 500.5 * DAY)
    assert sorted(one["day"] for one in rig.store.spend.report(["day"], 0, 999)) == [100, 500]


def test_the_ledger_is_restored(new_rig, url, monkeypatch):
    first = Clocked(new_rig(url=url, prices=PRICES), monkeypatch).until(DAY + 9_000)
    first.spend(4, seconds_ago=DAY).spend(2, seconds_ago=7_000).spend(1).wait()
    second = Clocked(first.rig, monkeypatch)
    assert [second.spent(window=f"usd_per_{one}") for one in ("hour", "day", "month")] == [1, 3, 7]


def test_the_longest_names_fit(new_rig, url, monkeypatch):
    name, user, model, environment = (
        "".join(map(chr, random.Random(seed).sample(range(0x4E00, 0x9FFF), 256))) for seed in range(4)
    )
    world, root = Clocked(new_rig(url=url), monkeypatch), agent(name, attrs={"user.id": user})
    world.send(dollar(root, at=world.at(), model=model), root, resource={"deployment.environment.name": environment})
    [(agent_id, user_id)] = world.wait().daily("agent_id", "user_id")
    assert (agent_id, user_id[:40]) == (name, user[:40])
