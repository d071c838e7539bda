"""Feedback, evaluation events and rule checks, and that each counts once."""

import time

import pytest

from tests.outcomes.rig import EVALUATION, evaluated, evaluation, exchange, log_event, logs, scores
from tests.support.spans import EPOCH_NS, agent, chat, request, run, span, tool


def given(outcome):
    return [(one["kind"], one["signal"], one["score"]) for one in outcome["feedback"]]


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize("by", ["trajectory_id", "session_id"])
def test_feedback_finds_its_run(new_rig, url, by, early):
    stored = new_rig(url=url, outcomes={"max_days": 36_500})  # the rig's clock is years behind that of feedback
    spans = run(attrs={"session.id": "s-1"})
    stored.send(request(*run(attrs={"session.id": "s-2"})))
    if not early:
        stored.send(request(*spans)).settle()
    stored.feedback(**{by: {"session_id": "s-1"}.get(by, spans[0].trace_id.hex())}, score=0, comment="api_key=abc")
    # Long enough for whatever waits to have been given up.
    stored.revise(later=3_600).log.prune(time.time() + 3_600)
    [outcome] = stored.send(request(*spans)).settle().outcomes(max_score=0)
    assert (outcome["trajectory_id"], given(outcome)) == (spans[0].trace_id.hex(), [("explicit", None, 0)])
    assert outcome["feedback"][0]["comment"] == "api_key=[redacted]"
    assert stored.metrics.by("agent_feedback_score_count", "agent_id", "kind") == {("support", "explicit"): 1}


def test_a_sessions_feedback_goes_to_the_run_that_the_user_had_just_seen(stored):
    now = time.time() - EPOCH_NS / 1e9
    turns = [run(attrs={"session.id": "s"}, at=(now + at, now + at + 1)) for at in (-60, -5, 3_000)]
    for spans in turns:
        spans[0].start_time_unix_nano, spans[0].end_time_unix_nano = (spans[1].start_time_unix_nano,) * 2
    stored.send(request(*turns[0])).settle().feedback(session_id="s", signal="escalated").settle(1)
    stored.send(request(*turns[1], *turns[2])).settle()
    assert [stored.outcome(spans[0])["score"] for spans in turns] == [None, 0.25, None]
    assert stored.metrics.by("agent_feedback_total", "kind", "signal") == {("inferred", "escalated"): 1}


def test_a_session_belongs_to_its_tenant(stored):
    ours, theirs = (run(attrs={"session.id": "s"}) for _ in range(2))
    stored.send(request(*ours), tenant="a").send(request(*theirs), tenant="b").settle()
    stored.feedback("a", session_id="s", score=0.1).revise()
    assert [stored.outcome(spans[0])["score"] for spans in (ours, theirs)] == [0.1, None]


def test_feedback_with_the_same_id_takes_the_place_of_the_first(stored):
    spans = run()
    stored.send(request(*spans)).settle()
    for score in (0, 1):
        stored.feedback(trajectory_id=spans[0].trace_id.hex(), id="thumb", score=score).settle(1)
    assert (given(outcome := stored.outcome(spans[0])), outcome["score"]) == ([("explicit", None, 1)], 1)
    assert stored.metrics.total("agent_feedback_total") == 1


def test_a_signal_has_the_score_that_is_given_configured_or_built_in(new_rig):
    rig, spans = new_rig(outcomes={"signals": {"refunded": 0.1}}), run()
    for more in ({"signal": "refunded"}, {"signal": "copied"}, {"signal": "odd"}, {"signal": "copied", "score": 1}):
        rig.feedback(trajectory_id=spans[0].trace_id.hex(), **more)
    assert [score for *_, score in given(rig.send(request(*spans)).settle().outcome(spans[0]))] == [0.1, 0.9, None, 1]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_asking_again_marks_the_earlier_answer(stored, order):
    asked = ["Where is my order?", "And the invoice?", "where is  my order"]
    turns = [exchange(text, at=(20 * turn, 20 * turn + 9), session_id="s") for turn, text in enumerate(asked)]
    for turn in order:
        stored.send(request(*turns[turn])).settle()
    assert [given(stored.outcome(spans[0])) for spans in turns] == [[("inferred", "asked_again", 0.25)], [], []]
    assert stored.metrics.by("agent_feedback_total", "signal") == {"asked_again": 1}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"session_id": "a"}, {"session_id": "b"}),
        ({}, {}),
        ({"session_id": "a", "asked": "go on"}, {"session_id": "a", "asked": "go on"}),
        ({"session_id": "a"}, {"session_id": "a", "name": "translator"}),
        ({"session_id": "a", "at": (-3_600, -3_590)}, {"session_id": "a"}),
    ],
    ids=["another session", "no session", "a short reply", "another agent", "an hour later"],
)
def test_what_only_looks_like_asking_again(new_rig, first, second):
    rig = new_rig().send(request(*exchange(**first), *exchange(at=(20, 30), **second))).settle()
    assert [one["feedback"] for one in rig.outcomes()] == [[], []]


def grading(made):
    """The same span each time, as a resend is."""
    made.span_id, made.start_time_unix_nano, made.end_time_unix_nano = b"grading!", EPOCH_NS, EPOCH_NS + 1
    return made


def on_the_call(rig, call, root):
    rig.send(request(evaluated(call, evaluation(explanation="Off topic")), root))


def on_a_late_span(rig, call, root):
    rig.send(request(call, root)).settle()
    rig.send(request(evaluated(grading(span("grade", root)), evaluation(explanation="Off topic"))))


