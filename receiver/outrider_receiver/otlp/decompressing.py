"""The encodings of an HTTP body, each undone up to a size."""

import io
from collections.abc import Callable

import zstandard
from isal import igzip, isal_zlib

from outrider_receiver.otlp.refusals import Malformed, TooLarge

DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda body, most: igzip.open(io.BytesIO(body)).read(most),  # type: ignore[no-untyped-call]
    "deflate": lambda body, most: _inflate(body, most),
    "zstd": lambda body, most: _unzstd(body, most),
}
MOST_FRAMES, _CHUNK = 10_000, 64 * 1024


def decompress(body: bytes, encoding: str, most: int) -> bytes:
    try:
        return DECOMPRESSORS[encoding](body, most)
    except (OSError, EOFError, isal_zlib.error, zstandard.ZstdError) as error:  # type: ignore[misc]
        raise Malformed(f"the body is not valid {encoding}: {error}") from None


def _inflate(body: bytes, most: int) -> bytes:
    stream = isal_zlib.decompressobj()
    whole = stream.decompress(body, most)
    if len(whole) < most and not stream.eof:
        raise EOFError("it is cut short")
    return whole


def _unzstd(body: bytes, most: int) -> bytes:
    # Only the reader can be bounded, and only the decompression object notices a frame that was cut short.
    whole = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most)
    if len(whole) < most:
        _check_frames(body)
    return whole


def _check_frames(body: bytes) -> None:
    decompressor, at = zstandard.ZstdDecompressor(), 0
    for _ in range(MOST_FRAMES + 1):
        if at == len(body):
            return
        frame = decompressor.decompressobj()
        while not frame.eof:
            # In chunks, since each frame copies what is left over after it.
            if not (chunk := body[at : at + _CHUNK]):
                raise EOFError("it ends inside a frame")
            frame.decompress(chunk)
            at += len(chunk) - len(frame.unused_data)
    raise TooLarge(f"the body has more than {MOST_FRAMES:,} zstd frames")
