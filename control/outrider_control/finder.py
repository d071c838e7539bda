"""Reads the trajectories that an order is about, with every span that any replica has acknowledged."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from outrider_control.peers import Peers
from outrider_control.ports import Ports
from outrider_control.sdks import ACK_SECONDS
from outrider_control.storage import in_thread, in_time
from outrider_core import steady_time as time
from outrider_core.assembly.summary import Summary
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.step import Step
from outrider_store.store import Store

_LOOK_AGAIN_SECONDS = 0.2


class Found(NamedTuple):
    summary: Summary
    trajectory: Trajectory

    @classmethod
    def of(cls, summary: Summary, steps: list[Step]) -> Found:
        trajectory = Trajectory(summary.id)
        trajectory.add(steps)
        return cls(summary, trajectory)


class Finder:
    """Its methods raise StoreError."""

    def __init__(self, store: Store, peers: Peers, ports: Ports) -> None:
        self._queries = store.queries
        self._peers = peers
        self._ports = ports
        peers.answer("save", None, self._save_for_another)

    async def find(self, trace_id: bytes) -> Found | None:
        def read() -> Found | None:
            stored = self._queries.all_steps(trace_id)
            return stored and Found.of(*stored)

        async with in_time():
            await self._saved_everywhere()
            return await in_thread(read)

    async def active_with(self, agent: str) -> list[tuple[Summary, list[Step]]]:
        async with in_time():
            await self._saved_everywhere()
            return await in_thread(self._queries.active_with, agent)

    async def await_ends(self, found: Found, still_open: Callable[[Trajectory], set[str]]) -> Found:
        """Open spans that no SDK owns up to have either just ended, or belong to a process that is not connected."""
        deadline = time.monotonic() + ACK_SECONDS
        while still_open(found.trajectory) and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            found = await self.find(found.summary.id) or found
        return found

    async def _saved_everywhere(self) -> None:
        elsewhere = self._peers.ask("save")
        await self._ports.saved()
        await elsewhere

    async def _save_for_another(self, _: None) -> None:
        async with in_time():
            await self._ports.saved()
