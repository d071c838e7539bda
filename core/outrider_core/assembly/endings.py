"""Holds a trajectory that has ended against its session and its agent's baselines."""

import msgspec

from outrider_core.assembly.baselines import Baselines, bucket_of
from outrider_core.assembly.run import Marks
from outrider_core.assembly.summary import SessionKey, Summary
from outrider_core.words import Anomaly, Status

SESSION_IDLE_NS = 30 * 60 * 10**9
_SESSION_FACTOR = 3
_ABANDONED = Status.ABANDONED


class Session(msgspec.Struct, gc=False):
    agent: str
    day: int  # on which its tokens entered the baseline
    last_ns: int
    tokens: int
    added_tokens: int = 0  # since it was read from the store
    restarted: bool = False


class Ending(msgspec.Struct, gc=False):
    summary: Summary
    top_span: bytes
    new_session: bool


def judge(summary: Summary, marks: Marks, sessions: dict[SessionKey, Session], baselines: Baselines, day: int) -> bool:
    """Flags the summary's anomalies, and adds it to its session and the baselines. Returns whether a session began."""
    scope, first_end, found = summary.scope, not marks.end_counted, []
    own = baselines.of(scope, summary.agent_id)
    seconds, cost = bucket_of((summary.end_ns - summary.start_ns) / 1e9), bucket_of(summary.cost_usd)
    if own["seconds"].is_exceeded_by(seconds):
        found.append(Anomaly.SLOW)
    if own["cost"].is_exceeded_by(cost):
        found.append(Anomaly.COSTLY)
    if first_end and summary.status is not _ABANDONED:
        own["seconds"].add(day, seconds)
        if summary.known_cost_usd is not None:
            own["cost"].add(day, cost)

    known = sessions.get(summary.session_key)
    began = first_end and (known is None or summary.start_ns - known.last_ns > SESSION_IDLE_NS)
    if known is None or began:
        session = Session(summary.agent_id, day, 0, 0 if began else marks.session_tokens, 0, known is not None)
        if summary.session_id:
            sessions[summary.session_key] = session
    else:
        session, own = known, baselines.of(scope, known.agent)
    before, added = session.tokens, summary.tokens - marks.session_tokens
    marks.session_tokens += added
    session.tokens += added
    session.added_tokens += added
    session.last_ns = max(session.last_ns, summary.end_ns)
    usual = own["session_tokens"]
    if usual.is_exceeded_by(bucket_of(session.tokens / _SESSION_FACTOR)):
        found.append(Anomaly.SESSION_TOKENS)
    # A session is one sample, which moves as it grows.
    if session is known and before:
        usual.add(session.day, bucket_of(before), -1)
    if (session is known or began) and session.tokens:
        usual.add(session.day, bucket_of(session.tokens))

    if found:
        summary.flag(*found)
        marks.anomalies = ",".join({*filter(None, marks.anomalies.split(",")), *found})
    return began
