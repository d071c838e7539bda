"""Each result of a stop, from real processes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import outrider
from tests.control.operating import (
    Hanging,
    audited,
    connected,
    frozen,
    gate,
    order,
    steps_of,
    stop,
    store_locked,
    traceparent_of,
)
from tests.sdk import clients
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import stop_of
from tests.support import spans
from tests.support.programs import eventually


def as_callee(traceparent, url, text):
    """As a service that the run calls."""
    from opentelemetry import context, propagate

    context.attach(propagate.extract({"traceparent": traceparent}))
    return clients.as_agent(clients.plain, url, text, name="billing")


def join(application, model, run):
    tag = new_tag()
    traceparent = run.request.headers["traceparent"]
    return Hanging(
        model, application.start(as_callee, traceparent, model.url, prompt(tag, mode="hang")), model.held(tag)
    )


def start_and_linger(started):
    with outrider.agent("lingerer") as run:
        started.write_text(run.trajectory_id)
        while started.exists():
            time.sleep(0.02)
        outrider.raise_if_stopped()


def linger(application, marker):
    """A run inside a tool that does not look up until the marker is gone."""
    job = application.start(start_and_linger, marker)
    return job, bytes.fromhex(eventually(marker.read_text))


def test_a_stop_cuts_the_call_spares_the_neighbour_and_is_no_error(sidecar, launch, model):
    app = launch(sidecar)
    neighbour, run = Hanging.start(app, model, name="neighbour"), Hanging.start(app, model)

    assert stop(sidecar, run.id, reason="too expensive") == ("success", ["shop"])

    stopped = run.assert_cut()
    assert (stopped.reason, stopped.code) == ("too expensive", "operator")
    neighbour.assert_finishes()
    shown = sidecar.when(run.id, "stopped")
    assert (shown["llm_calls"], shown["unpriced_calls"], shown["cost_usd"]) == (1, 1, None)
    assert [card["outcome"] for card in shown["transactions"]] == ["stopped"]
    assert [step["status"] for step in steps_of(shown, "model")] == ["stopped"]
    assert {step["output"] for step in steps_of(shown, "message")} == {"too expensive", "Run stopped: too expensive"}
    assert shown["stop"]["ordered_at"] <= min(shown["stop"]["acknowledged_at"], shown["stop"]["ended_at"])
    assert (shown["stop"]["result"], shown["stop"]["steps_after"]) == ("success", 0)
    sidecar.when(neighbour.id, "completed")
    eventually(lambda: sidecar.metrics.outcomes == {("support-bot", "stopped"): 1, ("neighbour", "success"): 1})
    assert sum(sidecar.metrics.unpriced.values()) == 1
    assert sidecar.metrics.by("agent_stops_total", "agent_id", "action", "result") == {
        ("support-bot", "operator", "success"): 1
    }

    assert stop(sidecar, run.id) == ("no_target", [])
    assert sidecar.show(run.id)["stop"] == shown["stop"]
    assert audited(sidecar, run.id.hex()) == [("stop", "success (shop)"), ("stop", "no_target")]


def test_a_run_is_listed_and_graded_by_the_sdks_bands_before_any_span_ends(shared_sidecar, launch, model):
    def five_at_once(url, text):
        with outrider.agent("fan-out", user_id="u-7", session_id="s-42"), ThreadPoolExecutor(5) as pool:
            return list(pool.map(clients.plain, [url] * 5, [text] * 5))

    for bands, grade in ((None, "middle"), ((2, 5), "heavy"), ((6, 9), "light")):
        tag = new_tag()
        app = launch(shared_sidecar, init=lambda: outrider.init(grade_bands=bands))  # noqa: B023
        job = app.start(five_at_once, model.url, prompt(tag, mode="hang"))
        trace_id = bytes.fromhex(model.held(tag).trajectory_id)
        eventually(lambda: len(model.requests(tag)) == shared_sidecar.show(trace_id)["llm_calls"] == 5)  # noqa: B023

        [listed] = shared_sidecar.listed(status="running", grade=grade, q=trace_id.hex())

        assert (listed["name"], listed["user_id"], listed["session_id"]) == ("fan-out", "u-7", "s-42")
        assert stop(shared_sidecar, trace_id) == ("success", ["shop"])
        stop_of(job)
        assert all(map(model.disconnected, model.requests(tag)))


def test_a_frozen_process_gives_unconfirmed_and_stops_when_it_wakes(shared_sidecar, launch, model):
    app = launch(shared_sidecar)
    run = Hanging.start(app, model).listed(shared_sidecar)

    with frozen(app):
        began = time.monotonic()
        assert stop(shared_sidecar, run.id) == ("unconfirmed", ["shop"])
        assert time.monotonic() - began > 2.9
        assert shared_sidecar.show(run.id)["stop"]["acknowledged_at"] is None

    run.assert_cut()
    shared_sidecar.when(run.id, "stopped")


def test_a_stop_reaches_every_service_and_the_worst_result_names_its_own(shared_sidecar, launch, model):
    shop, billing = launch(shared_sidecar), launch(shared_sidecar, "billing")
    both, one = (Hanging.start(shop, model) for _ in range(2))
    callees = [join(billing, model, run) for run in (both, one)]
    eventually(lambda: connected(shared_sidecar, billing)["open_trajectories"] == 2)

    assert stop(shared_sidecar, both.id) == ("success", ["billing", "shop"])
    with frozen(billing):
        assert stop(shared_sidecar, one.id) == ("unconfirmed", ["billing"])

    for run in (both, one, *callees):
        run.assert_cut()


def test_a_service_without_the_sdk_is_never_success_and_its_later_calls_are_shown(shared_sidecar, launch, model):
    def legacy_call():
        call = spans.chat(spans.Span(trace_id=run.id, span_id=b"\7" * 8))
        call.start_time_unix_nano = call.end_time_unix_nano = time.time_ns()
        shared_sidecar.send(spans.request(call, service="legacy"))

    run = Hanging.start(launch(shared_sidecar), model)
    legacy_call()

    assert stop(shared_sidecar, run.id, reason="enough") == ("send_failed", ["legacy"])

    run.assert_cut()
    assert stop(shared_sidecar, run.id) == ("send_failed", ["legacy"])
    assert gate(shared_sidecar, run.id).json() == {"reason": "enough", "code": "operator"}
    legacy_call()
    eventually(lambda: shared_sidecar.show(run.id)["stop"]["steps_after"] == 1)
    calls = steps_of(shared_sidecar.show(run.id), "model")
    assert [step["service"] for step in calls if step.get("after_stop")] == ["legacy"]


def test_the_same_service_in_another_environment_does_not_answer_for_it(shared_sidecar, launch):
    staging = launch(shared_sidecar, "twin", OTEL_RESOURCE_ATTRIBUTES="deployment.environment.name=staging")
    connected(shared_sidecar, staging)
    call = spans.chat(spans.agent())
    shared_sidecar.send(spans.request(call, service="twin", resource={"deployment.environment.name": "production"}))

    assert stop(shared_sidecar, call.trace_id) == ("send_failed", ["twin"])


def test_a_replica_does_not_answer_for_a_process_that_is_gone(shared_sidecar, launch, model):
    gone, replica = launch(shared_sidecar, "pair"), launch(shared_sidecar, "pair")
    run = Hanging.start(gone, model).listed(shared_sidecar)
    connected(shared_sidecar, replica)
    gone.process.kill()
    eventually(lambda: sum(sdk["service"] == "pair" for sdk in shared_sidecar.get("/api/sdks").json()["sdks"]) == 1)

    assert stop(shared_sidecar, run.id) == ("send_failed", ["pair"])

    stop_of(replica.start(as_callee, traceparent_of(run.id), model.url, prompt(tag := new_tag())))
    assert model.requests(tag) == []


def test_a_finished_run_gives_no_target_and_stays_completed(shared_sidecar, launch, model):
    app, runs = launch(shared_sidecar), []
    for _ in range(5):
        runs.append(run := Hanging.start(app, model).listed(shared_sidecar))
        run.assert_finishes()
        # At once, while its last spans are on their way, and again.
        assert [stop(shared_sidecar, run.id)[0] for _ in range(2)] == ["no_target"] * 2

    for run in runs:
        assert steps_of(shared_sidecar.when(run.id, "completed"), "message") == []
        assert stop(shared_sidecar, run.id) == ("no_target", [])
    assert stop(shared_sidecar, unknown := os.urandom(16)) == ("no_target", [])
    assert gate(shared_sidecar, unknown).status_code == 204


def test_a_run_whose_root_ended_first_can_still_be_stopped(shared_sidecar, launch, model):
    def answer_early(url, text):
        with ThreadPoolExecutor() as pool:
            with outrider.workflow("request"):
                streaming = pool.submit(clients.as_agent, clients.plain, url, text)
            return streaming.result()

    tag = new_tag()
    job = launch(shared_sidecar).start(answer_early, model.url, prompt(tag, mode="hang"))
    run = Hanging(model, job, model.held(tag))
    eventually(lambda: shared_sidecar.show(run.id)["transactions"][0]["status"] == "completed")

    assert stop(shared_sidecar, run.id) == ("success", ["shop"])

    run.assert_cut()
    shared_sidecar.when(run.id, "stopped")


def test_a_stop_that_could_not_be_stored_is_an_error_yet_cuts_and_is_stored_later(sidecar, launch, model):
    run = Hanging.start(launch(sidecar), model).listed(sidecar)

    with store_locked(sidecar):
        answer = order(sidecar, f"trajectories/{run.id.hex()}/stop", key=sidecar.secret("stop_key"))
        run.assert_cut()
        assert gate(sidecar, run.id).status_code == 403

    assert answer["result"] == "error" and "the store is not available" in answer["detail"]
    eventually(lambda: audited(sidecar, run.id.hex()) == [("stop", "error")])
    eventually(lambda: sidecar.show(run.id)["stop"]["result"] == "error")
    assert gate(sidecar.kill().start(), run.id).status_code == 403


def test_a_process_that_cannot_cut_is_shown_and_its_stop_is_an_error(sidecar, launch, model):
    def init_with_changed_internals():
        from httpcore2._backends.sync import SyncStream

        SyncStream.get_extra_info = lambda stream, name: None
        outrider.init()

    app = launch(sidecar, init=init_with_changed_internals)
    assert app.run(clients.as_agent, clients.plain, model.url, prompt(new_tag())) == TEXT
    run = Hanging.start(app, model)

    eventually(lambda: connected(sidecar, app)["cannot_cut"] == ["httpcore2"])
    assert sidecar.metrics.by("outrider_sdk_streams", "can_cut") == {"false": 1}
    answer = sidecar.cli("stop", run.id.hex())
    assert answer.returncode == 1 and answer.stdout.startswith("error (shop): cannot cut a call of httpcore2")
    model.release(run.request.tag)
    stop_of(run.job)


def test_wrong_keys_change_nothing_and_slow_further_tries(sidecar, launch, model):
    run = Hanging.start(launch(sidecar), model)
    assert [stop(sidecar, run.id, key=key) for key in ("", "wrong", "ü\0")] == [("key_error", [])] * 3
    began = time.monotonic()

    assert [stop(sidecar, run.id, key="wrong") for _ in range(2)] == [("key_error", [])] * 2

    assert time.monotonic() - began > 1.4
    assert run.request.disconnected_at is None and gate(sidecar, run.id).status_code == 204
    assert stop(sidecar, run.id) == ("success", ["shop"])
    run.assert_cut()
    assert audited(sidecar, run.id.hex()) == [("stop", "key_error")] * 5 + [("stop", "success (shop)")]


def test_acknowledged_is_not_ended_and_a_run_that_outlives_its_stop_is_counted(sidecar, launch, model, tmp_path):
    app = launch(sidecar)
    obedient = Hanging.start(app, model)
    job, trace_id = linger(app, marker := tmp_path / "marker")
    sidecar.when(trace_id, "running")

    assert stop(sidecar, obedient.id) == ("success", ["shop"])
    assert [stop(sidecar, trace_id, reason=reason) for reason in ("first", "second")] == [("success", ["shop"])] * 2

    sidecar.kill().start()
    eventually(lambda: sidecar.metrics.by("agent_stops_outlived", "agent_id") == {"lingerer": 1}, timeout=60, every=1)
    shown = sidecar.show(trace_id)
    assert shown["status"] == "running" and shown["stop"]["acknowledged_at"] and shown["stop"]["ended_at"] is None
    marker.unlink()
    assert stop_of(job).reason == "first"
    assert sidecar.when(trace_id, "stopped")["stop"]["ended_at"] > shown["stop"]["acknowledged_at"]
    assert sidecar.metrics.total("agent_stops_outlived") == 0


def test_a_stop_survives_both_sides_and_reaches_a_process_that_joins_later(sidecar, launch, model):
    app = launch(sidecar)
    run = Hanging.start(app, model).listed(sidecar)
    app.process.kill()
    eventually(lambda: not sidecar.get("/api/sdks").json()["sdks"])
    assert stop(sidecar, run.id, reason="enough") == ("send_failed", ["shop"])

    sidecar.kill().start()

    late = launch(sidecar, "billing").start(as_callee, traceparent_of(run.id), model.url, prompt(tag := new_tag()))
    assert (stop_of(late).reason, model.requests(tag)) == ("enough", [])
    assert gate(sidecar, run.id).status_code == 403
    assert audited(sidecar, run.id.hex()) == [("stop", "send_failed (shop)")]


def test_a_stop_is_stored_before_its_answer_is_known(sidecar, launch, model):
    app = launch(sidecar)
    run = Hanging.start(app, model).listed(sidecar)

    with frozen(app), ThreadPoolExecutor() as pool:
        pool.submit(stop, sidecar, run.id)
        eventually(lambda: sidecar.show(run.id)["stop"])
        sidecar.kill()

    assert gate(sidecar.start(), run.id).status_code == 403
    run.assert_cut()
    sidecar.when(run.id, "stopped")


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_run_goes_on_through_a_restart_of_the_sidecar_and_can_then_be_stopped(sidecar, launch, model, ending):
    app = launch(sidecar)
    run = Hanging.start(app, model).listed(sidecar)
    getattr(sidecar, ending)().kill()
    unseen = Hanging.start(app, model)

    sidecar.start()

    eventually(lambda: connected(sidecar, app)["open_trajectories"] == 2)
    for each in (run, unseen):
        assert stop(sidecar, each.id) == ("success", ["shop"])
        each.assert_cut()
    eventually(lambda: sidecar.metrics.outcomes == {("support-bot", "stopped"): 2})
    assert sidecar.metrics.calls == 2 and "Traceback" not in sidecar.log.read_text()
