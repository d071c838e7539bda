"""The check that every client and framework must pass."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import outrider
from outrider._internal.protocol.control_pb2 import Ack
from tests.sdk.fake_sidecar import FakeSidecar, Span, of_kind
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import ModelServer, Request, new_tag, prompt
from tests.sdk.waiting import PATIENCE_SECONDS


def stop_of(job: Future[Any]) -> outrider.Stopped:
    error = job.exception(PATIENCE_SECONDS)
    assert isinstance(error, outrider.Stopped), error or job.result()
    return error


def cut(sidecar: FakeSidecar, model: ModelServer, tag: str) -> Request:
    """Stops the run whose call the server is holding, and waits for the server to see it."""
    request = model.held(tag)
    assert Ack.ACCEPTED in sidecar.stop(request.trajectory_id, "too expensive", "usd_per_hour")
    model.disconnected(request)
    return request


def stop_one_of_two(
    start: Callable[[str], Future[Any]], sidecar: FakeSidecar, model: ModelServer, **script: object
) -> tuple[list[Span], list[Span]]:
    """Starts two runs and stops the second. Returns the spans of the stopped run, and of its neighbour."""
    neighbour_tag, victim_tag = new_tag(), new_tag()
    neighbour = start(prompt(neighbour_tag, **script))
    neighbours_call = model.held(neighbour_tag)
    victim = start(prompt(victim_tag, **script))

    victims_call = cut(sidecar, model, victim_tag)

    stop = stop_of(victim)
    assert (stop.reason, stop.code, stop.trajectory_id) == ("too expensive", "usd_per_hour", victims_call.trajectory_id)
    model.release(neighbour_tag)
    assert neighbour.result(PATIENCE_SECONDS) == TEXT
    assert model.requests(victim_tag)[-1] is victims_call
    assert model.requests(neighbour_tag)[-1] is neighbours_call
    if victims_call.http_version == "2":
        assert victims_call.connection == neighbours_call.connection

    stopped, unharmed = (sidecar.finished(call.trajectory_id) for call in (victims_call, neighbours_call))
    [message] = of_kind(stopped, "message")
    assert message.attributes["outrider.stop.reason"] == "too expensive"
    assert message.attributes["outrider.stop.code"] == "usd_per_hour"
    cut_call = of_kind(stopped, "chat")[-1]
    assert cut_call.is_stopped and not cut_call.is_error
    assert "gen_ai.usage.input_tokens" not in cut_call.attributes
    assert all(span.is_stopped for span in stopped if not span.parent)
    assert not any(span.is_stopped for span in unharmed)
    return stopped, unharmed
