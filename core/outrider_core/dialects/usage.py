"""Brings every producer's token counts to one meaning."""

import re
from collections.abc import Iterable

from outrider_core.dialects.keys import USAGE_OBJECT
from outrider_core.dialects.values import MAX_COUNT, UNREADABLE
from outrider_core.step import Usage

# The order in which counts are passed around.
COUNT_FACTS = (
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "uncached_input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
    "input_audio_tokens",
    "output_audio_tokens",
)

_NUMBER_FIELD = re.compile(r"\b(\w{1,40})['\"]?(?:: ?|=)(\d{1,13})\b")


def read_usage(counts: list[int | None], attributes_dropped: bool) -> Usage | None:
    given, output, total, uncached, read, write, write_1h, reasoning, audio_in, audio_out = counts
    if given is None or output is None or given < 0 or output < 0:
        incomplete = attributes_dropped or UNREADABLE in (given, output)
    elif read or write or write_1h or reasoning or audio_in or audio_out:
        incomplete = False
    else:
        return Usage(given, output)
    if UNREADABLE in counts:
        readable = (None if count == UNREADABLE else count for count in counts)
        given, output, total, uncached, read, write, write_1h, reasoning, audio_in, audio_out = readable
    if given is None and output is None and total is None:
        return None
    read, write_1h, reasoning = read or 0, write_1h or 0, reasoning or 0
    write = write if write and write > write_1h else write_1h
    cached = read + write

    if given is None and total is not None and not incomplete:
        given = max(total - (output or 0), 0)
    # What the total holds beyond the two main counts was left out of them.
    left_out = total - given - (output or 0) if total and given is not None else None
    if cached:
        if uncached is not None:
            given = uncached + cached
        elif left_out in (cached, cached + reasoning) or cached > (given or 0):
            given = (given or 0) + cached
            left_out = left_out and left_out - cached
    if reasoning and (left_out == reasoning or reasoning > (output or 0)):
        output = (output or 0) + reasoning
    return Usage(given, output, read, write, write_1h, reasoning, audio_in or 0, audio_out or 0, incomplete)


def fill_from_usage_object(counts: Iterable[int | None], text: str) -> list[int | None]:
    """Adds the counts that only the provider's own usage object has."""
    fields: dict[str, int] = {}
    for name, number in _NUMBER_FIELD.findall(text):
        fields.setdefault(name, min(int(number), MAX_COUNT))
    found = {fact: next((fields[key] for key in keys if key in fields), None) for fact, keys in USAGE_OBJECT.items()}
    if "input_tokens" in fields and fields.keys() & {"cache_read_input_tokens", "cache_creation_input_tokens"}:
        # Anthropic's own shape, whose input count leaves the cache out.
        found["uncached_input_tokens"] = fields["input_tokens"]
    return [found.get(fact) if count is None else count for fact, count in zip(COUNT_FACTS, counts, strict=True)]
