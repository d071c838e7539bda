"""Request and response: from every captured producer, from spans of other shapes, and from log events."""

import json

import pytest

from tests.outcomes.rig import exchange, log_event, logs, said, scores, talk
from tests.support import corpus
from tests.support.spans import agent, attributes, chat, request, run, tool

REFUND = "Please refund my order A-1001."
DENTED = "I would like a refund for order A-1001, the kettle arrived dented."
SHORT, TWICE, WHY = (
    "Refund order A-1001",
    "Was order A-1001 charged twice?",
    "Why was I charged twice for order A-1001?",
)
# How the scripted conversation that begins with each request ends.
ANSWERS = {
    REFUND: "I found order A-1001 but the refund could not be issued: the payment gateway declined it. "
    "A colleague will follow up.",
    DENTED: "Sorry, the refund for order A-1001 did not go through. A colleague will follow up within one working day.",
    SHORT: "The refund is on its way.",
}
DELEGATED = {
    "agents-openinference-delegate": (WHY, "Invoice INV-77 shows one charge; the second line is a temporary hold."),
    "langgraph-openllmetry-delegate": (
        WHY,
        "You were charged once for order A-1001; the hold will disappear in a few days.",
    ),
    "openlit_agents-delegate": (TWICE, "Invoice INV-77 for order A-1001 was charged once, 49.90 USD."),
    "vercel7-delegate": (TWICE, "Billing confirms that order A-1001 was charged only once."),
}


def carried_by(case):
    """What the scripted user asked, if the spans hold it at all, and how the script ends."""
    raw = b"".join(corpus.requests(case))
    asked = next((text for text in ANSWERS if text.encode() in raw), None)
    is_answered = asked and ANSWERS[asked].encode() in raw and not corpus.truth(case)["run_failed"]
    answered = ANSWERS[asked] if is_answered else None
    return DELEGATED.get(case.name, (asked, answered))


@pytest.mark.parametrize("case", corpus.CASES, ids=lambda case: case.name)
def test_a_captured_run(new_rig, case):
    rig = new_rig().send(*corpus.requests(case)).settle(700)
    [outcome] = rig.outcomes()
    assert (outcome["request"], outcome["response"]) == carried_by(case)
    assert outcome["trajectory_id"] == rig.only()["id"]
    if outcome["request"] is None:
        assert (outcome["scores"], outcome["score"]) == ([], None)
    else:
        assert outcome["score"] == (1 if outcome["response"] else 0 if outcome["status"] == "failed" else None)


def texts(rig, *spans):
    outcome = rig.send(request(*spans)).settle().outcome(spans[0])
    return outcome["request"], outcome["response"]


def test_the_request_is_this_turns_not_the_sessions_first(new_rig):
    root = agent()
    history = [said("user", "Hello"), said("assistant", "Hello. How can I help?")]
    assert texts(new_rig(), chat(root, attrs=talk("A refund", "Done.", history)), root) == ("A refund", "Done.")


def test_a_sub_agent_speaks_for_neither_the_user_nor_the_run(new_rig):
    root = agent(at=(0, 10))
    helper = agent("billing", root, {"outrider.input": "Look up INV-1", "outrider.output": "Paid"}, at=(3, 5))
    first, last = chat(root, attrs=talk("Did I pay?", None), at=(1, 2)), chat(root, attrs=talk("-", "Yes."), at=(6, 7))
    assert texts(new_rig(), last, helper, first, root) == ("Did I pay?", "Yes.")


@pytest.mark.parametrize(
    ("given", "returned", "expected"),
    [
        ("Plain", '"Quoted"', ("Plain", "Quoted")),
        ({"question": "Keyed"}, {"answer": "Too"}, ("Keyed", "Too")),
        ({"order": 7}, {"refunded": True}, ('{"order":7}', '{"refunded":true}')),
        (
            {"messages": [["user", "Pair"]]},
            {"messages": [{"type": "human", "content": "Pair"}, {"type": "ai", "data": {"content": "Nested"}}]},
            ("Pair", "Nested"),
        ),
        ("Nul \0 and <b>", "Result(text='x')", ("Nul \ufffd and <b>", None)),
        ("x" * 70_000, "y", ("x" * 63_999 + "…", "y")),
    ],
    ids=["text", "named", "data", "langchain", "odd", "long"],
)
def test_an_agents_own_input_and_output(stored, given, returned, expected):
    sides = {"input.value": given, "output.value": returned}
    root = agent(attrs={key: one if isinstance(one, str) else json.dumps(one) for key, one in sides.items()})
    assert texts(stored, chat(root), root) == expected


