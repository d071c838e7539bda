import asyncio

from outrider_store.store import TRAJECTORIES
from outrider_web.following import Following
from tests.support.spans import agent, chat, request


def test_a_save_wakes_only_the_readers_of_what_it_changed(rig):
    busy, quiet = agent("busy"), agent("quiet")
    rig.send(request(chat(busy), chat(quiet))).save()
    reads = {busy.trace_id: [], quiet.trace_id: []}

    def encode(summary, segments):
        reads[summary.id].append(sum(len(segment.steps) for segment in segments))
        yield b"news"

    async def follow(following, root):
        async for _ in following.follow(root.trace_id, encode):
            pass

    async def scenario():
        following = Following(rig.store)
        readers = asyncio.gather(*(follow(following, root) for root in (busy, quiet)))
        for calls in range(2, 12):
            rig.send(request(chat(busy))).save().store.announce(TRAJECTORIES)
            while sum(reads[busy.trace_id]) < calls:
                await asyncio.sleep(0.01)
        assert len(reads[quiet.trace_id]) <= 2  # its history, and the watcher's first sight of it
        rig.send(request(busy, quiet)).wait()
        await readers  # without a wake-up: one may be lost
        while rig.store.is_watched(TRAJECTORIES):
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(scenario(), 60))
    assert (sum(reads[busy.trace_id]), sum(reads[quiet.trace_id])) == (12, 2)
