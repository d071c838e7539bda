import random

import pytest

from outrider_core.sampling.ranking import Ranking
from tests.sampling.month import DAYS, DRIFTS, share_kept, simulate


def test_a_small_month(tmp_path):
    month = simulate(tmp_path, 10_000, agents=("halving",))
    month.check()
    # Its 3,500 draws stray further from 15% than the full month's.
    assert share_kept(month.true_top) >= 0.99 and share_kept(month.rest) == pytest.approx(0.15, abs=0.025)


@pytest.mark.parametrize("drift", DRIFTS)
def test_the_ranking_alone_finds_the_top_at_little_cost(drift):
    chance, runs, found = random.Random(1), 20_000, []
    for _ in range(3):
        ranking = Ranking()
        for number in range(runs):
            luck = chance.gauss(0, 1)
            cost = DRIFTS[drift](number * DAYS / runs) * 2**luck
            found.append((luck > 1.645, ranking.is_in_top(cost, 0.05)))
            ranking.add(cost)
    top, others = ([kept for is_top, kept in found if is_top is wanted] for wanted in (True, False))
    assert sum(top) / len(top) > 0.97 and sum(others) / len(others) < 0.016
