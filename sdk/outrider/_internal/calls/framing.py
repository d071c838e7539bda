"""Splits a response body into JSON events, in bounded memory: one document, server-sent events or AWS's frames."""

import base64
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from outrider._internal.calls.messages import Json

MAX_EVENT_BYTES = 2 * 2**20
_EDGE_BYTES = 32 * 2**10
_INFLATE_BYTES = 256 * 2**10
_GZIP_MAGIC = b"\x1f"
_SALVAGED_KEY = re.compile(r'(?<!\\)"(id|model|modelVersion|usage|usageMetadata)"\s*:\s*')


class _Framing(Protocol):
    def feed(self, data: bytes) -> Iterator[Json]: ...

    def finish(self) -> Iterator[Json]: ...


class _Document:
    """One JSON text. Of a huge one only the two ends are kept, which is where the model and the usage are."""

    def __init__(self) -> None:
        self._head = b""
        self._buffer = bytearray()

    def add(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > MAX_EVENT_BYTES:
            self._head = self._head or bytes(self._buffer[:_EDGE_BYTES])
            del self._buffer[:-_EDGE_BYTES]

    def feed(self, data: bytes) -> Iterator[Json]:
        self.add(data)
        return iter(())

    def finish(self) -> Iterator[Json]:
        head, text, self._head, self._buffer = self._head, self._buffer, b"", bytearray()
        if head:
            yield _salvage(head + text[-_EDGE_BYTES:])
        else:
            yield from _parse(text.removeprefix(b"data:"))


class _Lines:
    """Server-sent events, or a JSON document on each line."""

    def __init__(self) -> None:
        self._line = _Document()

    def feed(self, data: bytes) -> Iterator[Json]:
        *whole_lines, rest = data.split(b"\n")
        for line in whole_lines:
            self._line.add(line)
            yield from self._line.finish()
        self._line.add(rest)

    def finish(self) -> Iterator[Json]:
        return self._line.finish()


class _AwsFrames:
    """Total length, length of the headers, a checksum, the headers, the payload, another checksum."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._bytes_to_skip = 0

    def feed(self, data: bytes) -> Iterator[Json]:
        self._buffer += data[self._bytes_to_skip :]
        self._bytes_to_skip = max(0, self._bytes_to_skip - len(data))
        while len(self._buffer) >= 12:
            length, headers_length = max(16, int.from_bytes(self._buffer[:4])), int.from_bytes(self._buffer[4:8])
            if len(self._buffer) < length:
                if length > MAX_EVENT_BYTES:
                    self._bytes_to_skip, self._buffer = length - len(self._buffer), bytearray()
                return
            for event in _parse(self._buffer[12 + headers_length : length - 4]):
                # InvokeModel wraps the model's own event.
                yield from _parse(base64.b64decode(event["bytes"])) if "bytes" in event else (event,)
            del self._buffer[:length]

    def finish(self) -> Iterator[Json]:
        return iter(())


class EventReader:
    def __init__(self, content_type: str) -> None:
        self._framing: _Framing = _Document()
        if "amazon.eventstream" in content_type:
            self._framing = _AwsFrames()
        elif "event-stream" in content_type or "ndjson" in content_type:
            self._framing = _Lines()
        self.is_stream = not isinstance(self._framing, _Document)
        self._is_at_start = True
        self._gunzip: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[Json]:
        if self._is_at_start and data:
            # By content, not by header: some HTTP libraries have unpacked it already.
            self._is_at_start = False
            self._gunzip = zlib.decompressobj(wbits=31) if data.startswith(_GZIP_MAGIC) else None
        if self._gunzip is None:
            yield from self._framing.feed(data)
            return
        while unpacked := self._gunzip.decompress(data, _INFLATE_BYTES):
            yield from self._framing.feed(unpacked)
            data = self._gunzip.unconsumed_tail

    def finish(self) -> Iterator[Json]:
        return self._framing.finish()


def _parse(text: bytes | bytearray) -> list[Json]:
    if text.lstrip()[:1] not in (b"{", b"["):
        return []
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return [event for event in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(event, dict)]


def _salvage(ends: bytes) -> Json:
    text, decoder = ends.decode(errors="replace"), json.JSONDecoder()
    event: Json = {}
    for match in _SALVAGED_KEY.finditer(text):
        with suppress(ValueError, RecursionError):
            event[match[1]] = event.get(match[1]) or decoder.raw_decode(text, match.end())[0]
    return event
