from tests.support.spans import request, run


def test_a_quiet_run_that_an_sdk_vouches_for_is_left_alone_until_it_no_longer_does(rig):
    call, root = run()
    rig.vouched.add(root.trace_id)
    saves = rig.send(request(call)).wait(70).checkpoint
    assert (rig.wait(1000).checkpoint, rig.only()["status"]) == (saves, "running")
    rig.vouched.clear()
    assert rig.wait(5).only()["status"] == "abandoned"
