"""A record as the API, the exports and the pages show it."""

from typing import Any

from outrider_core.view import timestamp
from outrider_outcomes import checks
from outrider_store.outcome_arrivals import Remark
from outrider_store.outcome_queries import Outcome

Json = dict[str, Any]
_FACTS = (
    "trajectory_id",
    "ended_at",
    "agent_id",
    "environment",
    "tenant",
    "status",
    "user_id",
    "session_id",
    "score",
    "request",
    "response",
)
CSV_HEADER = (*_FACTS, "feedback", "comments", "scores")


def describe(outcome: Outcome) -> Json:
    head, texts = outcome.head, outcome.texts
    remarks = sorted(outcome.remarks, key=lambda remark: (remark.time_ns, remark.name))
    ruled = [
        Remark(b"", "score", head.end_ns, head.id, name=name, judge=checks.JUDGE, version=version, score=score)
        for name, score, version in texts.checks
    ]
    return {
        "trajectory_id": head.id.hex(),
        "session_id": head.session_id or None,
        "user_id": head.user_id or None,
        "agent_id": head.agent_id,
        "environment": head.environment,
        "tenant": head.tenant,
        "status": head.status,
        "started_at": timestamp(head.start_ns),
        "ended_at": timestamp(head.end_ns),
        "request": texts.request,
        "response": texts.response,
        "score": head.score,
        "feedback": [_feedback(remark) for remark in remarks if remark.kind != "score"],
        "scores": [_score(remark) for remark in ruled + remarks if remark.kind == "score"],
        "erased": bool(head.erased),
        "has_replay": outcome.has_replay,
    }


def _feedback(remark: Remark) -> Json:
    return {
        "kind": remark.kind,
        "signal": remark.name or None,
        "score": remark.score,
        "comment": remark.text or None,
        "time": timestamp(remark.time_ns),
    }


def _score(remark: Remark) -> Json:
    return {
        "name": remark.name,
        "score": remark.score,
        "judge": remark.judge,
        "rubric_version": remark.version or None,
        "reason": remark.text or None,
        "value": remark.value,
        "label": remark.label or None,
        "time": timestamp(remark.time_ns),
    }


def as_chat(record: Json) -> Json | None:
    """As fine-tuning services take it, some of which refuse any other key."""
    if not (record["request"] and record["response"]):
        return None
    turns = (("user", record["request"]), ("assistant", record["response"]))
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def as_row(record: Json) -> list[object]:
    feedback = [(one["signal"] or one["kind"], one["score"]) for one in record["feedback"]]
    scores = [(f"{one['judge']}/{one['name']}", one["score"]) for one in record["scores"]]
    comments = "\n".join(one["comment"] for one in record["feedback"] if one["comment"])
    return [*(record[name] for name in _FACTS), _listed(feedback), comments, _listed(scores)]


def _listed(scores: list[tuple[str, float | None]]) -> str:
    return "; ".join(name if score is None else f"{name}: {score:g}" for name, score in scores)
