"""A stop follows the work into threads, pools, tasks, other processes and other services."""

import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool
from wsgiref.simple_server import make_server

import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import outrider
import outrider.asgi
import outrider.wsgi
from outrider._internal.protocol.control_pb2 import Ack, Hold, Policy
from tests.sdk.fake_sidecar import of_kind
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import cut, stop_of
from tests.sdk.waiting import PATIENCE_SECONDS, be_patient, until

post = partial(httpx2.post, timeout=PATIENCE_SECONDS)


def ask(url, text):
    """With a client of its own, since a forked child must not share its parent's connections."""
    be_patient()
    outrider.init()
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
    reply = post(f"{url}/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]


class Asker(threading.Thread):
    def run(self):
        ask(*self._args)


def in_thread(*args):
    start_and_join(threading.Thread(target=ask, args=args))


def in_thread_subclass(*args):
    start_and_join(Asker(args=args))


def in_forked_process(*args):
    start_and_join(multiprocessing.get_context("fork").Process(target=ask, args=args))


def in_spawned_process(*args):
    start_and_join(multiprocessing.get_context("spawn").Process(target=ask, args=args))


def start_and_join(worker):
    worker.start()
    worker.join()


def in_thread_pool(*args):
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, *args).result()


def in_process_pool(*args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(ask, *args).result()


def in_multiprocessing_pool(*args):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.starmap(ask, [args])


def in_multiprocessing_thread_pool(*args):
    with ThreadPool(1) as pool:
        pool.apply(ask, args)


def in_task_group(*args):
    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(ask, *args))

    asyncio.run(main())


def in_bare_fork(*args):
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        try:
            ask(*args)
        finally:
            os._exit(0)


def in_subprocess(*args):
    script = f"import sys; from {__name__} import ask; ask(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", script, *args], capture_output=True)


def delegating_agent(hand_over, url, text):
    with outrider.agent("support-bot", user_id="u-7"):
        hand_over(url, text)
        hand_over(url, text)
        outrider.raise_if_stopped()


@pytest.mark.parametrize(
    "hand_over",
    [
        in_thread,
        in_thread_subclass,
        in_thread_pool,
        in_multiprocessing_thread_pool,
        in_task_group,
        in_bare_fork,
        in_forked_process,
        in_spawned_process,
        in_process_pool,
        in_multiprocessing_pool,
        in_subprocess,
    ],
)
def test_a_stop_cuts_the_workers_call_and_refuses_the_next_workers(app, sidecar, model, hand_over):
    tag = new_tag()
    job = app.start(delegating_agent, hand_over, model.url, prompt(tag, mode="hang"))

    request = cut(sidecar, model, tag)

    assert stop_of(job).trajectory_id == request.trajectory_id
    assert model.requests(tag) == [request]
    [call] = until(lambda: of_kind(sidecar.exported[request.trajectory_id], "chat"), "the worker's span")
    assert call.is_stopped
    assert (call.attributes["gen_ai.agent.name"], call.attributes["user.id"]) == ("support-bot", "u-7")


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_a_pool_whose_worker_was_born_in_a_stopped_run_serves_the_next_run(app, sidecar, model, kind):
    def program(url, doomed, later):
        with kind(1) as pool:
            try:
                with outrider.agent("first"):
                    pool.submit(ask, url, doomed).result()
            except outrider.Stopped:
                return pool.submit(ask, url, later).result()

    tag = new_tag()
    job = app.start(program, model.url, prompt(tag, mode="hang"), prompt(new_tag()))

    cut(sidecar, model, tag)

    assert job.result(PATIENCE_SECONDS) == TEXT


