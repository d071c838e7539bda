"""Works out which trace, agent and user the running code belongs to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opentelemetry import baggage, context, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan

from outrider._internal import attributes
from outrider._internal.attributes import AGENT_NAME, OPENINFERENCE_KIND, SESSION_ID, USER_ID
from outrider._internal.state import sdk

# Says that a caller is agent work, where it has no agent's name to send.
AGENT_WORK_BAGGAGE = "outrider.agent_work"
# Not OpenTelemetry's baggage, which an HTTP instrumentor would send to every host.
_IDENTITY = context.create_key("outrider-identity")
_AGENT_KEYS = ("traceloop.association.properties.lc_agent_name", AGENT_NAME, "agent.name")
_USER_KEYS = (USER_ID, "traceloop.association.properties.user_id", "enduser.id")
_SESSION_KEYS = (SESSION_ID, "traceloop.association.properties.session_id")
# These name their spans' kind only at the end.
_CLIENT_SCOPES = ("openinference.instrumentation.openai", "openinference.instrumentation.anthropic")

# Each gives the open spans of a framework that keeps them out of OpenTelemetry's context, the innermost last.
framework_spans: list[Callable[[], list[trace.Span]]] = []
# Each gives the agent that a framework's span stands for, where the attributes do not say.
framework_agents: list[Callable[[ReadableSpan], str | None]] = []


@dataclass(frozen=True, slots=True)
class Identity:
    # The nearest first.
    agents: tuple[str, ...] = ()
    user: str | None = None
    session: str | None = None
    # False inside an agent whose name is not known yet. The sidecar will know better than to take the outer one's.
    nearest_agent_is_named: bool = True

    @property
    def policed_agents(self) -> tuple[str, ...]:
        """Those whose holds and budgets apply."""
        return self.agents or (sdk.policy.default_agent or sdk.service,)

    def as_attributes(self) -> attributes.Attributes:
        agent = self.agents[0] if self.agents and self.nearest_agent_is_named else None
        return attributes.present({AGENT_NAME: agent, USER_ID: self.user, SESSION_ID: self.session})


@dataclass(frozen=True, slots=True)
class Place:
    # Holds the span under which new spans belong.
    context: Context
    span: trace.SpanContext
    # That span's trace first. Two instrumentors can disagree about the trace, and a stop of either counts.
    trace_ids: tuple[int, ...]

    @classmethod
    def of(cls, parent: Context) -> "Place":
        span = trace.get_current_span(parent).get_span_context()
        return cls(parent, span, (span.trace_id,) if span.is_valid else ())

    @property
    def is_agent_work(self) -> bool:
        run = sdk.runs.get(self.span.trace_id)
        return bool(run and run.is_agent_work) or says_agent_work(self.context)

    def identity(self) -> Identity:
        agents: list[str] = []
        user = session = None
        is_named = True
        for span in sdk.runs.lineage(self.span.trace_id, self.span.span_id):
            values = span.attributes or {}
            if agent := _first(values, _AGENT_KEYS) or _framework_agent(span):
                agents.append(agent)
            elif not agents and values.get(OPENINFERENCE_KIND) == "AGENT":
                is_named = False
            user = user or _first(values, _USER_KEYS)
            session = session or _first(values, _SESSION_KEYS)
        declared = declared_identity(self.context)
        distinct = tuple(dict.fromkeys([*agents, *declared.agents]))
        return Identity(distinct, user or declared.user, session or declared.session, is_named)


def here() -> Place:
    current = context.get_current()
    if not (hidden := _hidden_spans()):
        return Place.of(current)
    visible, innermost = trace.get_current_span(current), hidden[-1]
    visible_ids = visible.get_span_context()
    # A model instrumentor that cannot see the framework's spans starts a trace of its own. The call is the framework's.
    shares_run = visible_ids.trace_id == innermost.get_span_context().trace_id or not _is_lone_call(visible)
    parent = visible if shares_run and _start_time(visible) >= _start_time(innermost) else innermost
    trace_ids = dict.fromkeys(span.get_span_context().trace_id for span in (parent, visible, *hidden))
    return Place(trace.set_span_in_context(parent, current), parent.get_span_context(), tuple(filter(None, trace_ids)))


def enclosing_spans() -> list[trace.SpanContext]:
    """All that are open around the running code, in any trace."""
    innermost = (span.get_span_context() for span in (trace.get_current_span(), *_hidden_spans()))
    return [span.get_span_context() for ids in innermost for span in sdk.runs.lineage(ids.trace_id, ids.span_id)]


def declare_identity(identity: Identity, parent: Context) -> Context:
    return context.set_value(_IDENTITY, identity, parent)


def declared_identity(parent: Context) -> Identity:
    """What the enclosing scopes said, or else the calling process."""
    if isinstance(identity := context.get_value(_IDENTITY, parent), Identity):
        return identity
    received = baggage.get_all(parent)
    agent, user, session = (_first(received, (key,)) for key in (AGENT_NAME, USER_ID, SESSION_ID))
    return Identity((agent,) if agent else (), user, session)


def says_agent_work(parent: Context | None) -> bool:
    if context.get_value(_IDENTITY, parent) is not None:
        return True
    received = baggage.get_all(parent)
    return AGENT_NAME in received or AGENT_WORK_BAGGAGE in received


def _hidden_spans() -> list[trace.Span]:
    return [span for find in framework_spans for span in find()]


def _first(values: Mapping[str, object], keys: tuple[str, ...]) -> str | None:
    return next((str(value) for key in keys if (value := values.get(key))), None)


def _framework_agent(span: ReadableSpan) -> str | None:
    return next(filter(None, (name_of(span) for name_of in framework_agents)), None)


def _is_lone_call(span: trace.Span) -> bool:
    if not isinstance(span, ReadableSpan) or span.parent:
        return False
    values = span.attributes or {}
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    return span.kind is trace.SpanKind.CLIENT or values.get(OPENINFERENCE_KIND) == "LLM" or scope in _CLIENT_SCOPES


def _start_time(span: trace.Span) -> int:
    return getattr(span, "start_time", None) or 0
