"""How summaries and spans lie in their columns."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import zstandard

from outrider_core.assembly.summary import Summary

SUMMARY_COLUMNS = Summary.__struct_fields__
_encode = msgspec.msgpack.Encoder().encode
_decode_spans = msgspec.msgpack.Decoder(list[bytes]).decode


def summary_from(values: Sequence[Any]) -> Summary:
    return msgspec.convert(tuple(values), Summary, strict=False)


def pack_spans(spans_by_segment: list[list[bytes]]) -> list[bytes]:
    compress = zstandard.ZstdCompressor(level=-1).compress
    return [compress(_encode(spans)) if any(spans) else b"" for spans in spans_by_segment]


def unpack_spans(packed: bytes, count: int) -> list[bytes]:
    return _decode_spans(zstandard.decompress(packed)) if packed else [b""] * count


def span_viewer() -> Callable[[bytes], list[memoryview]]:
    """For one thread that wants a span or two of each of many segments."""
    decompress, view = zstandard.ZstdDecompressor().decompress, msgspec.msgpack.Decoder(list[memoryview]).decode
    return lambda packed: view(decompress(packed)) if packed else []