def test_a_tool_that_runs_on_to_its_end_is_not_marked_as_stopped(app, sidecar):
    def program(name):
        with outrider.agent(name) as run:
            with outrider.tool("stubborn"):
                until(is_stopped, "the stop")
            outrider.tool("next").record()
        return run.trajectory_id

    name = new_tag()
    job = app.start(program, name)
    sidecar.stop(sidecar.start_of(f"invoke_agent {name}").trajectory_id)

    spans = sidecar.finished(stop_of(job).trajectory_id)

    assert [(span.name, span.is_stopped) for span in of_kind(spans, "execute_tool")] == [
        ("execute_tool stubborn", False)
    ]


def is_stopped():
    """Looks without raising."""
    from outrider._internal.state import sdk

    return sdk.runs.stop_of(trace.get_current_span().get_span_context().trace_id)


def serve_asgi(url):
    import uvicorn
    from fastapi import FastAPI, Request

    api = FastAPI()
    api.add_middleware(outrider.asgi.StopMiddleware)

    @api.post("/")
    async def answer(request: Request):
        return await asyncio.to_thread(ask, url, (await request.body()).decode())

    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(api, log_level="error"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return listener.getsockname()[1]


def serve_wsgi(url):
    def answer(environ, start_response):
        text = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])).decode()
        start_response("200 OK", [])
        if environ["PATH_INFO"] == "/early":
            yield b"thinking"
        yield json.dumps(ask(url, text)).encode()

    server = make_server("127.0.0.1", 0, outrider.wsgi.StopMiddleware(answer))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def calling_agent(address, text, user="u-7"):
    with outrider.agent("support-bot", user_id=user, session_id="s 42"):
        replies = [post(address, content=text) for _ in range(2)]
        return [(reply.status_code, reply.json()) for reply in replies]


def start_service(launch, sidecar, model, serve):
    service = launch(sidecar.port, OTEL_SERVICE_NAME="billing")
    service.run(outrider.init)
    return f"http://127.0.0.1:{service.run(serve, model.url)}"


@pytest.mark.parametrize("serve", [serve_asgi, serve_wsgi])
def test_a_stop_reaches_another_service_which_answers_409_and_lives_on(app, sidecar, model, launch, serve):
    address, tag = start_service(launch, sidecar, model, serve), new_tag()
    job = app.start(calling_agent, address, prompt(tag, mode="hang"))
    request = model.held(tag)

    assert sidecar.stop(request.trajectory_id, "enough") == [Ack.ACCEPTED, Ack.ACCEPTED]

    refusal = {"error": "stopped", "reason": "enough", "code": "operator", "trajectory_id": request.trajectory_id}
    assert job.result(PATIENCE_SECONDS) == [(409, refusal)] * 2
    model.disconnected(request)
    assert model.requests(tag) == [request]
    [call] = until(lambda: of_kind(sidecar.exported[request.trajectory_id], "chat"), "the service's span")
    assert [call.attributes[key] for key in ("gen_ai.agent.name", "user.id", "session.id")] == [
        "support-bot",
        "u-7",
        "s 42",
    ]
    assert post(address, content=prompt(new_tag())).json() == TEXT


def test_a_hold_on_the_calling_agent_applies_in_the_other_service(own_sidecar, model, launch):
    own_sidecar.policy = Policy(holds=[Hold(agent="remote", reason="held")])
    address, tag = start_service(launch, own_sidecar, model, serve_asgi), new_tag()
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-00", "baggage": "gen_ai.agent.name=remote"}

    reply = post(address, content=prompt(tag), headers=headers)

    assert (reply.status_code, reply.json()["reason"], model.requests(tag)) == (409, "held", [])
    assert post(address, content=prompt(tag), headers={"traceparent": "junk", "baggage": "=,;%"}).json() == TEXT


def test_a_wsgi_response_that_has_begun_is_broken_off_and_the_worker_lives_on(own_sidecar, model, launch):
    address, tag = start_service(launch, own_sidecar, model, serve_wsgi), new_tag()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(post, f"{address}/early", content=prompt(tag, mode="hang"))

        cut(own_sidecar, model, tag)

        assert reply.result().text == "thinking"
    assert post(address, content=prompt(new_tag())).json() == TEXT


