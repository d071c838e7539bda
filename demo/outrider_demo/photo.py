"""Draws the customer's photo: a bike's display that shows E07."""

import base64
import struct
import zlib

_PIXELS = (
    ".............",
    ".###.###.###.",
    ".#...#.#...#.",
    ".##..#.#..#..",
    ".#...#.#..#..",
    ".###.###..#..",
    ".............",
)


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def as_data_url() -> str:
    header = struct.pack(">IIBBBBB", len(_PIXELS[0]), len(_PIXELS), 8, 0, 0, 0, 0)  # 8-bit grey
    rows = b"".join(b"\0" + bytes(255 * (pixel == "#") for pixel in row) for row in _PIXELS)
    png = b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + _chunk(b"IDAT", zlib.compress(rows)) + _chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
