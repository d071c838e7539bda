import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outrider_core.replay.delta import prompt_delta
from outrider_core.replay.messages import Message, Part, messages_of


def said(role, text):
    return Message(role, (Part("text", text),))


prompts = st.lists(st.builds(said, st.sampled_from(["user", "tool"]), st.text("ab ", max_size=3)), max_size=8)


@settings(deadline=None)
@given(prompts, prompts)
def test_a_delta_rebuilds_the_prompt(before, after):
    rebuilt = []
    for change in prompt_delta(before, after):
        if change["op"] == "kept":
            rebuilt += before[change["start"] :][: change["count"]]
        elif change["op"] != "removed":
            rebuilt.append(change["message"])
    assert rebuilt == after


def test_a_changed_message_shows_its_words():
    [change] = prompt_delta([said("system", "It is Monday now")], [said("system", "It is Friday now")])
    assert change["words"] == [("kept", "It is "), ("removed", "Monday"), ("added", "Friday"), ("kept", " now")]


@pytest.mark.parametrize(
    "written",
    [
        [{"role": "assistant", "parts": [{"type": "tool_call", "name": "find", "arguments": {"id": 1}}]}],
        [{"role": "assistant", "tool_calls": [{"function": {"name": "find", "arguments": '{"id":1}'}}]}],
        [{"toolUse": {"name": "find", "input": {"id": 1}}}],
        [{"toolName": "find", "input": '{"id":1}'}],
        {"content": {"role": "model", "parts": [{"function_call": {"name": "find", "args": {"id": 1}}}]}},
        "[{'message': {'role': 'assistant', 'tool_calls': [{'function': {'name': 'find', 'arguments': {'id': 1}}}]}}]",
    ],
)
def test_each_library_s_tool_call_reads_the_same(written):
    assert messages_of(written, "assistant") == [Message("assistant", (Part("tool_call", '{"id":1}', "find"),))]
