"""Order, batching, resending, and the moments of saves and restarts never change a total."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.inputs.odd import fewer
from tests.support import corpus
from tests.support.rig import Rig
from tests.support.spans import agent, chat, request, span, tool

# Counters wait 60 s for an owner and a run ends after a few quiet seconds, so all of a delivery stays inside that.
SECONDS = 2


@st.composite
def traces(draw):
    """Requests of one span each, and the calls and tokens that they hold."""
    requests, calls, ids = [], [], draw(st.randoms(use_true_random=True))

    def add(one, scope="test"):
        one.trace_id, one.span_id = one.trace_id if one.parent_span_id else ids.randbytes(16), ids.randbytes(8)
        requests.append(request(one, scope=scope))
        return one

    for _ in range(draw(st.integers(1, 3))):
        session = {"session.id": draw(st.sampled_from([None, "s", "t"]))}
        root = draw(st.sampled_from([agent("top", attrs=session), span("GET /", attrs=session)]))
        holders = [add(root)]
        for number in range(draw(st.integers(1, 8))):
            parent, kind = (
                draw(st.sampled_from(holders)),
                draw(st.sampled_from(["chat", "twins", "tool", "agent", "plain"])),
            )
            error, at = draw(st.sampled_from([None, None, "broken"])), (10 * number + 1, 10 * number + 9)
            if kind in ("chat", "twins"):
                calls.append(tokens := (100 * len(calls) + draw(st.integers(1, 99)), draw(st.integers(1, 50))))
                made = add(chat(parent, tokens, at=at))
                if kind == "twins":
                    add(chat(made, tokens, at=(at[0] + 1, at[1] - 1)), scope="client")
            else:
                make = {"tool": tool, "agent": partial(agent, f"a{number}"), "plain": partial(span, "plain")}[kind]
                wide = {"at": (at[0], 1000 - number), "error": error}
                holders.append(add(make(parent, **wide)))
    return requests, calls


def deliver(rig, singles, chance):
    """As the pipeline does after a crash, it takes up its strays and reads again what it had not saved."""
    queue, unsaved = [*singles, *chance.choices(singles, k=chance.randint(0, len(singles)))], []
    chance.shuffle(queue)
    pause, strays = SECONDS / len(queue), []
    while queue:
        size = chance.choice([1, 1, 2, 5, 50])
        unsaved.append(b"".join(queue[:size]))
        del queue[:size]
        rig.send(unsaved[-1])
        rig.now += pause
        if chance.random() < 0.5:
            strays += rig.assembler.strays.take_unsaved()
            rig.save()
            unsaved.clear()
        if chance.random() < 0.2:
            rig.restart()
            rig.assembler.strays.restore(strays)
            rig.assembler.strays.take_unsaved()
            rig.send(*unsaved)
    finish(rig)
    rig.restart()
    return finish(rig.send(*chance.choices(singles, k=3)))


def finish(rig):
    for pause in (0, 4, 10, 60, 700, 10):
        rig.now += pause
        rig.save()
    return rig


def totals(rig):
    samples = (one for one in rig.metrics.all if one.value and one.name.startswith("agent_"))
    found = {(one.name, *sorted(one.labels.items())): round(one.value, 9) for one in samples}
    # A session that several agents share counts for the one whose run ends first.
    sessions = sum(found.pop(key) for key in list(found) if key[0] == "agent_sessions_total")
    return found | {"sessions": sessions}


def in_a_new_rig(work):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        with closing(rig.store.database):
            return work(rig)


@fewer(3)
@given(traces(), st.randoms(use_true_random=True))
def test_generated_traces(trace, chance):
    singles, calls = trace

    def outcome(rig):
        assert (rig.metrics.calls, rig.metrics.tokens) == (len(calls), tuple(sum(c[n] for c in calls) for n in (0, 1)))
        assert rig.metrics.cost == approx(sum(0.15e-6 * given + 0.6e-6 * output for given, output in calls))
        return {*totals(rig).items(), *((one["id"], key, str(one[key])) for one in rig.listed() for key in one)}

    at_once = in_a_new_rig(lambda rig: outcome(finish(rig.send(b"".join(singles)))))
    delivered = in_a_new_rig(lambda rig: outcome(deliver(rig, singles, chance)))
    assert not delivered ^ at_once, f"{delivered - at_once}\nin place of\n{at_once - delivered}"


@fewer(3)
@given(st.sampled_from(corpus.CASES), st.randoms(use_true_random=True))
def test_the_corpus(case, chance):
    def check(rig):
        deliver(rig, corpus.one_span_each(case), chance)
        corpus.assert_truth(case, rig.metrics, max(rig.listed(), key=lambda one: one["llm_calls"]))

    in_a_new_rig(check)
