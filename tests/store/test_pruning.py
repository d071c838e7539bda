"""The size limits hold for SQLite's file, whatever fills it."""

import asyncio

import pytest
from sqlalchemy import func, insert, select

from outrider_store import retention
from outrider_store.pruning import Pruner
from outrider_store.sampling_tables import failed_sessions
from outrider_store.settings import StoreSettings
from outrider_store.tables import sessions
from tests.support.rig import START
from tests.support.spans import request, run

LIMIT = 2_000_000


@pytest.fixture
def rig(new_rig, monkeypatch):
    monkeypatch.setattr(retention, "trusted_time", lambda _: START)
    rig = new_rig()
    rig.store.settings = StoreSettings(max_size=LIMIT)
    return rig


def overfill(rig):
    rig.send(*(request(*run(calls=5)) for _ in range(2_000))).wait(6)


def add_sessions(rig, count, age):
    keys = [
        {"id": f"{age}-{number:036}", "environment": "", "tenant": "", "saved_at": START - age}
        for number in range(count)
    ]
    with rig.store.database.writing() as connection:
        connection.execute(insert(sessions).values(agent_id="support", day=0, last_ns=0, tokens=0), keys)
        connection.execute(insert(failed_sessions), keys)


def count(rig, table):
    with rig.store.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_trajectories_make_room_for_sessions(rig):
    pruner = Pruner(rig.store, lambda _: 0, 0)
    overfill(rig)
    pruner.prune()
    add_sessions(rig, 1_000, age=7_200)
    pruner.prune()
    assert pruner.prune() == pytest.approx(LIMIT, rel=0.02)  # pages are freed whole
    assert (count(rig, sessions), count(rig, failed_sessions)) == (1_000, 1_000)


def test_but_keep_half_and_then_old_sessions_go(rig):
    add_sessions(rig, 10, age=1_800)
    add_sessions(rig, 10_000, age=7_200)
    add_sessions(rig, 10_000, age=2 * 86_400)
    overfill(rig)
    (pruner := Pruner(rig.store, lambda _: 0, 0)).prune()
    assert 0.49 * LIMIT < next(pruner.readings())[2] <= 0.5 * LIMIT
    assert (count(rig, sessions), count(rig, failed_sessions)) == (10, 10_010)


def test_growth_does_not_wait_for_the_next_regular_run(rig, monkeypatch):
    monkeypatch.setattr(retention, "EVERY", 10**6)
    pruner, left = Pruner(rig.store, lambda _: 0, 0), []
    prune = pruner.prune
    monkeypatch.setattr(pruner, "prune", lambda: left.append(prune()) or left[-1])

    async def runs(count):
        async with asyncio.timeout(120):
            while len(left) < count:
                await asyncio.sleep(0.05)

    async def grow():
        running = asyncio.create_task(pruner.run())
        await runs(1)
        overfill(rig)
        await runs(2)
        running.cancel()

    asyncio.run(grow())
    assert 0 < len(rig.listed()) < 2_000
