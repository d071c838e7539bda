"""A local model server for OpenAI's, Anthropic's, Gemini's and Bedrock's clients, over HTTP/1.1 and HTTP/2.

A script in the prompt, such as `[[tag=run-1 tools=lookup mode=hang]]`, says how to answer; `prompt()` writes one.

    tag      names the requests in the log
    tools    first call these tools (comma-separated), `turns` times over (default 1); OpenAI's formats only
    mode     for the last answer: `hang` before the headers, or `stall` after the first chunk, until `release(tag)`
    delay    seconds before each chunk
    status   fail with this HTTP status
    fails    fail only this many first requests of the tag, with 500
    framing  `gzip` the body, or end it by `close` instead of by length or chunks
    upload   over HTTP/2, `stall` takes the first window of a long body for the request, and grants no second

Times are by `time.monotonic`, which all processes of one machine share.
"""

import asyncio
import contextlib
import dataclasses
import gzip
import json
import re
import ssl
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from typing import Any, Self
from urllib.parse import unquote

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11

from tests.sdk.model_answers import Answer, answer
from tests.sdk.waiting import until

_SCRIPT = re.compile(rb"\[\[(tag=[^\]]*)\]\]")
_FAILURE = b'{"error": {"type": "scripted", "message": "The script asked for this failure."}}'
_Head = tuple[int, list[tuple[str, str]]]


def new_tag() -> str:
    return uuid.uuid4().hex[:12]


def prompt(tag: str, **script: object) -> str:
    return "[[" + " ".join(f"{key}={value}" for key, value in {"tag": tag, **script}.items()) + "]]"


@dataclasses.dataclass
class Request:
    tag: str
    path: str
    headers: dict[str, str]
    http_version: str
    # The client's port, which tells connections apart.
    connection: int
    trajectory_id: str | None
    received_at: float
    is_held: bool = False
    finished_at: float | None = None
    disconnected_at: float | None = None


