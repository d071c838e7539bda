"""Agents that spend a dollar a call, with the SDK and without, and what the sidecar says of them."""

import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import outrider
from outrider._internal.sidecar import link
from tests.sdk import clients
from tests.sdk.model_answers import OUTPUT_TOKENS
from tests.sdk.model_server import new_tag, prompt
from tests.support.spans import EPOCH_NS, chat

PRICES = {"models": {"gpt-4o": {"input": 0, "output": 10**6 // OUTPUT_TOKENS}}}
PROD = {"deployment.environment.name": "prod"}


def patient_init():
    """A loaded machine misses the 100 ms for a verdict now and then, which would blur every count of calls."""
    link.VERDICT_SECONDS = link.FIRST_MESSAGE_SECONDS = 20
    outrider.init()


def in_environment(name):
    return {"OTEL_RESOURCE_ATTRIBUTES": f"deployment.environment.name={name}"}


def run_agent(name, url, text, calls, lanes=1):
    """In the application. Returns the code of its stop, if any."""

    def lane(_):
        for _ in range(calls):
            clients.plain(url, text)

    try:
        with outrider.agent(name), ThreadPoolExecutor(lanes) as pool:
            list(pool.map(lane, range(lanes)))
    except outrider.Stopped as stop:
        return stop.code
    return None


def spend(application, model, name, calls, lanes=1):
    """The code of the run's stop, and how many calls reached the model."""
    code = application.run(run_agent, name, model.url, prompt(tag := new_tag()), calls, lanes)
    return code, len(model.requests(tag))


def just_now(seconds_ago=0):
    end = time.time() - EPOCH_NS / 1e9 - seconds_ago
    return end - 0.001, end


def dollar(parent=None, agent=None, at=None, attrs=None, model="gpt-4o"):
    attrs = {"gen_ai.agent.name": agent} | (attrs or {})
    return chat(parent, (100, OUTPUT_TOKENS), attrs, model, at=at or just_now())


def gate(sidecar, agent="", span=None, environment="", tenant=""):
    """The code of the refusal, if any."""
    headers = {"baggage": f"gen_ai.agent.name={quote(agent)}", "x-scope-orgid": tenant}
    if span:
        headers["traceparent"] = f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01"
    reply = sidecar.client.get(f"{sidecar.url}/api/gate", params={"environment": environment}, headers=headers)
    assert reply.status_code in (204, 403)
    return reply.json()["code"] if reply.status_code == 403 else None


def holds(sidecar, agent):
    return [hold for hold in sidecar.get("/api/holds").json()["holds"] if hold.get("agent") == agent]


def audit(sidecar, target):
    return [(entry["action"], entry["result"]) for entry in sidecar.get("/api/audit", target=target).json()["entries"]]


def spent(sidecar, agent, limit="usd_per_hour"):
    return sidecar.metrics.total("agent_budget_spent_usd", agent_id=agent, limit=limit)
