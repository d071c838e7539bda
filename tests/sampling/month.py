"""A month of five agents whose costs drift, through a sampled replica and an unsampled one.

`python -m tests.sampling.month` runs it with 100,000 trajectories, and fails if a promise is broken.
"""

import random
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import exp, sin, tau
from pathlib import Path

from outrider_core.wire import IdRequest
from tests.sampling.replica import Replica, moved_clock
from tests.support.rig import START
from tests.support.spans import agent, chat, request, span

DAYS, TURNS_A_DAY, RELEASE_DAY = 30, 12, 20
# Each agent's level of cost on a day. A run costs that times a chance factor, so its true rank is that factor's.
DRIFTS = {
    "steady": lambda day: 1,
    "doubling": lambda day: 2 ** (day / DAYS),
    "halving": lambda day: 2 ** (-day / DAYS),
    "swinging": lambda day: exp(0.25 * sin(tau * day / 14)),
    "cut": lambda day: 0.6 if day > 23 else 1,
}
BY_LOT_OR_COST = ("rest", "costliest", "dropped")


@dataclass(slots=True)
class Truth:
    agent: str
    day: float
    factor: float
    tokens: int
    failed: bool
    session: str
    span_ids: list[bytes]
    fate: str = ""


@dataclass
class Month:
    runs: dict[bytes, Truth] = field(default_factory=dict)
    forwarded: set[bytes] = field(default_factory=set)
    ordinary: set[bytes] = field(default_factory=set)
    metrics: tuple[dict, dict] = ({}, {})

    @property
    def sampled(self):
        """Those outside the times in which all is kept."""
        return [run for run in self.runs.values() if run.day > 14.2 and not 0 <= run.day - RELEASE_DAY < 2.2]

    def top(self, group, size):
        groups = defaultdict(list)
        for run in self.sampled:
            groups[group(run)].append(run)
        return [run for its in groups.values() for run in sorted(its, key=size, reverse=True)[: round(len(its) / 20)]]

    @property
    def true_top(self):
        return self.top(lambda run: run.agent, lambda run: run.factor)

    @property
    def rest(self):
        top = set(map(id, self.true_top))
        return [run for run in self.sampled if id(run) not in top and run.fate in BY_LOT_OR_COST]

    def check(self):
        runs = self.runs.values()
        assert share_kept([run for run in runs if run.failed]) == 1
        assert share_kept([run for run in runs if run.day < 14 or 0.2 < run.day - RELEASE_DAY < 2]) == 1
        assert not {run.fate for run in self.sampled} & {"new_agent", "new_version", "waiting", None}
        kept = [run for run in runs if run.fate != "dropped"]
        assert self.forwarded >= self.ordinary | {one for run in kept for one in run.span_ids}
        assert len(self.forwarded) == len(self.ordinary) + sum(len(run.span_ids) + 1 for run in kept)
        by_lot = {(run.session, run.fate) for run in runs if run.fate in ("rest", "dropped")}
        assert len(by_lot) == len({session for session, _ in by_lot}), "a conversation was torn"
        ours, theirs = self.metrics
        assert ours == theirs, sorted(ours.items() ^ theirs.items())[:20]


def share_kept(runs):
    return sum(run.fate != "dropped" for run in runs) / len(runs)


def simulate(folder, trajectories, agents=tuple(DRIFTS), seed=1):
    """Each run comes in two requests, and the replicas restart between them every five days."""
    month, chance, sessions = Month(), random.Random(seed), {}
    for name in ("sampled", "plain"):
        (folder / name).mkdir()
    with moved_clock() as calendar:
        both = sampled, plain = (
            Replica(folder / "sampled", calendar),
            Replica(folder / "plain", calendar, enabled=False),
        )
        turns = DAYS * TURNS_A_DAY
        for turn in range(turns):
            day, first, second = turn / TURNS_A_DAY, [span("GET /health")], []
            calendar.now = START + day * 86_400
            month.ordinary.add(first[0].span_id)
            for _ in range((turn + 1) * trajectories // turns - turn * trajectories // turns):
                name, factor, failed = chance.choice(agents), chance.lognormvariate(0, 0.6), chance.random() < 0.02
                if name not in sessions or chance.random() < 0.7:
                    sessions[name] = f"{chance.getrandbits(64):x}"
                tokens = round(5_000 * factor * DRIFTS[name](day))
                seconds = (day * 86_400, day * 86_400 + chance.lognormvariate(2, 0.5))
                root = agent(name, attrs={"session.id": sessions[name]}, at=seconds, error="boom" if failed else None)
                calls = [chat(root, (tokens, 0), at=seconds), span("SELECT", root, at=seconds)]
                first.append(calls[0])
                second += [calls[1], root]
                span_ids = [one.span_id for one in (root, *calls)]
                month.runs[root.trace_id] = Truth(name, day, factor, tokens, failed, sessions[name], span_ids)
            for spans in (first, second):
                encoded = request(*spans, resource={"service.version": "2" if day >= RELEASE_DAY else "1"})
                for replica in both:
                    replica.send(encoded)
                    if spans is first and turn % (5 * TURNS_A_DAY) == 7:
                        replica.restart()
            sampled.wait()
            plain.wait().forwarded.clear()
        for _, encoded in sampled.forwarded:
            month.forwarded.update(IdRequest.FromString(encoded).resources.scopes.spans.span_ids)
        for run, described in zip(month.runs.values(), sampled.store.sampling.describe([*month.runs]), strict=True):
            run.fate = described["sampling_reason"] or described["sampling"]
        ours, theirs = (
            {(one.name, str(one.labels)): one.value for one in replica.metrics.all if one.name.startswith("agent_")}
            for replica in both
        )
        month.metrics = ours, theirs
        assert sampled.metrics.calls == trajectories
        for replica in both:
            replica.close()
    return month


def main():
    with tempfile.TemporaryDirectory() as folder:
        month = simulate(Path(folder), 100_000, seed=int(sys.argv[1]) if sys.argv[1:] else 1)
    rows = {
        "true top 5%": month.true_top,
        "each day's top 5%": month.top(lambda run: (run.agent, int(run.day)), lambda run: run.tokens),
        "top 5% of all those days": month.top(lambda run: run.agent, lambda run: run.tokens),
        "the rest": month.rest,
        "all": month.sampled,
    }
    print(f"{'kept, once sampling applies':28}", *(f"{name:>9}" for name in ("all", *DRIFTS)))
    for title, runs in rows.items():
        shares = [share_kept([run for run in runs if name in ("", run.agent)]) for name in ("", *DRIFTS)]
        print(f"{title:28}", *(f"{share:9.2%}" for share in shares))
    print(dict(Counter(run.fate for run in month.runs.values())))
    month.check()
    assert share_kept(month.true_top) >= 0.99 and abs(share_kept(month.rest) - 0.15) <= 0.01


if __name__ == "__main__":
    main()
