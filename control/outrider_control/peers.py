"""Questions to the other replicas, through the store, and what each says about its SDKs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import msgspec
from msgspec import msgpack

from outrider_control.results import Answer
from outrider_control.sdks import ACK_SECONDS, Connected, Sdks
from outrider_control.storage import woken
from outrider_store.database import StoreError
from outrider_store.roster import Roster
from outrider_store.store import Store
from outrider_store.waiting import Threads, in_background

log = logging.getLogger(__name__)

_REPLY = "reply"
# A replica gives its SDKs the usual time, and its answer must still get here.
_PATIENCE_SECONDS = ACK_SECONDS + 0.25


class About(msgspec.Struct):
    secrets: str = ""  # a fingerprint
    sdks: list[Connected] = []
    traces: set[bytes] = set()  # those in which its SDKs have an open span


class _Message(msgspec.Struct):
    sender: str
    number: int
    kind: str
    body: Any


class Heard(NamedTuple):
    answers: list[Answer]
    silent: dict[str, About]  # the last that each said, by name


class Peers:
    def __init__(self, store: Store, roster: Roster, sdks: Sdks, secrets: Callable[[], str]) -> None:
        self.about: dict[str, About] = {}
        self._store = store
        self._roster = roster
        self._sdks = sdks
        self._secrets = secrets
        self._handlers: dict[str, tuple[Any, Callable[[Any], Awaitable[list[Answer] | None]]]] = {}
        self._threads = Threads(2, "peers")
        self._numbers = count(time.time_ns())  # so that no late reply to an earlier process passes for one to this
        self._outbox: list[tuple[str, _Message]] = []
        self._to_post = asyncio.Event()
        self._awaited: dict[tuple[str, int], asyncio.Future[list[Answer] | StoreError]] = {}
        self._said: dict[str, bytes] = {}
        roster.describe, roster.on_news, sdks.on_change = self._describe, self._take_news, roster.spread_news

    @property
    def sdks(self) -> Iterator[Connected]:
        return (sdk for about in self.about.values() for sdk in about.sdks)

    def doubted(self) -> list[str]:
        return [name for name in self.about if self._roster.is_doubted(name)]

    def with_other_secrets(self) -> list[str]:
        return [name for name, about in self.about.items() if about.secrets not in ("", self._secrets())]

    def _describe(self) -> bytes:
        return msgpack.encode(About(self._secrets(), self._sdks.connected(), set(self._sdks.by_trace)))

    def _take_news(self) -> None:
        said, odd = {name: peer.about for name, peer in self._roster.peers.items()}, self.with_other_secrets()
        if said == self._said:
            return
        self.about = {
            name: self.about[name] if one == self._said.get(name) else _decoded(one) for name, one in said.items()
        }
        self._said, self._sdks.traces_elsewhere = said, [about.traces for about in self.about.values()]
        if self.with_other_secrets() and not odd:
            log.error("another replica has other tokens or another stop key: give them all the same ones")

    def answer[Question](
        self, kind: str, shape: type[Question] | None, handler: Callable[[Question], Awaitable[list[Answer] | None]]
    ) -> None:
        self._handlers[kind] = shape, handler

    def tell(self, kind: str, question: object = None) -> int:
        number = next(self._numbers)
        for name in self.about:
            self._send(name, number, kind, question)
        return number

    def ask(self, kind: str, question: object = None, of_sdks: bool = False) -> asyncio.Future[Heard]:
        """The question is on its way when this returns. Fails with StoreError.

        A replica that seems dead is not waited for, unless the question is `of_sdks` and it had some.
        """
        number, loop = self.tell(kind, question), asyncio.get_running_loop()
        replies = {name: loop.create_future() for name in self.about}
        self._awaited |= {(name, number): reply for name, reply in replies.items()}
        heard = asyncio.create_task(self._hear(number, replies, dict(self.about), of_sdks))
        heard.add_done_callback(lambda done: done.cancelled() or done.exception())  # its asker may have given up
        return heard

    async def _hear(
        self, number: int, replies: dict[str, asyncio.Future[Any]], about: dict[str, About], of_sdks: bool
    ) -> Heard:
        roster, heard = self._roster, Heard([], {})
        awaited = [name for name in replies if not roster.is_doubted(name) or (of_sdks and about[name].sdks)]
        try:
            if awaited:
                await asyncio.wait([replies[name] for name in awaited], timeout=_PATIENCE_SECONDS)
        finally:
            for name in replies:
                del self._awaited[name, number]
        for name, reply in replies.items():
            if not reply.done():
                heard.silent[name] = self.about.get(name, about[name])  # its last beat may have been read since
                if name in awaited and name in roster.peers:
                    roster.peers[name].has_failed_to_answer = True
            elif isinstance(reply.result(), StoreError):
                raise reply.result()
            else:
                heard.answers.extend(reply.result())
        return heard

    def _send(self, recipient: str, number: int, kind: str, body: object) -> None:
        self._outbox.append((recipient, _Message(self._roster.membership.name, number, kind, body)))
        self._to_post.set()

    def _settle(self, name: str, number: int, outcome: list[Answer] | StoreError) -> None:
        if (reply := self._awaited.get((name, number))) and not reply.done():
            reply.set_result(outcome)

    async def run(self) -> None:
        await asyncio.gather(self._keep_posting(), self._keep_taking())

    async def _keep_posting(self) -> None:
        while await self._to_post.wait():
            self._to_post.clear()
            outbox, self._outbox = self._outbox, []
            letters: dict[str, list[_Message]] = {}
            for recipient, message in outbox:
                letters.setdefault(recipient, []).append(message)
            bodies = {recipient: msgpack.encode(messages) for recipient, messages in letters.items()}
            try:
                await self._threads.run(self._roster.membership.post, bodies)
            except StoreError as fault:
                # Not tried again: a resume that was reported as failed must not happen later.
                for recipient, message in outbox:
                    if message.kind != _REPLY:
                        self._settle(recipient, message.number, fault)

    async def _keep_taking(self) -> None:
        membership = self._roster.membership
        async for _ in woken(self._store, membership.name):
            with suppress(StoreError):
                for body in await self._threads.run(membership.take_messages):
                    for message in msgpack.decode(body, type=list[_Message]):
                        self._take(message)

    def _take(self, message: _Message) -> None:
        if message.kind == _REPLY:
            self._settle(message.sender, message.number, msgspec.convert(message.body, list[Answer]))
        elif message.kind in self._handlers:
            in_background(self._reply(message))

    async def _reply(self, message: _Message) -> None:
        shape, handler = self._handlers[message.kind]
        with suppress(StoreError):
            self._send(
                message.sender, message.number, _REPLY, await handler(msgspec.convert(message.body, shape)) or []
            )


def _decoded(about: bytes) -> About:
    """It is empty until a replica's first beat."""
    return msgpack.decode(about, type=About) if about else About()
