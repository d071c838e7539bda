"""A trajectory in one row."""

import msgspec

from outrider_core.words import ACTIVE, Anomaly, Grade, Scope, Status

# A session's id and scope.
SessionKey = tuple[str, str, str]
# An active trajectory as the gauges count it: its scope, its grade, and its agent if it loops.
Activity = tuple[Scope, Grade, str]
_LOOP = Anomaly.LOOP
_ANOMALOUS = (Status.FAILED, Status.STOPPED)
_IN_ORDER = tuple(Anomaly)


class Summary(msgspec.Struct, array_like=True, gc=False):
    id: bytes
    name: str
    agent_id: str
    service: str
    environment: str
    tenant: str
    status: Status
    grade: Grade
    user_id: str
    session_id: str
    start_ns: int
    end_ns: int  # of the latest span
    steps: int
    llm_calls: int
    unpriced_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    anomalies: str  # joined by commas
    absorbed: bool  # its one call turned out to be another trajectory's, so it is listed nowhere

    @property
    def scope(self) -> Scope:
        return self.environment, self.tenant

    @property
    def session_key(self) -> SessionKey:
        return self.session_id, self.environment, self.tenant

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def known_cost_usd(self) -> float | None:
        """None where $0 would only mean that no call could be priced."""
        return None if self.unpriced_calls and not self.cost_usd else self.cost_usd

    @property
    def anomaly_list(self) -> list[str]:
        return self.anomalies.split(",") if self.anomalies else []

    @property
    def activity(self) -> Activity | None:
        if self.status not in ACTIVE or self.absorbed:
            return None
        return (self.environment, self.tenant), self.grade, self.agent_id if _LOOP in self.anomalies else ""

    def flag(self, *anomalies: str) -> None:
        found = {*self.anomaly_list, *anomalies}
        self.anomalies = ",".join(anomaly for anomaly in _IN_ORDER if anomaly in found)

    def ended_as(self, status: Status) -> Summary:
        ended = msgspec.structs.replace(self, status=status)
        if status in _ANOMALOUS:
            ended.flag(status)
        return ended
