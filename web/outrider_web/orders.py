"""Stops, resumes, holds, the alert webhook and the gate."""

import asyncio
import math
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Self
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import AwareDatetime, BaseModel, Field, model_validator

from outrider_access.guard import Role
from outrider_control import gate
from outrider_control.alerts import Webhook
from outrider_control.control import Control
from outrider_control.holds import Kind
from outrider_control.results import Answer
from outrider_core.view import timestamp
from outrider_store.orders import Hold
from outrider_store.store import Store
from outrider_web.bodies import Name, Scoped, read_body
from outrider_web.common import FOR_VIEWERS, Json, TraceId, as_operator, needs


class StopBody(BaseModel):
    key: str = ""
    """The stop key."""
    reason: Name = ""
    """For the audit log, and for the agent."""


class ResumeBody(BaseModel):
    note: Annotated[str, Field(max_length=64_000)] = ""
    """What the waiting agent is told."""


class _ScopedOrder(Scoped):
    reason: Name = ""
    """For the audit log, and for the agent."""


class StopAgentBody(_ScopedOrder):
    agent: Annotated[Name, Field(min_length=1)]
    """The agent's name."""
    key: str = ""
    """The stop key."""


class HoldBody(_ScopedOrder):
    agent: Name | None = None
    """The agent's name. Give this or `user`."""
    user: Name | None = None
    """The user's id."""
    seconds: Annotated[float, Field(gt=0, le=10 * 365 * 86_400)] | None = None
    """How long the order lasts."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if bool(self.agent) == bool(self.user):
            raise ValueError("give either agent or user")
        return self

    def order(self) -> tuple[Kind, str, tuple[str | None, str | None], float | None]:
        kind: Kind = "agent" if self.agent else "user"
        return kind, self.agent or self.user or "", (self.environment, self.tenant), self.seconds


def _answer(answer: Answer, **more: object) -> Response:
    return Json(
        {"result": answer.result, "apps": answer.apps} | ({"detail": answer.detail} if answer.detail else {}) | more
    )


def _hold(hold: Hold) -> dict[str, Any]:
    shown = {name: getattr(hold, name) for name in ("source", "reason", "code", "environment", "tenant")}
    return {hold.kind: hold.subject, **shown, "until": hold.until and timestamp(int(hold.until * 1e9))}


def routes(control: Control, store: Store) -> APIRouter:
    router = APIRouter(prefix="/api")
    operator = partial(as_operator, control)

    # The short forms take `?id=`, so that a proxy can allow these two paths and no other.
    @router.post("/stop")
    @router.post("/trajectories/{id}/stop")
    async def stop(who: Annotated[str, operator("stop")], trace_id: TraceId, request: Request) -> Response:
        """Stops a trajectory, which cannot be undone.

        The answer is 200 whether or not it worked: read `result`, and `apps` for the services that gave it.
        """
        body = await read_body(request, StopBody)
        return _answer(await control.stop(trace_id, body.key, who, body.reason))

    @router.post("/resume")
    @router.post("/trajectories/{id}/resume")
    async def resume(who: Annotated[str, operator("resume")], trace_id: TraceId, request: Request) -> Response:
        """Resumes a trajectory that waits for a person. The answer is like a stop's; `no_target` unless it waits."""
        return _answer(await control.relay.resume(trace_id, who, (await read_body(request, ResumeBody)).note))

    @router.post("/agents/stop")
    async def stop_agent(who: Annotated[str, operator("stop")], request: Request) -> Response:
        """Stops all the runs of an agent, and holds nothing. The answer adds each run's result as `trajectories`."""
        body = await read_body(request, StopAgentBody)
        answer, each = await control.stop_agent(body.agent, body.environment, body.tenant, body.key, who, body.reason)
        return _answer(answer, trajectories={trace_id.hex(): one.result for trace_id, one in each.items()})

    @router.post("/holds")
    async def block(who: Annotated[str, operator("block")], request: Request) -> Response:
        """Refuses the model calls of an agent or a user, for `seconds` or until the hold is lifted."""
        body = await read_body(request, HoldBody)
        return Json({"holds": [_hold(await control.block(*body.order(), who, body.reason))]})

    @router.post("/holds/lift")
    async def unblock(who: Annotated[str, operator("unblock")], request: Request) -> Response:
        """Lifts the holds of an agent or a user. With `seconds`, budgets and alerts place none for that long."""
        body = await read_body(request, HoldBody)
        return Json({"holds": [_hold(hold) for hold in await control.unblock(*body.order(), who, body.reason)]})

    @router.get("/holds", dependencies=FOR_VIEWERS)
    async def holds() -> Response:
        """Lists the `holds` in force."""
        return Json({"holds": [_hold(hold) for hold in control.holds.listed()]})

    @router.get("/audit", dependencies=FOR_VIEWERS)
    async def audit(
        limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
        target: Annotated[Name | None, Query()] = None,
        since: AwareDatetime | None = None,
        until: AwareDatetime | None = None,
    ) -> Response:
        """Lists the latest `entries` of the audit log: who ordered what, when, why, and with which result."""
        times = since.timestamp() if since else 0, until.timestamp() if until else math.inf
        entries = await asyncio.to_thread(store.orders.audit, limit, target, *times)
        return Json({"entries": [asdict(entry) | {"time": timestamp(int(entry.time * 1e9))} for entry in entries]})

    @router.get("/sdks", dependencies=FOR_VIEWERS)
    async def sdks() -> Response:
        """Lists the connected processes as `sdks`, with the libraries whose calls each `cannot_cut`."""
        return Json({"sdks": sorted(control.connected(), key=str)})

    @router.post("/alerts", dependencies=[needs(Role.WEBHOOK)])
    async def alerts(request: Request) -> Response:
        """Takes Alertmanager's or Grafana's webhook.

        A firing alert labelled `outrider_action="stop"` and `agent_id` stops that agent's runs and holds it.
        """
        return Json({"results": await control.alerts.receive(await read_body(request, Webhook))})

    @router.get("/gate", dependencies=[needs(Role.INGEST)])
    async def ask_gate(request: Request, environment: str = "") -> Response:
        """Tells a proxy whether a model call may go on: 204, or 403 with `reason` and `code`.

        It reads the headers `traceparent` and `baggage`. `environment` is for calls whose baggage names none.
        """
        headers = {**request.headers, "baggage": ",".join(request.headers.getlist("baggage"))}
        refusal = gate.refusal(headers, environment, control.stops, control.holds)
        if refusal is None:
            return Response(status_code=204)
        # A proxy such as nginx passes on headers, but not the body.
        why = {"X-Outrider-Reason": quote(refusal.reason, safe=" $():,'"), "X-Outrider-Code": refusal.code}
        return Json({"reason": refusal.reason, "code": refusal.code}, 403, why)

    return router
