"""Holds a trajectory that has ended against its session and its agent's baselines."""

from dataclasses import dataclass

from outrider_core.assembly.baselines import Baselines, Measure, Sample, bucket_of
from outrider_core.assembly.run import Marks
from outrider_core.assembly.summary import Summary
from outrider_core.words import Anomaly, Scope, Status

SESSION_IDLE_NS = 30 * 60 * 10**9
_SESSION_FACTOR = 3

SessionKey = tuple[Scope, str]


@dataclass(slots=True)
class Session:
    agent: str
    day: int  # on which its tokens entered the baseline
    last_ns: int
    tokens: int
    added_tokens: int = 0  # since it was read from the store
    restarted: bool = False


@dataclass(slots=True)
class Ending:
    summary: Summary
    top_span: bytes
    new_session: bool


def session_key(summary: Summary) -> SessionKey:
    return summary.scope, summary.session_id


def judge(summary: Summary, marks: Marks, sessions: dict[SessionKey, Session], baselines: Baselines, day: int) -> bool:
    """Flags the summary's anomalies, and adds it to its session and the baselines. Returns whether a session began."""
    scope, agent, first_end = summary.scope, summary.agent_id, not marks.end_counted
    found = []
    for measure, value, quantile, anomaly in (
        (Measure.SECONDS, (summary.end_ns - summary.start_ns) / 1e9, 0.99, Anomaly.SLOW),
        (Measure.COST, summary.cost_usd, 0.95, Anomaly.COSTLY),
    ):
        bucket = bucket_of(value)
        if baselines.exceeds((scope, agent, measure), quantile, bucket):
            found.append(anomaly)
        if first_end and summary.status is not Status.ABANDONED and (value or not summary.unpriced_calls):
            baselines.add(Sample(scope, agent, measure, day, bucket))

    session = sessions.get((scope, summary.session_id))
    began = first_end and (session is None or summary.start_ns - session.last_ns > SESSION_IDLE_NS)
    sampled = session is not None and not began
    if session is None or began:
        session = Session(
            agent, day, summary.end_ns, 0 if began else marks.session_tokens, restarted=session is not None
        )
        if summary.session_id:
            sessions[scope, summary.session_id] = session
    before, added = session.tokens, summary.tokens - marks.session_tokens
    marks.session_tokens = summary.tokens
    session.tokens += added
    session.added_tokens += added
    session.last_ns = max(session.last_ns, summary.end_ns)
    key = (scope, session.agent, Measure.SESSION_TOKENS)
    if baselines.exceeds(key, 0.5, bucket_of(session.tokens / _SESSION_FACTOR)):
        found.append(Anomaly.SESSION_TOKENS)
    # A session is one sample, which moves as it grows.
    if sampled and before:
        baselines.add(Sample(*key, session.day, bucket_of(before)), -1)
    if (sampled or began) and session.tokens:
        baselines.add(Sample(*key, session.day, bucket_of(session.tokens)))

    if found:
        summary.flag(*found)
        marks.anomalies = ",".join({*filter(None, marks.anomalies.split(",")), *found})
    return began
