"""What an operator does to a real sidecar, and the runs that tests do it to."""

import os
import signal
import sqlite3
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass

from tests.sdk import clients
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import ModelServer, Request, new_tag, prompt
from tests.sdk.stopping import stop_of
from tests.sdk.waiting import PATIENCE_SECONDS
from tests.support.programs import eventually


def order(sidecar, path, **body):
    reply = sidecar.client.post(f"{sidecar.url}/api/{path}", json=body, headers=sidecar.bearer("operator"))
    return reply.raise_for_status().json()


def stop(sidecar, trace_id, **body):
    answer = order(sidecar, f"trajectories/{trace_id.hex()}/stop", **{"key": sidecar.secret("stop_key")} | body)
    return answer["result"], answer["apps"]


def resume(sidecar, trace_id, note=""):
    answer = order(sidecar, f"trajectories/{trace_id.hex()}/resume", note=note)
    return answer["result"], answer["apps"]


def audited(sidecar, target):
    """Oldest first."""
    entries = sidecar.get("/api/audit", target=target).json()["entries"]
    return [(entry["action"], entry["result"]) for entry in reversed(entries)]


def gate(sidecar, trace_id=None, **headers):
    traceparent = {"traceparent": traceparent_of(trace_id)} if trace_id else {}
    return sidecar.client.get(f"{sidecar.url}/api/gate", headers=traceparent | headers)


def traceparent_of(trace_id, span_id=b"\1" * 8):
    return f"00-{trace_id.hex()}-{span_id.hex()}-01"


def connected(sidecar, application):
    def find():
        sdks = sidecar.get("/api/sdks").json()["sdks"]
        return next((sdk for sdk in sdks if sdk["process"].endswith(f":{application.process.pid}")), None)

    return eventually(find)


@contextmanager
def frozen(program):
    os.kill(program.process.pid, signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, program.process.pid, os.WSTOPPED)
        yield
    finally:
        os.kill(program.process.pid, signal.SIGCONT)


def steps_of(shown, kind):
    return [step for card in shown["transactions"] for step in card["steps"] if step["kind"] == kind]


@dataclass
class Hanging:
    """A run whose model call the server is holding."""

    model: ModelServer
    job: Future
    request: Request

    @classmethod
    def start(cls, application, model, **options):
        tag = new_tag()
        job = application.start(clients.as_agent, clients.plain, model.url, prompt(tag, mode="hang"), **options)
        return cls(model, job, model.held(tag))

    @property
    def id(self):
        return bytes.fromhex(self.request.trajectory_id)

    def listed(self, sidecar):
        eventually(lambda: sidecar.show(self.id)["llm_calls"])
        return self

    def assert_cut(self):
        self.model.disconnected(self.request)
        stopped = stop_of(self.job)
        assert self.model.requests(self.request.tag) == [self.request]
        return stopped

    def assert_finishes(self):
        self.model.release(self.request.tag)
        assert self.job.result(PATIENCE_SECONDS) == TEXT
        assert self.model.requests(self.request.tag) == [self.request]


@contextmanager
def store_locked(sidecar):
    [path] = sidecar.data_dir.glob("*.db")
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield
