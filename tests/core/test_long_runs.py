from pytest import approx

from tests.support.spans import CHAT_USD, agent, chat, request, run, tool


def test_a_quiet_run_that_an_sdk_vouches_for_is_left_alone_until_it_no_longer_does(rig):
    call, root = run()
    rig.vouched.add(root.trace_id)
    saves = rig.send(request(call)).wait(70).writer.checkpoints()
    assert (rig.wait(1000).writer.checkpoints(), rig.only()["status"]) == (saves, "running")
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


class Moves(list):
    def consume(self, changes):
        self += [move.right.owner[2] for settled in changes.settled for move in settled.moved]


def test_calls_booked_to_a_guess_are_saved_once_and_moved_when_their_agent_comes(rig):
    outer, sizes = agent("outer"), []
    rig.consumers.append(moves := Moves())
    inner = agent("inner", parent=outer)
    for minute in range(6):
        calls = [chat(parent) for parent in (outer, inner) for _ in range(300)]
        rig.send(request(*calls, agent("brief", parent=outer))).wait(61)
        rig.send(request(tool(outer))).save()
        sizes.append(len(rig.writer.checkpoints()[-1][1]))
        if minute == 2:
            rig.restart()
    assert max(sizes) < 1_000 and not moves
    rig.send(request(inner)).wait(8)
    assert moves == ["inner"] * 1_800
    rig.restart()
    rig.send(request(outer)).wait(8)
    assert moves == ["inner"] * 1_800 + ["outer"] * 1_800


def test_hundreds_of_runs_that_wait_together_count_once_though_some_get_a_late_call(rig):
    runs = [run() for _ in range(300)]
    rig.send(request(*(span for spans in runs for span in spans))).wait(1)
    rig.send(request(*run())).wait(1)
    rig.send(request(*(chat(root) for _, root in runs[::10]))).wait(10)
    assert (rig.metrics.cost, rig.metrics.total("agent_invocations_total")) == (approx(331 * CHAT_USD), 301)
    assert [one["status"] for one in rig.listed()] == ["completed"] * 301
