"""Where a step lies in its run, and what led to it."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from outrider_core.assembly.ancestry import Ancestry
from outrider_core.step import NODE, Step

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


class Paths:
    """Such as `refund/tools[2]/lookup`: the names from the top down, numbered from their second round on."""

    def __init__(self, steps: dict[bytes, Step]) -> None:
        self._steps = steps
        self._shown = Ancestry(steps, lambda step: step.kind >= NODE)
        self._paths: dict[bytes, str] = {}
        self._rounds: Counter[tuple[bytes, str]] = Counter()

    def of(self, step: Step) -> str:
        """A step keeps the path that it is first given."""
        unnamed: dict[bytes, bytes] = {}
        at = step.id
        while at in self._steps and at not in self._paths and at not in unnamed:
            unnamed[at] = self._shown.nearest(self._steps[at].parent)
            at = unnamed[at]
        for span_id, parent in reversed(unnamed.items()):
            name = self._steps[span_id].name
            self._rounds[parent, name] += 1
            label = name if (count := self._rounds[parent, name]) == 1 else f"{name}[{count}]"
            path = f"{self._paths.get(parent, _UNSEEN)}/{label}" if parent else label
            self._paths[span_id] = path if len(path) <= _LONGEST_PATH else _UNSEEN + path[-_LONGEST_PATH:]
        return self._paths[step.id]