@pytest.mark.parametrize(
    "output",
    [
        {"output": [{"type": "reasoning", "summary": []}, {"role": "assistant", "content": [{"text": "Yes."}]}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Yes."}]}}]},
        {"choices": [{"message": {"role": "assistant", "content": "Yes."}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Yes."}]},
    ],
    ids=["responses", "gemini", "completions", "anthropic"],
)
def test_a_providers_own_answer(new_rig, output):
    root = agent()
    assert texts(new_rig(), chat(root, attrs={"output.value": json.dumps(output)}), root) == (None, "Yes.")


def test_a_late_span_revises_the_record_and_counts_no_score_twice(stored):
    call, root = exchange(answered="One moment.")
    stored.send(request(call, root)).settle()
    stored.send(request(chat(root, attrs=talk(answered="I cannot help with that."), at=(11, 12)))).settle()
    [outcome] = stored.outcomes()
    assert (outcome["response"], outcome["score"]) == ("I cannot help with that.", 0)
    assert stored.metrics.total("agent_outcome_score_count", criterion="answered") == 1


def test_a_large_trajectory_is_read_segment_by_segment(stored):
    root = agent(at=(0, 100))
    stored.send(request(chat(root, attrs=talk("First", None), at=(1, 2)))).wait(1)
    noise = " ".join(f"{number**7 % 999_983:x}" for number in range(60_000))
    stored.send(request(tool(root, arguments=noise, at=(3, 4)))).wait(1)
    assert texts(stored, chat(root, attrs=talk("-", "Last"), at=(5, 6)), root) == ("First", "Last")


def older_events(call):
    return [
        log_event("gen_ai.system.message", call, {"content": "Be brief."}),
        log_event("gen_ai.user.message", call, {"content": "Hello"}),
        log_event("gen_ai.assistant.message", call, {"content": "Hello."}),
        log_event("gen_ai.user.message", call, {"content": "My password: hunter2 fails"}),
        log_event("gen_ai.choice", call, {"index": 0, "finish_reason": "stop", "message": {"content": "Reset it."}}),
    ]


def newer_event(call):
    structured = {key: json.loads(one) for key, one in talk("My password: hunter2 fails", "Reset it.").items()}
    return [log_event("gen_ai.client.inference.operation.details", call, attrs=structured)]


def named_by_attribute(call):
    records = older_events(call)
    for record in records:
        record.attributes.extend(attributes({"event.name": record.event_name}))
        record.event_name = ""
    return records


@pytest.mark.parametrize("events", [older_events, newer_event, named_by_attribute])
@pytest.mark.parametrize("early", [True, False])
def test_content_in_log_events(stored, events, early):
    call, root = run()
    sent = logs(*events(call))
    stored.send_logs(*[sent] * early).save().send(request(call, root)).settle()
    stored.send_logs(*[sent] * 2 * (not early)).settle(1)
    outcome = stored.outcome(root)
    assert (outcome["request"], outcome["response"]) == ("My password: [redacted] fails", "Reset it.")
    assert stored.metrics.total("agent_outcome_score_count", criterion="answered") == 1


def test_logged_events_without_text_and_tool_calls_are_no_response(new_rig):
    call, root = run()
    asks = {"message": {"content": "Let me see.", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}}
    bare = log_event("gen_ai.user.message", call, {"role": "user"})
    rig = new_rig().send_logs(logs(bare, log_event("gen_ai.choice", call, asks)))
    assert texts(rig, call, root) == (None, None)


@pytest.mark.parametrize("settings", [{"content": False}, {"services": {"shop": {"content": False}}}])
def test_with_content_off_no_text_reaches_the_store(new_rig, tmp_path, settings):
    rig = new_rig(url=f"sqlite:///{tmp_path}/store.db", **settings)
    call, root = exchange("Reset it, please")
    rig.send_logs(logs(*older_events(call))).send(request(call, root)).settle()
    outcome = rig.feedback(trajectory_id=root.trace_id.hex(), score=0.5, comment="Reset it").settle().outcome(root)
    assert (outcome["request"], outcome["response"], scores(outcome), outcome["score"]) == (None, None, {}, 0.5)
    assert not any(b"Reset it" in path.read_bytes() for path in tmp_path.iterdir())
