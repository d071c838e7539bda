"""Graphs that paused for a person. The application resumes one in a new trace, under the same session."""

from outrider_core.assembly.run import Run
from outrider_core.assembly.summary import SessionKey, Summary
from outrider_core.step import NODE, Step
from outrider_core.words import ACTIVE


class Interrupts:
    def __init__(self) -> None:
        self._waiting: dict[SessionKey, tuple[bytes, int]] = {}

    def follow(self, run: Run, summary: Summary) -> bytes:
        """The id of the trajectory that this one resumes, if any."""
        interrupted = run.trajectory.is_interrupted() and summary.status in ACTIVE and not run.marks.resumed
        if not summary.session_id or not (self._waiting or interrupted):
            return b""
        key = summary.session_key
        earlier, since = self._waiting.get(key, (b"", 0))
        if earlier == run.id or summary.start_ns >= since:
            self._waiting.pop(key, None)
        if interrupted:
            self._waiting[key] = run.id, summary.end_ns
        return earlier if earlier != run.id and summary.start_ns >= since else b""

    def follow_nodes(self, steps: list[Step]) -> bytes:
        """The same for a graph that goes on without a model or a tool, and so is no trajectory."""
        for step in steps if self._waiting else ():
            key = (step.session, *step.origin.scope)
            if key in self._waiting and step.kind >= NODE and step.start >= self._waiting[key][1]:
                return self._waiting.pop(key)[0]
        return b""

    def sessions(self) -> set[SessionKey]:
        return set(self._waiting)

    def follow_session(self, key: SessionKey, last_ns: int) -> bytes:
        """The same for a session that is only known to have had a span at that time."""
        return self._waiting.pop(key)[0] if key in self._waiting and last_ns > self._waiting[key][1] else b""
