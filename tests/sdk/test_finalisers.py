"""The garbage collector runs in any thread, the SDK's too."""

import asyncio
import gc
import threading
import weakref

import outrider
from outrider._internal.state import sdk
from tests.sdk import clients
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.waiting import PATIENCE_SECONDS, until

_may_go_on = threading.Event()


async def ask_with_a_new_client(url, text):
    import openai

    client = openai.AsyncOpenAI(base_url=f"{url}/v1")
    client.cycle = client
    reply = await client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content


def collect_in_the_sdks_thread_and_pause_it():
    collected = threading.Event()
    sdk.link._loop.call_soon_threadsafe(lambda: (gc.collect(), collected.set(), _may_go_on.wait()))
    collected.wait()


def let_it_go_on():
    _may_go_on.set()
    asyncio.run_coroutine_threadsafe(_some_turns(), sdk.link._loop).result()


async def _some_turns():
    for _ in range(10):
        await asyncio.sleep(0)


@clients.needs("openai")
def test_a_forgotten_client_does_not_take_the_next_ones_connection_with_it(launch, own_sidecar, model):
    app, tag = launch(own_sidecar.port), new_tag()
    app.run(outrider.init)
    until(lambda: own_sidecar.streams, "the control stream")
    app.run(gc.disable)
    assert app.run(clients.call, ask_with_a_new_client, model.url, prompt(new_tag())) == TEXT
    app.run(collect_in_the_sdks_thread_and_pause_it)

    job = app.start(clients.call, ask_with_a_new_client, model.url, prompt(tag, mode="hang"))
    model.held(tag)
    app.run(let_it_go_on)
    model.release(tag)

    assert job.result(PATIENCE_SECONDS) == TEXT
    assert app.stderr == ""


def test_a_task_started_by_a_weak_references_finaliser_does_not_run_in_the_sdks_thread(app):
    def program():
        class Client:
            pass

        async def close():
            ran.append("close")

        ran, client = [], Client()
        client.cycle = client
        weakref.finalize(client, lambda: (ran.append("finaliser"), asyncio.get_running_loop().create_task(close())))
        gc.disable()
        del client
        collect_in_the_sdks_thread_and_pause_it()
        let_it_go_on()
        return ran

    assert app.run(program) == ["finaliser"]
