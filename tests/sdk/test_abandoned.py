"""What an application leaves unfinished: streams, generators and tasks."""

import asyncio
import contextvars
import gc

import httpx2
import pytest

import outrider
from outrider._internal.state import sdk
from tests.sdk import clients
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import cut, stop_of

_kept = []


def stream_request(url, text):
    return {"url": f"{url}/v1/chat/completions", "json": {"model": "gpt-4o", "messages": [text], "stream": True}}


def open_stream(client, url, text):
    return client.send(client.build_request("POST", **stream_request(url, text), timeout=None), stream=True)


def leave_to_the_collector(thing):
    cycle = [thing]
    cycle.append(cycle)


def collect_after(allocations):
    _kept.append([[] for _ in range(700)])  # so that the next collection is as far off as usual
    gc.set_threshold(gc.get_count()[0] + allocations)
    gc.enable()


@outrider.tool
def decorated():
    yield


def with_a_scope():
    with outrider.tool("words"):
        yield


def begun(generator):
    next(generator)
    return generator


@pytest.mark.parametrize("words", [decorated, with_a_scope])
def test_a_collection_while_a_context_variable_is_set_does_not_crash(launch, own_sidecar, words):
    def program():
        outrider.init()
        variable = contextvars.ContextVar("theirs")
        variable.set(None)
        for allocations in [*range(5)] * 4:
            gc.disable()
            gc.collect(0)
            leave_to_the_collector(begun(words()))
            collect_after(allocations)
            variable.set(allocations)
            dict(contextvars.copy_context())

    launch(own_sidecar.port, PYTHONMALLOC="debug").run(program)


def test_a_collected_generators_scope_does_not_take_a_later_run_out_of_reach(app, sidecar, model):
    def program(url, text):
        words = begun(with_a_scope())
        with outrider.agent("later", new_trajectory=True):
            del words
            clients.plain(url, text)

    tag = new_tag()
    job = app.start(program, model.url, prompt(tag, mode="hang"))

    request = cut(sidecar, model, tag)

    stop_of(job)
    assert [span.name for span in sidecar.finished(request.trajectory_id) if not span.parent] == ["invoke_agent later"]


@pytest.mark.parametrize("closer", ["the loop's end", "the collector"])
def test_an_async_generator_is_closed_once_and_in_silence(app, closer):
    def program():
        complaints, cleaned = [], []

        @outrider.tool
        async def words():
            try:
                yield
            finally:
                await asyncio.sleep(0)
                cleaned.append(outrider.current().name)

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda loop, details: complaints.append(repr(details)))
            generators = [words() for _ in range(10)]
            for generator in generators:
                await anext(generator)
            if closer == "the collector":
                leave_to_the_collector(generators)
                del generators, generator
                gc.collect()
                for _ in range(20):
                    await asyncio.sleep(0)
            else:
                _kept.append(generators)

        asyncio.run(main())
        gc.collect()
        return complaints, cleaned

    assert app.run(program) == ([], ["words"] * 10)


def test_a_task_that_is_cancelled_as_its_wait_ends_stays_cancelled(app):
    async def program():
        lost = []
        for turns in range(3):
            with outrider.agent("bot") as run:
                waiting = asyncio.create_task(outrider.wait_for_human_async(timeout=3_600))
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                sdk.runs.resume(int(run.trajectory_id, 16), "go on")
                for _ in range(turns):
                    await asyncio.sleep(0)
                was_in_time = waiting.cancel()
                await asyncio.wait([waiting])
                lost.append(was_in_time and not waiting.cancelled())
        return lost

    assert app.run(program) == [False] * 3


def close_httpx(url, text):
    with httpx2.Client() as client:
        _kept.append(open_stream(client, url, text))


async def close_httpx_async(url, text):
    async with httpx2.AsyncClient() as client:
        _kept.append(await open_stream(client, url, text))


async def close_aiohttp(url, text):
    import aiohttp

    async with aiohttp.ClientSession() as session:
        _kept.append(await session.post(**stream_request(url, text)))


def collect_requests(url, text):
    import requests

    leave_to_the_collector(requests.post(**stream_request(url, text), stream=True))
    gc.collect()


@pytest.mark.parametrize(
    "leave",
    [
        close_httpx,
        close_httpx_async,
        pytest.param(close_aiohttp, marks=clients.needs("aiohttp")),
        pytest.param(collect_requests, marks=clients.needs("requests")),
    ],
)
def test_a_stream_whose_connection_was_closed_does_not_go_on(app, sidecar, model, leave):
    tag = new_tag()
    app.run(clients.call, leave, model.url, prompt(tag, mode="stall"))

    model.disconnected(model.requests(tag)[0])
