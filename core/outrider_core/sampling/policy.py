"""The rules of sampling.

The caller owns the clock and the store. For each save it looks up what `find_needs` names, and gives that to `decide`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import msgspec

from outrider_core.assembly.baselines import MAX_AGENTS
from outrider_core.assembly.summary import SessionKey, Summary
from outrider_core.sampling.ranking import Ranking
from outrider_core.sampling.settings import SamplingSettings
from outrider_core.sampling.verdicts import DROPPED, WAITING, Verdict
from outrider_core.words import ACTIVE, DAY, Anomaly, Status

# Whether it is an agent's or a service's, the name of that, and the version.
Version = tuple[str, str, str]
OF_AGENT, OF_SERVICE = "agent", "service"
# A scope and a version. An agent's own clock has the version "".
Clock = tuple[str, str, str, str, str]
# A scope and an agent.
Agent = tuple[str, str, str]

_FOR_ANOMALY = {str(anomaly): Verdict[anomaly.name] for anomaly in Anomaly}
_MOST_CLOCKS = 20_000
_SLICE = 128


class Case(msgspec.Struct, gc=False):
    summary: Summary
    versions: Sequence[Version] = ()
    first_end: bool = False


@dataclass
class Needs:
    clocks: set[Clock] = field(default_factory=set)
    sessions: set[SessionKey] = field(default_factory=set)
    agents: set[Agent] = field(default_factory=set)


@dataclass
class Recalled:
    """What all replicas know of the `Needs`. A clock that none had seen starts now."""

    clocks: dict[Clock, float] = field(default_factory=dict)
    failed_sessions: set[SessionKey] = field(default_factory=set)
    costs: dict[Agent, bytes] = field(default_factory=dict)


@dataclass
class Decided:
    verdicts: dict[bytes, Verdict] = field(default_factory=dict)
    failed_sessions: set[SessionKey] = field(default_factory=set)
    costs: dict[Agent, bytes] = field(default_factory=dict)


class Policy:
    def __init__(self, settings: SamplingSettings) -> None:
        self._new_agent_seconds = settings.new_agent_days * DAY
        self._new_version_seconds = settings.new_version_hours * 3_600
        self._costliest = settings.costliest_percent / 100
        self._rest_below = settings.rest_percent / 100 * 2**64
        self._started: dict[Clock, float] = {}
        self._day = 0
        self._rankings: dict[Agent, Ranking] = {}

    def find_needs(self, cases: Sequence[Case], now: float, needs: Needs) -> Iterator[None]:
        """Fills `needs`, and pauses now and then."""
        # Asking anew each day also tells the store which clocks are still in use.
        if self._day != now // DAY or len(self._started) > _MOST_CLOCKS:
            self._day, self._started = int(now // DAY), {}
        while len(self._rankings) > MAX_AGENTS:
            del self._rankings[next(iter(self._rankings))]
        for count, case in enumerate(cases, 1):
            summary = case.summary
            if summary.status not in ACTIVE:
                needs.clocks.update(_clocks(case))
                needs.agents.add((*summary.scope, summary.agent_id))
                if summary.session_id:
                    needs.sessions.add(summary.session_key)
            if not count % _SLICE:
                yield
        needs.clocks = {clock for clock in needs.clocks if clock not in self._started}
        needs.agents = {agent for agent in needs.agents if agent not in self._rankings}

    def decide(self, cases: Sequence[Case], recalled: Recalled, now: float, decided: Decided) -> Iterator[None]:
        """Fills `decided`, and pauses now and then."""
        self._started |= recalled.clocks
        decided.failed_sessions = {
            case.summary.session_key
            for case in cases
            if case.summary.status is Status.FAILED and case.summary.session_id
        }
        failed_sessions, ranked = recalled.failed_sessions | decided.failed_sessions, set()
        for count, case in enumerate(cases, 1):
            summary = case.summary
            if summary.status in ACTIVE:
                decided.verdicts[summary.id] = _for_anomalies(summary) or WAITING
                continue
            agent = (*summary.scope, summary.agent_id)
            if (ranking := self._rankings.get(agent)) is None:
                ranking = self._rankings[agent] = Ranking(recalled.costs.get(agent, b""))
            decided.verdicts[summary.id] = self._at_end(case, summary.session_key in failed_sessions, ranking, now)
            if case.first_end and summary.known_cost_usd is not None:
                ranking.add(summary.cost_usd)
                ranked.add(agent)
            if not count % _SLICE:
                yield
        decided.costs = {agent: packed for agent in ranked if (packed := self._rankings[agent].take_unsaved())}

    def _at_end(self, case: Case, session_failed: bool, ranking: Ranking, now: float) -> Verdict:
        summary = case.summary
        if anomalous := _for_anomalies(summary):
            return anomalous
        if session_failed:
            return Verdict.FAILED_SESSION
        # Another replica's clock may be ahead of ours.
        agent_age, *version_ages = (max(now - self._started[clock], 0) for clock in _clocks(case))
        if agent_age < self._new_agent_seconds:
            return Verdict.NEW_AGENT
        if version_ages and min(version_ages) < self._new_version_seconds:
            return Verdict.NEW_VERSION
        if ranking.is_in_top(summary.cost_usd, self._costliest):
            return Verdict.COSTLIEST
        lot = blake2b(summary.session_id.encode() or summary.id, digest_size=8, person=b"sampling").digest()
        return Verdict.REST if int.from_bytes(lot) < self._rest_below else DROPPED


def _for_anomalies(summary: Summary) -> Verdict | None:
    return min(map(_FOR_ANOMALY.__getitem__, summary.anomaly_list)) if summary.anomalies else None


def _clocks(case: Case) -> list[Clock]:
    scope = case.summary.scope
    return [(*scope, OF_AGENT, case.summary.agent_id, ""), *((*scope, *version) for version in case.versions)]
