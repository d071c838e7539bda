"""When two spans record the same piece of work, and what the one that stands takes from the other."""

from msgspec.structs import replace

from outrider_core.dialects.quirks import ENDS_BEFORE_THE_STREAM
from outrider_core.prices.names import family
from outrider_core.step import ERROR, MODEL, STOPPED, Step, Usage

# Some libraries keep time in milliseconds, and some end their span from another thread.
SLACK_NS = 5_000_000
# Mock and local servers answer with short ids that repeat.
_SHORTEST_UNIQUE_KEY = 10


def same_when_nested(outer: Step, inner: Step) -> bool:
    """`inner` lies directly under `outer`: it is the same work unless something says otherwise."""
    keys_differ = bool(outer.key and inner.key and outer.key != inner.key)
    if outer.kind is not MODEL:
        return outer.name == inner.name and not (keys_differ and outer.source == inner.source)
    if inner.state is ERROR and outer.state is not ERROR and outer.usage is not None:
        return False  # an attempt that the outer call survived
    if outer.usage is None or inner.usage is None or _same_usage(outer.usage, inner.usage):
        return True
    return not keys_differ and _same_model(outer, inner)


def same_key(one: Step, other: Step) -> bool:
    """The two have one response id or tool call id."""
    if one.kind is not MODEL and one.name != other.name:
        return False
    overlap = one.start <= other.end and other.start <= one.end
    if one.source != other.source:
        return overlap or (one.kind is MODEL and len(one.key) >= _SHORTEST_UNIQUE_KEY)
    return overlap and len(one.key) >= _SHORTEST_UNIQUE_KEY and _usage_agrees(one, other)


def same_by_timing(one: Step, other: Step) -> bool:
    """Two libraries saw it at the same time, and nothing tells the two records apart."""
    outer, inner = by_duration(one, other)
    if one.source == other.source or inner.start < outer.start - SLACK_NS or inner.end > outer.end + SLACK_NS:
        return False
    if one.key and other.key:
        return one.key == other.key
    if one.kind is not MODEL:
        return one.name == other.name
    return (one.state is ERROR) == (other.state is ERROR) and _usage_agrees(one, other) and _same_model(one, other)


def announces(early: Step, call: Step) -> bool:
    """`early` is known to end too soon, and `call` is a later sibling that nothing tells apart from it."""
    return (
        early.source in ENDS_BEFORE_THE_STREAM
        and early.kind is MODEL
        and early.parent == call.parent
        and early.start <= call.start
        and (call.state is STOPPED or (early.state is ERROR) == (call.state is ERROR))
        and _usage_agrees(early, call)
        and _same_model(early, call)
    )


def outer_and_inner(one: Step, other: Step) -> tuple[Step, Step]:
    """Of two that are the same by timing, or of which one announces the other."""
    if announces(one, other):
        return one, other
    return (other, one) if announces(other, one) else by_duration(one, other)


def by_duration(one: Step, other: Step) -> tuple[Step, Step]:
    longer = (one.end - one.start, one.id) > (other.end - other.start, other.id)
    return (one, other) if longer else (other, one)


def distance(one: Step, other: Step) -> int:
    return abs(one.start - other.start) + abs(one.end - other.end)


def combine(outer: Step, inner: Step) -> Step:
    """The step that stands for both. A model call is best known from inside, tools and agents from outside."""
    if outer.kind is not MODEL:
        state = max(outer.state, inner.state)
        return replace(
            outer,
            agent=outer.agent or inner.agent,
            state=state,
            error=outer.error or inner.error,
            arguments=outer.arguments or inner.arguments,
        )
    same_counts = outer.usage is not None and inner.usage is not None and outer.usage.output == inner.usage.output
    billed = max(inner, outer, key=_detail) if inner.usage is None or same_counts else inner
    return replace(
        inner,
        # The outer span belongs to the framework, so it hangs under the right agent.
        parent=outer.parent if outer.end - outer.start > inner.end - inner.start and outer.parent else inner.parent,
        agent=inner.agent or outer.agent,
        state=STOPPED if outer.state is STOPPED else inner.state,
        key=inner.key or outer.key,
        model=billed.model or inner.model or outer.model,
        usage=billed.usage,
        cost=billed.cost,
        cache_savings=billed.cache_savings,
    )


def _detail(step: Step) -> tuple[object, ...]:
    usage = step.usage
    if usage is None:
        return ()
    return (
        step.cost is not None,
        bool(usage.input),
        bool(usage.cache_read),
        bool(usage.cache_write),
        bool(usage.cache_write_1h),
    )


def _usage_agrees(one: Step, other: Step) -> bool:
    return one.usage is None or other.usage is None or _same_usage(one.usage, other.usage)


def _same_usage(one: Usage, other: Usage) -> bool:
    # Instrumentors of streams are known to be off by the few output tokens of the opening event.
    if not (one.output or other.output):
        return one.input == other.input
    if abs((one.output or 0) - (other.output or 0)) > (2 if one.input == other.input else 0):
        return False
    # One of them may have missed that event, which holds the input count, or left the cache out without a word.
    return (
        not (one.input and other.input) or one.input in (other.input, _uncached(other)) or other.input == _uncached(one)
    )


def _uncached(usage: Usage) -> int:
    return (usage.input or 0) - usage.cache_read - usage.cache_write


def _same_model(one: Step, other: Step) -> bool:
    # A name that has no price may be a deployment's or a router's name for the other.
    unknown = not one.model or not other.model or any(s.usage is not None and s.cost is None for s in (one, other))
    return unknown or family(one.model) == family(other.model)
