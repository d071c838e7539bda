"""Test how your own code handles `Stopped`, with no sidecar.

def test_the_customer_is_told():
    with outrider.testing.Operator() as operator:
        operator.stop_at("issue_refund", reason="too expensive")
        assert "too expensive" in handle_ticket("Where is my order?")
"""

from collections.abc import Callable
from typing import ClassVar, Self

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from outrider._internal import attributes, startup
from outrider._internal.policy import Policy
from outrider._internal.protocol import control_pb2
from outrider._internal.runs import Stop
from outrider._internal.settings import Settings
from outrider._internal.state import sdk

__all__ = ["Operator"]

_REASON = "stopped by a test"
_CODE = "operator"


class Operator:
    """Plays the sidecar while its `with` block lasts. If `init()` has not been called, nothing leaves the process.

    Attributes:
        spans: Those that ended in the block.
    """

    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []
        self._holds: list[control_pb2.Hold] = []
        self._reactions: list[Callable[[Span], object]] = []

    def __enter__(self) -> Self:
        startup.install(Settings(), None, None, None)
        _Observer.follow(self)
        self._policy_before = sdk.policy
        return self

    def __exit__(self, *error: object) -> None:
        _Observer.operators.remove(self)
        sdk.policy = self._policy_before

    def stop(self, trajectory_id: str, reason: str = _REASON, code: str = _CODE) -> None:
        """Stops a run now."""
        sdk.runs.stop(Stop(int(trajectory_id, 16), reason, code))

    def stop_at(self, name: str, reason: str = _REASON, code: str = _CODE) -> None:
        """Stops each run as it starts an agent, tool, node or model of this name. Its next step raises `Stopped`."""

        def stop_if_named(span: Span) -> None:
            if name in (span.name, span.name.partition(" ")[2]):
                sdk.runs.stop(Stop(span.get_span_context().trace_id, reason, code))

        self._reactions.append(stop_if_named)

    def answer_waits(self, note: str) -> None:
        """Resumes each `wait_for_human` inside a run at once, with this note."""

        def resume_if_waiting(span: Span) -> None:
            if (span.attributes or {}).get(attributes.STEP_KIND) == "wait":
                sdk.runs.resume(span.get_span_context().trace_id, note)

        self._reactions.append(resume_if_waiting)

    def hold_agent(self, name: str, reason: str = _REASON, code: str = _CODE) -> None:
        self._hold(control_pb2.Hold(agent=name, reason=reason, code=code))

    def block_user(self, user_id: str, reason: str = _REASON) -> None:
        self._hold(control_pb2.Hold(user=user_id, reason=reason, code=_CODE))

    def _hold(self, hold: control_pb2.Hold) -> None:
        self._holds.append(hold)
        sdk.policy = Policy(control_pb2.Policy(holds=self._holds))


class _Observer(SpanProcessor):
    """One for all operators, because a provider never lets go of a processor."""

    operators: ClassVar[list[Operator]] = []
    _is_installed = False

    @classmethod
    def follow(cls, operator: Operator) -> None:
        if not cls._is_installed:
            cls._is_installed = True
            sdk.provider.add_span_processor(cls())  # type: ignore[union-attr]
        cls.operators.append(operator)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        for operator in self.operators:
            for react in operator._reactions:
                react(span)

    def on_end(self, span: ReadableSpan) -> None:
        for operator in self.operators:
            operator.spans.append(span)