class ModelServer:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.pings = 0
        self._log: dict[str, list[Request]] = defaultdict(list)
        self._released: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._loop = asyncio.new_event_loop()
        self._connections: set[asyncio.Task[Any] | None] = set()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        listening = asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls, backlog=1024)
        self._server = self._loop.run_until_complete(listening)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def requests(self, tag: str) -> list[Request]:
        return list(self._log.get(tag, ()))

    def held(self, tag: str) -> Request:
        """Waits for a request that is hanging or stalled."""
        return until(lambda: next((each for each in self.requests(tag) if each.is_held), None), f"a held call of {tag}")

    def disconnected(self, request: Request) -> float:
        return until(lambda: request.disconnected_at, f"the disconnect of {request.tag}")

    def release(self, tag: str) -> None:
        self._loop.call_soon_threadsafe(lambda: self._released[tag].set())

    async def _shut_down(self) -> None:
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answering: dict[int, tuple[Request, asyncio.Task[None]]] = {}
        self._connections.add(asyncio.current_task())  # The loop holds tasks only weakly.
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError, h11.ProtocolError, h2.exceptions.ProtocolError):
                data = await reader.read(65536)
                protocol = self._http2 if data.startswith(b"PRI") else self._http1
                feed = protocol(writer, answering)
                while data:
                    feed(data)
                    data = await reader.read(65536)
        finally:
            for request, task in answering.values():
                self._abort(request, task)
            writer.close()
            self._connections.discard(asyncio.current_task())

    def _abort(self, request: Request, task: asyncio.Task[None]) -> None:
        task.cancel()
        if request.finished_at is None and request.disconnected_at is None:
            request.disconnected_at = time.monotonic()

    def _http1(self, writer: asyncio.StreamWriter, answering: dict[int, Any]) -> Callable[[bytes], None]:
        parser, head, body = h11.Connection(h11.SERVER), None, bytearray()

        async def respond(pieces: AsyncIterator[_Head | bytes]) -> None:
            status, headers = await anext(pieces)
            names = {name for name, _ in headers}
            is_chunked = names.isdisjoint({"content-length", "connection"})
            lines = [f"HTTP/1.1 {status} Answer", *(f"{name}: {value}" for name, value in headers)]
            writer.write("\r\n".join([*lines, *["transfer-encoding: chunked"] * is_chunked, "", ""]).encode())
            async for chunk in pieces:
                writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
            writer.write(b"0\r\n\r\n" * is_chunked)
            if "connection" in names:
                writer.close()

        def feed(data: bytes) -> None:
            nonlocal parser, head, body
            parser.receive_data(data)
            while (event := parser.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Request):
                    head, body = event, bytearray()
                elif isinstance(event, h11.Data):
                    body += event.data
                else:
                    request, pieces = self._receive("1.1", writer, [(b":path", head.target), *head.headers], body)
                    answering[0] = request, asyncio.create_task(respond(pieces))
                    parser = h11.Connection(h11.SERVER)

        return feed

    def _http2(self, writer: asyncio.StreamWriter, answering: dict[int, Any]) -> Callable[[bytes], None]:
        state = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        state.initiate_connection()
        state.increment_flow_control_window(2**24)  # So that one upload does not hold up another.
        arriving: dict[int, tuple[Any, bytearray]] = {}

        async def respond(stream_id: int, pieces: AsyncIterator[_Head | bytes]) -> None:
            status, headers = await anext(pieces)
            state.send_headers(stream_id, [(":status", str(status)), *headers])
            async for chunk in pieces:
                state.send_data(stream_id, chunk)
                writer.write(state.data_to_send())
            state.end_stream(stream_id)
            writer.write(state.data_to_send())
            del answering[stream_id]

        def begin_answer(stream_id: int, headers: Any, body: bytearray) -> None:
            request, pieces = self._receive("2", writer, headers, body)
            answering[stream_id] = request, asyncio.create_task(respond(stream_id, pieces))

        def take(event: h2.events.DataReceived) -> None:
            headers, body = arriving[event.stream_id]
            body.extend(event.data)
            script = _SCRIPT.search(body, 0, 1000)
            if not (script and b"upload=stall" in script[1]):
                state.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif len(body) == state.local_settings.initial_window_size:
                begin_answer(event.stream_id, headers, bytearray(script[0]))

        def feed(data: bytes) -> None:
            for event in state.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    arriving[event.stream_id] = event.headers, bytearray()
                elif isinstance(event, h2.events.DataReceived):
                    take(event)
                elif isinstance(event, h2.events.StreamEnded):
                    begin_answer(event.stream_id, *arriving.pop(event.stream_id))
                elif isinstance(event, h2.events.PingReceived):
                    self.pings += 1
                elif isinstance(event, h2.events.StreamReset) and event.stream_id in answering:
                    self._abort(*answering.pop(event.stream_id))
            writer.write(state.data_to_send())

        return feed

    def _receive(
        self, version: str, writer: asyncio.StreamWriter, raw_headers: Any, body: bytearray
    ) -> tuple[Request, AsyncIterator[_Head | bytes]]:
        headers = {name.decode(): value.decode() for name, value in raw_headers}
        found = _SCRIPT.search(body)
        script = dict(pair.split("=") for pair in found[1].decode().split()) if found else {}
        path = unquote(headers.pop(":path").partition("?")[0])
        trajectory_id = headers["traceparent"].split("-")[1] if "traceparent" in headers else None
        port = writer.get_extra_info("peername")[1]
        request = Request(script.get("tag", ""), path, headers, version, port, trajectory_id, time.monotonic())
        self._log[request.tag].append(request)
        return request, self._respond(request, script, json.loads(body) if body.startswith(b"{") else {})

    async def _respond(self, request: Request, script: dict[str, str], body: Any) -> AsyncIterator[_Head | bytes]:
        tools = script["tools"].split(",") if "tools" in script else []
        conversation = [item for item in body.get("messages") or body.get("input") or () if isinstance(item, dict)]
        results = sum(item.get("role") == "tool" or item.get("type") == "function_call_output" for item in conversation)
        tools = tools if results < len(tools) * int(script.get("turns", 1)) else []
        mode, status = None if tools else script.get("mode"), int(script.get("status", 200))
        if len(self._log[request.tag]) <= int(script.get("fails", 0)):
            mode, status = None, 500
        reply = Answer("application/json", [_FAILURE]) if status >= 400 else answer(request.path, body, tools)
        headers = [("content-type", reply.content_type)]
        if script.get("framing") == "gzip":
            packed = gzip.compress(b"".join(reply.chunks))
            reply.chunks = [packed[:20], packed[20:]]
            headers.append(("content-encoding", "gzip"))
        if script.get("framing") == "close":
            headers.append(("connection", "close"))
        elif reply.content_type == "application/json":
            headers.append(("content-length", str(sum(map(len, reply.chunks)))))
        if mode == "hang":
            await self._hold(request)
        yield status, headers
        for index, chunk in enumerate(reply.chunks):
            if mode == "stall" and index == 1:
                await self._hold(request)
            await asyncio.sleep(float(script.get("delay", 0)))
            yield chunk
        request.finished_at = time.monotonic()

    async def _hold(self, request: Request) -> None:
        request.is_held = True
        await self._released[request.tag].wait()
