"""Tells whether a cost is among an agent's highest, while the costs drift."""

from array import array
from bisect import bisect_left, bisect_right, insort
from math import sqrt

_WINDOW, _FEWEST = 1_200, 20
# In standard errors of the rank. More would miss fewer of the costliest, and keep more of the others.
_MARGIN = 1.15
# The latest costs rank in the middle on average. Once they are off by 3.5 standard errors, older ones are forgotten.
_LATEST, _SHIFTED = 50, 0.1
# While costs sink slowly, the window's are too high. The margin then grows by about as much as its edge has moved.
_RECENT, _MARGIN_PER_SAG = 500, 2.3
_SAVE_SHARE = 0.02


class Ranking:
    """The latest costs themselves: buckets or a fitted curve would blur the very edge that matters here."""

    def __init__(self, packed: bytes = b"") -> None:
        self._by_age = array("d", packed)
        self._by_size = array("d", sorted(self._by_age))
        self._lean = self._sag = 0.0
        self._unsaved = 0

    def is_in_top(self, cost: float, share: float) -> bool:
        """Gives the benefit of the doubt. Costs that tie are all in or all out."""
        known = len(self._by_size)
        if known < _FEWEST or not cost:
            return False
        as_dear = known - bisect_left(self._by_size, cost)
        margin = _MARGIN / sqrt(known) + _MARGIN_PER_SAG * max(self._sag, 0)
        return as_dear / known < share + margin * sqrt(share * (1 - share))

    def add(self, cost: float) -> None:
        by_age, by_size = self._by_age, self._by_size
        if by_size:
            rank = (bisect_left(by_size, cost) + bisect_right(by_size, cost)) / (2 * len(by_size))
            self._lean += (rank - 0.5 - self._lean) / _LATEST
            self._sag += (0.5 - rank - self._sag) / _RECENT
        by_age.append(cost)
        insort(by_size, cost)
        self._unsaved += 1
        if abs(self._lean) > _SHIFTED and len(by_age) > 2 * _LATEST:
            del by_age[:-_LATEST]
            self._by_size, self._lean, self._sag = array("d", sorted(by_age)), 0.0, 0.0
        elif len(by_age) > _WINDOW:
            del by_size[bisect_left(by_size, by_age.pop(0))]

    def take_unsaved(self) -> bytes | None:
        """All of it, packed, whenever enough has changed."""
        if self._unsaved <= _SAVE_SHARE * len(self._by_age):
            return None
        self._unsaved = 0
        return self._by_age.tobytes()
