"""What changed from one prompt to the next."""

import re
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from outrider_core.replay.messages import Message

# Matching takes quadratic time, so a longer difference is shown as replaced whole.
_LONGEST_MATCH = 400
_WORDS = re.compile(r"\w+|\s+|.", re.DOTALL)


def prompt_delta(before: Sequence[Message], after: Sequence[Message]) -> list[dict[str, Any]]:
    """Kept messages are given by their place in `before`, so a long conversation is sent only once."""
    changes: list[dict[str, Any]] = []
    for same, old, new in _stretches(before, after):
        if same:
            changes.append({"op": "kept", "start": old.start, "count": old.stop - old.start})
            continue
        for was, now in zip_longest(before[old], after[new]):
            if was and now and was.role == now.role:
                changes.append({"op": "changed", "message": now, "words": _word_delta(was, now)})
            else:
                changes += [{"op": op, "message": one} for op, one in (("removed", was), ("added", now)) if one]
    return changes


def _word_delta(was: Message, now: Message) -> list[tuple[str, str]]:
    before, after = (
        _WORDS.findall("\n".join(f"{part.name} {part.text}".strip() for part in message.parts))
        for message in (was, now)
    )
    words = []
    for same, old, new in _stretches(before, after):
        sides = [("kept", after[new])] if same else [("removed", before[old]), ("added", after[new])]
        words += [(op, "".join(side)) for op, side in sides if side]
    return words


def _stretches(before: Sequence[Hashable], after: Sequence[Hashable]) -> Iterator[tuple[bool, slice, slice]]:
    head = _alike(before, after)
    tail = _alike(before[head:][::-1], after[head:][::-1])
    old, new = slice(head, len(before) - tail), slice(head, len(after) - tail)
    if head:
        yield True, slice(0, head), slice(0, head)
    if before[old] and after[new] and max(old.stop, new.stop) - head <= _LONGEST_MATCH:
        for tag, a, b, c, d in SequenceMatcher(None, before[old], after[new], autojunk=False).get_opcodes():
            yield tag == "equal", slice(head + a, head + b), slice(head + c, head + d)
    else:
        yield False, old, new
    if tail:
        yield True, slice(old.stop, len(before)), slice(new.stop, len(after))


def _alike(one: Sequence[Hashable], other: Sequence[Hashable]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
