"""Reads evaluations out of OTLP spans and logs, and content out of logs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from outrider_core import log_events
from outrider_core.content import parsed
from outrider_core.dialects import keys
from outrider_core.dialects.senders import read_resource
from outrider_core.dialects.values import as_name
from outrider_core.log_events import EVALUATION, LogsRequest, event_name
from outrider_core.replay.messages import messages_of
from outrider_core.settings import CoreSettings
from outrider_core.wire import Envelope, InstrumentationScope, Span, plain, plain_attributes
from outrider_outcomes.exchange import answer_text, user_text
from outrider_outcomes.feedback import Feedback
from outrider_outcomes.settings import OutcomeSettings, Scale
from outrider_outcomes.text import MAX_COMMENT, redacted
from outrider_store.outcome_arrivals import Logged, Remark, remark_id

_FIELD = "gen_ai.evaluation."
_FEEDBACK = "outrider.feedback"
_LAST_STORABLE_TIME = 2**63 - 1
_UNIT = Scale(worst=0, best=1)
_VERDICTS = {
    **dict.fromkeys(("pass", "passed", "correct", "relevant"), 1.0),
    **dict.fromkeys(("fail", "failed", "incorrect", "not_relevant", "irrelevant"), 0.0),
}


@dataclass
class Found:
    remarks: list[Remark] = field(default_factory=list)
    logged: list[Logged] = field(default_factory=list)


@dataclass(frozen=True)
class _Sender:
    service: str
    environment: str
    tenant: str
    library: str
    version: str
    keeps_content: bool


class EventReader:
    def __init__(self, settings: OutcomeSettings, core: CoreSettings) -> None:
        self._settings = settings
        self._core = core

    def read_spans(self, request: bytes, tenant: str, arrived_ns: int, found: Found) -> Iterator[None]:
        for resource in Envelope.FromString(request).resources:
            for scope in resource.scopes:
                spans = [Span.FromString(span) for span in scope.items if EVALUATION in span]
                if not spans:
                    continue
                library = InstrumentationScope.FromString(scope.scope)
                sender = self._sender(resource.resource, library, tenant)
                for span in spans:
                    judged = _judged_trace(span)
                    for event in (event for event in span.events if event.name == EVALUATION):
                        where = (span.trace_id, span.span_id, event.time_unix_nano)
                        fields = plain_attributes(event.attributes)
                        self._evaluation(fields, where, judged, arrived_ns, sender, found)
                        yield

    def read_logs(self, request: bytes, tenant: str, arrived_ns: int, found: Found) -> Iterator[None]:
        for resource in LogsRequest.FromString(request).resource_logs:
            for scope in resource.scope_logs:
                sender = self._sender(resource.resource.SerializeToString(), scope.scope, tenant)
                for record in scope.log_records:
                    name = event_name(record)
                    trace_id = record.trace_id if len(record.trace_id) == 16 and any(record.trace_id) else None
                    time_ns = record.time_unix_nano or record.observed_time_unix_nano
                    if name == EVALUATION:
                        where = (record.trace_id, record.span_id, time_ns)
                        self._evaluation(_fields(record), where, trace_id, arrived_ns, sender, found)
                    elif trace_id and sender.keeps_content and name.startswith(log_events.PREFIX):
                        at = min(time_ns or arrived_ns, _LAST_STORABLE_TIME)
                        for is_answer, text in _content(name, record):
                            found.logged.append(Logged(trace_id, record.span_id[:8], is_answer, at, redacted(text)))
                    yield

    def _sender(self, resource: bytes, scope: Any, tenant: str) -> _Sender:
        service, environment, *_ = read_resource(resource)
        library, version = (as_name(text.decode(errors="replace")) for text in (scope.name, scope.version))
        return _Sender(service, environment, tenant, library, version, self._core.keeps_content(service))

    def _evaluation(
        self,
        fields: dict[str, Any],
        where: tuple[bytes, bytes, int],
        trace_id: bytes | None,
        arrived_ns: int,
        sender: _Sender,
        found: Found,
    ) -> None:
        time_ns = min(where[2] or arrived_ns, _LAST_STORABLE_TIME)
        if _FEEDBACK in fields:
            if given := Feedback.from_sdk(fields[_FEEDBACK], sender.environment):
                remark = given.as_remark(self._settings, sender.tenant, time_ns, unique=where)
                found.remarks.append(remark if sender.keeps_content else remark._replace(text=""))
            return
        name, response_id = as_name(fields.get(_FIELD + "name")), as_name(fields.get("gen_ai.response.id"))
        value, label = _number(fields.get(_FIELD + "score.value")), as_name(fields.get(_FIELD + "score.label"))
        if not (trace_id or response_id) or (value is None and not label):
            return
        explanation = fields.get(_FIELD + "explanation") if sender.keeps_content else None
        found.remarks.append(
            Remark(
                remark_id(*where, response_id, sender.library, name, value, label),
                "score",
                time_ns,
                trace_id,
                response_id=response_id,
                name=name or "evaluation",
                judge=sender.library or sender.service,
                version=sender.version,
                label=redacted(label),
                text=redacted(str(explanation or ""), MAX_COMMENT),
                score=_VERDICTS.get(label.lower()) if value is None else self._scaled(name, value),
                value=value,
            )
        )

    def _scaled(self, name: str, value: float) -> float | None:
        scale = self._settings.evaluations.get(name, _UNIT)
        score = (value - scale.worst) / (scale.best - scale.worst)
        return abs(score) if 0 <= score <= 1 else None


def _judged_trace(span: Any) -> bytes:
    """An agent's or a model's span judges itself. An evaluator's span judges what it links to."""
    found = plain_attributes(pair for pair in span.attributes if pair.key.decode(errors="replace") in keys.MARKERS)
    words = {marker: str(value).lower() for marker, value in found.items()}
    is_work = any(word != "evaluator" and word in keys.MARKERS[marker] for marker, word in words.items())
    linked = (link.trace_id for link in span.links if any(link.trace_id))
    trace_id: bytes = span.trace_id if is_work else next(linked, span.trace_id)
    return trace_id


def _number(value: object) -> float | None:
    try:
        number = float(value)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        return None
    return number if math.isfinite(number) else None


def _fields(record: Any) -> dict[str, Any]:
    body = parsed(plain(record.body))
    return (body if isinstance(body, dict) else {}) | plain_attributes(record.attributes)


def _content(name: bytes, record: Any) -> Iterator[tuple[bool, str]]:
    """Whether each text is the answer. An answer that calls a tool is empty."""
    asked: Any = None
    answered: Any = None
    if name == b"gen_ai.user.message":
        body = parsed(plain(record.body))
        # With content switched off the event still comes, with no text.
        said = (body.get("content") if isinstance(body, dict) else body) or _fields(record).get("content")
        asked = [{"role": "user", "content": said}] if said else None
    elif name == b"gen_ai.choice":
        body = parsed(plain(record.body))
        if isinstance(body, dict) and not body.get("index"):
            message = body.get("message", body.get("content"))
            message = message if isinstance(message, dict) else {"content": message}
            answered = [{**message, "role": "assistant", "finish_reason": body.get("finish_reason")}]
        elif isinstance(body, str):
            answered = body
    elif name == b"gen_ai.client.inference.operation.details":
        fields = _fields(record)
        asked, answered = (parsed(fields.get(f"gen_ai.{side}.messages")) for side in ("input", "output"))
    if text := user_text(messages_of(asked, "user")):
        yield False, text
    if answered:
        yield True, answer_text(answered) or ""
