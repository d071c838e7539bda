"""Budget checks that are on their way to the sidecar, or waiting for its verdict."""

import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from opentelemetry.sdk.trace import ReadableSpan

from outrider._internal.signals import Signal

MAX_UNANSWERED = 256


@dataclass
class Check:
    number: int
    # The trace and the agents whose next call waits for this verdict.
    subjects: tuple[Hashable, ...]
    answered: Signal = field(default_factory=Signal)


class Verdicts:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._count = 0
        self._unanswered: dict[int, Check] = {}
        self._unsent: list[tuple[int, ReadableSpan]] = []
        self._missed = 0
        self._sidecar_is_late = False

    def ask(self, span: ReadableSpan, subjects: tuple[Hashable, ...]) -> None:
        """Past the limit a call is not checked. Its exported span is charged all the same."""
        with self._lock:
            if len(self._unanswered) < MAX_UNANSWERED:
                self._count += 1
                self._unanswered[self._count] = Check(self._count, subjects)
                self._unsent.append((self._count, span))

    def take_unsent(self) -> list[tuple[int, ReadableSpan]]:
        with self._lock:
            unsent, self._unsent = self._unsent, []
        return unsent

    def take_missed(self) -> int:
        with self._lock:
            missed, self._missed = self._missed, 0
        return missed

    def awaited_by(self, subjects: Iterable[Hashable]) -> Check | None:
        """The latest check that concerns these subjects. Verdicts come in order, so it stands for the earlier ones."""
        if self._sidecar_is_late or not self._unanswered:
            return None
        wanted = set(subjects)
        checks = reversed(self._unanswered.copy().values())
        return next((check for check in checks if not wanted.isdisjoint(check.subjects)), None)

    def give_up_on(self, check: Check) -> None:
        with self._lock:
            if check.number in self._unanswered:
                self._missed += 1
                self._sidecar_is_late = True

    def answer(self, number: int) -> None:
        with self._lock:
            self._sidecar_is_late = False
            answered = [self._unanswered.pop(earlier) for earlier in list(self._unanswered) if earlier <= number]
        for check in answered:
            check.answered.set()

    def abandon(self) -> None:
        """The stream has ended, so no verdict will come."""
        self.take_unsent()
        self.answer(self._count)
