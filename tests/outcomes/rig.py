"""The outcome log on the rig's clock, and what its tests send."""

import asyncio
import json
import time

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from outrider_outcomes.feedback import Feedback
from outrider_outcomes.log import OutcomeLog
from outrider_outcomes.settings import OutcomeSettings
from outrider_outcomes.shapes import describe
from outrider_store.outcome_queries import OutcomeFilter
from tests.support.rig import START, Rig, finish
from tests.support.spans import EPOCH_NS, agent, attributes, chat, value

EVALUATION = "gen_ai.evaluation.result"


class OutcomeRig(Rig):
    def __init__(self, directory, outcomes=None, writer="one", **settings):
        self._outcomes, self._name = OutcomeSettings.model_validate(outcomes or {}), writer
        self.reported = []
        super().__init__(directory, writer=writer, **settings)

    def restart(self):
        super().restart()
        self.log = OutcomeLog(self._outcomes, self.settings, self.store, self._name, self.counters, self._report)
        self.consumers = [self.log]

    async def _report(self, request, tenant):
        self.reported.append(request)

    def send(self, *requests, tenant="", **more):
        for request in requests:
            finish(self.log.read(request, tenant, False, START + self.now))
        return super().send(*requests, tenant=tenant, **more)

    def send_logs(self, *requests):
        for request in requests:
            finish(self.log.read(request, "", True, START + self.now))
        return self

    def feedback(self, tenant="", **given):
        asyncio.run(self.log.add_feedback(Feedback.model_validate(given), tenant))
        return self

    def revise(self, later=0):
        more = True
        while more:
            more, tallies = self.log.revise(time.time() + later)
            self.log.take_tallies(tallies)
        return self

    def settle(self, seconds=10):
        """Until the trajectories have ended, and their records and the counters show it."""
        return self.wait(seconds).revise().save()

    def outcomes(self, **wanted):
        return [describe(one) for one in self.store.outcomes.page(OutcomeFilter(**wanted), None, 10_000)]

    def outcome(self, span):
        [found] = self.outcomes(trace_id=span.trace_id)
        return found


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def talk(asked="Where is my order?", answered="On its way.", history=()):
    """The content attributes of a model call."""
    prompt = [said("system", "Be brief."), *history, said("user", asked)]
    output = None if answered is None else json.dumps([said("assistant", answered)])
    return {"gen_ai.input.messages": json.dumps(prompt), "gen_ai.output.messages": output}


def exchange(asked="Where is my order?", answered="On its way.", name="support", at=(0, 10), error=None, **attrs):
    """A run's spans, its root last. Keywords such as `session_id` become attributes of the root."""
    root = agent(name, attrs={key.replace("_", "."): one for key, one in attrs.items()}, at=at, error=error)
    return [chat(root, attrs=talk(asked, answered), at=(at[0] + 0.1, at[1] - 0.1)), root]


def evaluation(name="relevance", score=0.2, **more):
    fields = {"name": name, "score.value": score} | {key.replace("_", "."): one for key, one in more.items()}
    return {f"gen_ai.evaluation.{key}": one for key, one in fields.items()}


def evaluated(span, fields):
    span.events.add(name=EVALUATION, time_unix_nano=span.end_time_unix_nano, attributes=attributes(fields))
    return span


def log_event(name, span=None, body=None, attrs=None, at=1):
    ids = {"trace_id": span.trace_id, "span_id": span.span_id} if span else {}
    time_ns = EPOCH_NS + round(at * 1e9)
    return LogRecord(
        event_name=name, time_unix_nano=time_ns, body=body and value(body), attributes=attributes(attrs or {}), **ids
    )


def logs(*records, service="shop"):
    made = ExportLogsServiceRequest()
    resource_logs = made.resource_logs.add(resource={"attributes": attributes({"service.name": service})})
    resource_logs.scope_logs.add(scope={"name": "evals", "version": "2"}, log_records=records)
    return made.SerializeToString()


def scores(outcome):
    return {one["name"]: one["score"] for one in outcome["scores"]}
