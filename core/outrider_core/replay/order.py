"""Where a step lies in its run, and what led to it."""

from collections.abc import Callable, Container, Sequence
from operator import attrgetter, setitem

from outrider_core.replay.undo import Put
from outrider_core.step import Step

Above = Callable[[Step], bytes]
_UNSEEN = "…"
_LONGEST_PATH = 1_000
# How many earlier siblings may have led to a step. It bounds the work in a long loop.
WIDEST_JOIN = 16


def outer_first(step: Step) -> tuple[int, int]:
    return step.start, -(step.end or 2**63)


def predecessors(step: Step, siblings: Sequence[Step]) -> list[Step] | None:
    """The last sibling to end before the step began, and those that ran beside that one. None if it is too early."""
    earlier = [one for one in siblings if one.start <= step.start and one.id != step.id]
    # A start is reported at once, and may overtake the end of the step before it.
    if not step.end and not all(one.end for one in earlier):
        return None
    ended = [one for one in earlier if 0 < one.end <= step.start]
    if not ended:
        return []
    last = max(ended, key=attrgetter("end"))
    return [one for one in ended if one is last or one.end > last.start]


def downwards(step: Step, steps: dict[bytes, Step], above: Above, done: Container[bytes]) -> list[tuple[Step, bytes]]:
    """The step and those above it that are not done yet, from the top down, each with the id of its parent."""
    found: dict[bytes, tuple[Step, bytes]] = {}
    at = step.id
    while at in steps and at not in done and at not in found:
        found[at] = steps[at], above(steps[at])
        at = found[at][1]
    return [*reversed(found.values())]


class Paths:
    """Such as `refund/tools[2]/lookup`: the names from the top down, numbered from their second round on."""

    def __init__(self, steps: dict[bytes, Step], above: Above, put: Put = setitem) -> None:
        self._steps = steps
        self._above = above
        self._put = put
        self._paths: dict[bytes, str] = {}
        self._rounds: dict[tuple[bytes, str], int] = {}

    def of(self, step: Step) -> str:
        """A step keeps the path that it is first given."""
        for one, parent in downwards(step, self._steps, self._above, self._paths):
            count = self._rounds.get(key := (parent, one.name), 0) + 1
            label = one.name if count == 1 else f"{one.name}[{count}]"
            path = f"{self._paths.get(parent, _UNSEEN)}/{label}" if parent else label
            self._put(self._rounds, key, count)
            self._put(self._paths, one.id, path if len(path) <= _LONGEST_PATH else _UNSEEN + path[-_LONGEST_PATH:])
        return self._paths[step.id]
