"""Brings every producer's token counts to one meaning."""

import re
from collections.abc import Callable, Iterable

from outrider_core.dialects import keys, quirks
from outrider_core.dialects.values import MAX_COUNT, UNREADABLE
from outrider_core.prices.names import family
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

_INPUT, _OUTPUT, _TOTAL, _UNCACHED, _REASONING = (
    COUNT_FACTS.index(f"{name}_tokens") for name in ("input", "output", "total", "uncached_input", "reasoning")
)
# Mends counts in place, where they cannot show by themselves what they mean.
Correction = Callable[[list[int | None]], None]

_GOOGLE_RESOURCES = ("models/", "projects/", "publishers/", "tunedModels/")
_REASONING_APART_FROM_OUTPUT = ("gemini", "grok")
_NUMBER_FIELD = re.compile(r"\b(\w{1,40}+)['\"]?(?:: ?|=)(\d{1,13})\b")
# For each field of a usage object its fact, sorting so that the likeliest name comes last and wins.
_USAGE_FACTS = {name: (-rank, fact) for fact, names in keys.USAGE_OBJECT.items() for rank, name in enumerate(names)}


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
    elif output and left_out == -reasoning:
        output -= reasoning  # the producer added it to a count that had it
    return Usage(given, output, read, write, write_1h, reasoning, audio_in or 0, audio_out or 0, incomplete)


def fill_from_usage_object(counts: Iterable[int | None], text: str) -> list[int | None]:
    """Adds the counts that only the provider's own usage object has."""
    fields = {name: min(int(number), MAX_COUNT) for name, number in reversed(_NUMBER_FIELD.findall(text))}
    found: dict[str, int | None] = dict.fromkeys(keys.USAGE_OBJECT)
    for name in sorted(fields.keys() & _USAGE_FACTS, key=_USAGE_FACTS.__getitem__):
        found[_USAGE_FACTS[name][1]] = fields[name]
    if by_lifetime := (found["cache_write_5m_tokens"] or 0) + (found["cache_write_1h_tokens"] or 0):
        found["cache_write_tokens"] = max(by_lifetime, found["cache_write_tokens"] or 0)
    if "input" in fields:
        # Langfuse's shape, in which no count includes another.
        details = [(name.partition("_")[0], count) for name, count in fields.items() if "priority" not in name]
        output = sum(count for side, count in details if side == "output")
        cached = (found["cache_read_tokens"] or 0) + (found["cache_write_tokens"] or 0)
        found["input_tokens"] = max(fields["input"] + cached, fields.get("total", 0) - output)
        found["output_tokens"] = output
    elif "total_tokens" not in fields and fields.keys() & {"cache_read_input_tokens", "cache_creation_input_tokens"}:
        # Anthropic's own shape, whose input count leaves the cache out.
        found["uncached_input_tokens"] = fields.get("input_tokens")
    return [found.get(fact) if count is None else count for fact, count in zip(COUNT_FACTS, counts, strict=True)]


def find_correction(source: str, requested: str, answered: str) -> Correction | None:
    if source in quirks.INPUT_WITHOUT_CACHE:
        return _input_is_uncached
    if source in quirks.OUTPUT_WITHOUT_REASONING:
        return _output_lacks_reasoning
    if source in quirks.ALWAYS_ADDS_REASONING and "/" in requested and not requested.startswith(_GOOGLE_RESOURCES):
        return _reasoning_was_added_twice
    if family(answered or requested).startswith(_REASONING_APART_FROM_OUTPUT):
        return _rest_of_total_is_reasoning
    return None


def _input_is_uncached(counts: list[int | None]) -> None:
    counts[_UNCACHED] = counts[_INPUT]


def _output_lacks_reasoning(counts: list[int | None]) -> None:
    output, reasoning = counts[_OUTPUT] or 0, counts[_REASONING] or 0
    if counts[_TOTAL] is None and output >= 0 and reasoning > 0:
        counts[_OUTPUT] = output + reasoning


def _reasoning_was_added_twice(counts: list[int | None]) -> None:
    output, reasoning = counts[_OUTPUT] or 0, counts[_REASONING] or 0
    if counts[_TOTAL] is None and 0 < 2 * reasoning <= output:
        counts[_OUTPUT] = output - reasoning


def _rest_of_total_is_reasoning(counts: list[int | None]) -> None:
    given, output, total = counts[_INPUT] or 0, counts[_OUTPUT] or 0, counts[_TOTAL] or 0
    if counts[_REASONING] is None and given > 0 and output >= 0 and total > given + output:
        counts[_REASONING] = total - given - output