def in_a_trace_that_links(rig, call, root):
    linking = grading(span("grade", links=[{"trace_id": root.trace_id, "span_id": call.span_id}]))
    linking.trace_id = root.trace_id[::-1]
    rig.send(request(evaluated(linking, evaluation(explanation="Off topic")))).save().send(request(call, root))


def in_a_log(rig, call, root):
    rig.send_logs(logs(log_event(EVALUATION, call, attrs=evaluation(explanation="Off topic")))).save()
    rig.send(request(call, root))


def by_response_id(rig, call, root):
    fields = evaluation(explanation="Off topic") | {"gen_ai.response.id": "resp-1"}
    rig.send_logs(logs(log_event(EVALUATION, attrs=fields))).save().revise()
    rig.send(request(call, root)).save().revise(later=10)


@pytest.mark.parametrize("send", [on_the_call, on_a_late_span, in_a_trace_that_links, in_a_log, by_response_id])
def test_an_evaluation_counts_once_however_it_comes(stored, send):
    root = agent()
    call = chat(root, attrs={"gen_ai.response.id": "resp-1"})
    for _ in range(2):
        send(stored, call, root)
        [outcome] = stored.settle().outcomes()
        [score] = outcome["scores"]
        assert (outcome["score"], score["name"], score["reason"]) == (0.2, "relevance", "Off topic")
        assert (score["judge"], score["rubric_version"]) in (("test", None), ("evals", "2"))
        assert stored.metrics.by("agent_outcome_score_sum", "criterion") == {"relevance": 0.2}


def test_an_evaluation_of_a_calls_twin_goes_to_the_run(new_rig, url):
    rig, root, same = new_rig(url=url, outcomes={"max_days": 36_500}), agent(), {"gen_ai.response.id": "resp-1"}
    twin = evaluated(chat(attrs=same, at=(1, 2)), evaluation())
    rig.send(request(chat(root, attrs=same, at=(1, 2)), root), request(twin, scope="another")).settle(20)
    rig.log.prune(time.time() + 60)
    [outcome] = rig.revise().outcomes()
    assert (outcome["trajectory_id"], outcome["score"]) == (root.trace_id.hex(), 0.2)


def test_an_agent_that_links_to_an_earlier_run_is_judged_itself(new_rig):
    earlier = run()
    linking = evaluated(agent(links=[{"trace_id": earlier[0].trace_id}]), evaluation())
    [outcome] = new_rig().send(request(*earlier, linking)).settle().outcomes(max_score=1)
    assert outcome["trajectory_id"] == linking.trace_id.hex()


def test_evaluations_on_other_scales(new_rig):
    rig = new_rig(outcomes={"evaluations": {"stars": {"worst": 1, "best": 5}, "toxic": {"worst": 1, "best": 0}}})
    call, root = run()
    for name, value in (("stars", 4), ("toxic", 0.75), ("words", 250), ("broken", float("nan")), ("quoted", "0.5")):
        evaluated(call, evaluation(name, value))
    evaluated(call, evaluation("checked", None, score_label="FAIL"))
    outcome = rig.send(request(call, root)).settle().outcome(root)
    assert scores(outcome) == {"stars": 0.75, "toxic": 0.25, "words": None, "quoted": 0.5, "checked": 0}


@pytest.mark.parametrize(
    ("answered", "error", "failed"),
    [
        ("It ships today.", None, []),
        ("Sorry, I can't find that order. I cannot help wondering why.", None, []),
        ("I'm sorry, but I can't assist with that.", None, ["no_refusal"]),
        ("Use sk-abcdefghijklmnopqrstuvwx.", None, ["no_secret"]),
        ("", None, ["answered"]),
        (None, "broke", ["answered"]),
        ("It ships today, as our competitor's would.", None, ["polite"]),
        ("ÄRGER " + "a" * 60 + "!", None, ["polite"]),
    ],
)
def test_rules(new_rig, answered, error, failed):
    own = {
        "polite": {"never_matches": r"(?i)\bcompetitor|(a+)+$|ärger"},
        "others": {"agent": "other", "max_characters": 1},
    }
    spans = exchange(answered=answered, error=error)
    outcome = new_rig(outcomes={"rules": own}).send(request(*spans)).settle().outcome(spans[0])
    assert [name for name, score in scores(outcome).items() if score != 1] == failed
    assert all(one["judge"] == "rules" and one["rubric_version"] for one in outcome["scores"]) and outcome["scores"]


def test_a_loop_fails_its_rule(new_rig):
    call, root = exchange()
    rig = new_rig().send(request(call, *(tool(root, arguments="{}") for _ in range(5)), root)).settle()
    assert scores(rig.outcome(root))["no_loop"] == 0


@pytest.mark.parametrize("steps_before_the_crash", range(4))
def test_a_crash_neither_loses_nor_doubles_a_record_or_a_count(stored, steps_before_the_crash):
    spans = exchange()
    stored.feedback(trajectory_id=spans[0].trace_id.hex(), score=0.5).send(request(*spans)).save()
    for step in [stored.wait, stored.revise, stored.save][:steps_before_the_crash]:
        step()
    stored.restart()
    [outcome] = stored.settle().settle(1).outcomes()
    assert (outcome["response"], outcome["score"]) == ("On its way.", 0.5)
    assert stored.metrics.total("agent_feedback_total") == 1
    assert stored.metrics.total("agent_outcome_score_count", criterion="answered") == 1
