"""What becomes of a trajectory's trace, and why."""

from enum import IntEnum


class Verdict(IntEnum):
    """All below DROPPED keep the trace, and of two that apply the lower is given. The numbers are stored."""

    INCOMPLETE = 0  # dropped, and then an error came
    FAILED = 10
    STOPPED = 11
    LOOP = 12
    SLOW = 13
    COSTLY = 14
    SESSION_TOKENS = 15
    FAILED_SESSION = 20
    NEW_AGENT = 30
    NEW_VERSION = 31
    COSTLIEST = 40
    SPLIT = 50  # between replicas
    SPOOL_FULL = 51
    UNSAMPLED = 52  # sampling did not see the whole of it
    REST = 60
    DROPPED = 100
    WAITING = 101

    @property
    def keeps(self) -> bool:
        return self < DROPPED

    @property
    def reason(self) -> str:
        return self.name.lower()


INCOMPLETE, DROPPED, WAITING = Verdict.INCOMPLETE, Verdict.DROPPED, Verdict.WAITING


def describe_verdict(verdict: Verdict | None) -> dict[str, str | None]:
    """For the API. None stands for a trajectory that sampling never saw."""
    if verdict is None or not verdict.keeps:
        return {"sampling": None if verdict is None else verdict.reason, "sampling_reason": None}
    return {"sampling": "kept", "sampling_reason": verdict.reason}