def test_other_requests_of_a_stopped_run_pass_and_keep_their_own_baggage(app, model):
    def program(url, text):
        from outrider.testing import Operator

        with outrider.agent("support-bot") as run:
            Operator().stop(run.trajectory_id)
            reply = post(f"{url}/survey/1/responses", content=text, headers={"baggage": "shop=7"})
        return reply.status_code, run.trajectory_id

    tag = new_tag()
    status, trajectory_id = app.run(program, model.url, prompt(tag))

    [request] = model.requests(tag)
    assert (status, request.trajectory_id) == (200, trajectory_id)
    assert set(request.headers["baggage"].split(",")) == {"shop=7", "gen_ai.agent.name=support-bot"}


def test_a_host_outside_is_not_told_the_user(launch, own_sidecar, model):
    def program(proxy, host, text):
        outrider.init(propagate_to=["*.partner.example"])
        with outrider.agent("support-bot", user_id="u-7"):
            # The model server plays the proxy, so the name is never looked up.
            post(f"http://{host}/v1/chat/completions", json={"messages": [text]}, proxy=proxy)

    app, tag = launch(own_sidecar.port), new_tag()
    for host in ("api.vendor.example", "llm.partner.example", "gateway.ai.svc.cluster.local"):
        app.run(program, model.url, host, prompt(tag))

    assert all(request.trajectory_id for request in model.requests(tag))
    assert ["u-7" in request.headers.get("baggage", "") for request in model.requests(tag)] == [False, True, True]


def test_a_request_outside_any_run_is_left_alone(app, model):
    def program(url, text):
        with trace.get_tracer("shop").start_as_current_span("checkout"):
            post(f"{url}/orders", content=text)

    tag = new_tag()
    app.run(program, model.url, prompt(tag))

    assert model.requests(tag)[0].headers.keys().isdisjoint({"traceparent", "baggage"})


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")
def test_a_pool_of_interpreters_still_works(app):
    def program():
        from concurrent.futures import InterpreterPoolExecutor

        with outrider.agent("adder"), InterpreterPoolExecutor(1) as pool:
            return pool.submit(sum, (1, 2)).result()

    assert app.run(program) == 3


def ask_without_init(url, text):
    return post(f"{url}/v1/chat/completions", json={"model": "gpt-4o", "messages": [text]}).status_code


@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_a_worker_that_is_not_forked_repeats_init_with_its_options(launch, own_sidecar, dead_port, model, start_method):
    def program(address, url, text):
        outrider.init("by-option", endpoint=f"http://{address}", control=address, capture_content=False)
        workers = ProcessPoolExecutor(1, multiprocessing.get_context(start_method), be_patient)
        with workers, outrider.agent("support-bot"):
            workers.submit(ask_without_init, url, text).result()

    tag = new_tag()
    job = launch(dead_port).start(program, f"127.0.0.1:{own_sidecar.port}", model.url, prompt(tag, mode="hang"))
    trajectory_id = model.held(tag).trajectory_id
    until(lambda: sum(trajectory_id in one.present_in for one in own_sidecar.streams) == 2, "both processes")

    cut(own_sidecar, model, tag)

    assert stop_of(job).trajectory_id == trajectory_id
    [call] = of_kind(own_sidecar.finished(trajectory_id), "chat")
    assert call.is_stopped and call.resource["service.name"] == "by-option"
    assert "gen_ai.input.messages" not in call.attributes


def test_a_worker_is_left_to_set_up_the_applications_own_provider(launch, own_sidecar):
    def program():
        trace.set_tracer_provider(TracerProvider())
        outrider.init()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers, outrider.agent("support-bot"):
            return workers.submit(has_no_provider).result()

    assert launch(own_sidecar.port).run(program)


def has_no_provider():
    return isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
