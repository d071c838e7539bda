from pytest import approx

from tests.support.spans import CHAT_USD, agent, chat, request, run, tool


def test_a_quiet_run_that_an_sdk_vouches_for_is_left_alone_until_it_no_longer_does(rig):
    call, root = run()
    rig.vouched.add(root.trace_id)
    saves = rig.send(request(call)).wait(70).checkpoint
    assert (rig.wait(1000).checkpoint, rig.only()["status"]) == (saves, "running")
    rig.vouched.clear()
    assert rig.wait(5).only()["status"] == "abandoned"


def test_a_loop_late_in_a_long_run_is_seen_while_it_runs(rig):
    root = agent()
    for first in range(0, 600, 100):
        rig.send(request(*(tool(root, arguments=f"page {n}", at=(n, n + 1)) for n in range(first, first + 100)))).save()
    assert rig.only()["anomalies"] == []
    for n in range(600, 620):
        rig.send(request(tool(root, arguments="again", at=(n, n + 1)))).save()
    assert rig.only().items() >= {"status": "running", "anomalies": ["loop"]}.items()


def test_thousands_of_calls_that_waited_for_their_agent_count_in_time(rig):
    root = agent()
    for _ in range(12):
        rig.send(request(*(chat(root) for _ in range(250)))).wait(1)
    rig.send(request(root)).wait(8)
    assert (rig.metrics.cost, rig.metrics.total("agent_invocations_total")) == (approx(3_000 * CHAT_USD), 1)
    assert rig.only()["status"] == "completed"
