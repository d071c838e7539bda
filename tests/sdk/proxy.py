"""A forward proxy that opens tunnels to this machine, as `HTTPS_PROXY` names one in most companies."""

import asyncio
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self


class Proxy:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.tunnels = 0
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None] | None] = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def congested(self) -> Iterator[None]:
        """Nothing reaches the clients until the block ends."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._flowing.set)

    async def _shut_down(self) -> None:
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(asyncio.current_task())  # The loop holds tasks only weakly.
        with suppress(OSError, EOFError, asyncio.CancelledError):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1]
            self.tunnels += 1
            await self._flowing.wait()
            answers, requests = await asyncio.open_connection("127.0.0.1", int(target.rpartition(b":")[2]))
            writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            await asyncio.gather(_relay(reader, requests), _relay(answers, writer, self._flowing))
        writer.close()


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, gate: asyncio.Event | None = None) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(65536):
                if gate:
                    await gate.wait()
                writer.write(data)
    finally:
        writer.close()
