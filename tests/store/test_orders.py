from dataclasses import replace

from outrider_store.orders import AuditEntry, Hold, Stop
from tests.support import spans

STOP = Stop(b"\1" * 16, "ada", "too expensive", "operator", 1_780_272_000.125)
HOLD = Hold("one", "agent", "bot", "operator", "loops", "operator")


def test_the_first_order_and_acknowledgement_stand_and_the_result_is_the_latest(rig):
    orders = rig.store.orders
    orders.save_stops([STOP])
    assert (orders.stop(STOP.trace_id), orders.stop(b"\2" * 16)) == (STOP, None)

    orders.save_stops([replace(STOP, who="bob", reason="again", result="success", acknowledged_at=5.0)])
    orders.save_stops([replace(STOP, result="send_failed", acknowledged_at=9.0)])
    orders.save_stops([replace(STOP, result="unconfirmed")])

    assert orders.stop(STOP.trace_id) == replace(STOP, result="unconfirmed", acknowledged_at=5.0)


def test_the_latest_stops_come_oldest_first(rig):
    stops = [replace(STOP, trace_id=number.to_bytes(16), ordered_at=float(number)) for number in range(150)]

    rig.store.orders.save_stops(reversed(stops))

    assert rig.store.orders.latest_stops(140) == (stops[10:], {})


def test_stopped_runs_that_have_not_ended_are_found(rig):
    ended, (going, missed, unstopped) = spans.run(), (spans.chat(spans.agent()) for _ in range(3))
    rig.send(spans.request(*ended, going, missed, unstopped), tenant="team-a").wait()
    results = {ended[0].trace_id: "success", going.trace_id: "send_failed", missed.trace_id: "no_target"}

    rig.store.orders.save_stops(replace(STOP, trace_id=key, result=result) for key, result in results.items())

    assert rig.store.orders.latest_stops(9)[1] == {going.trace_id: ("", "team-a", "shop")}


def test_holds_are_replaced_and_removed_by_id(rig):
    orders = rig.store.orders
    scoped = Hold("two", "user", "ü-7", "alert", "why", "alert", "", "team-a", 1_780_272_000.125, "episode", True)
    orders.replace_holds(["one", "two", "three"], [HOLD, scoped, replace(HOLD, id="three")])

    orders.replace_holds(["one", "three"], [changed := replace(HOLD, until=7.5)])

    assert set(orders.holds()) == {changed, scoped}


def test_the_audit_log_reads_newest_first_and_by_target(rig):
    entries = [AuditEntry(1.5, "ada", "stop", f"run {number % 2}", "why", str(number)) for number in range(21)]

    rig.store.orders.note(entries)

    assert rig.store.orders.audit(100) == entries[::-1]
    assert rig.store.orders.audit(2, "run 1") == [entries[19], entries[17]]


def test_a_nul_in_any_text_is_stored_as_a_replacement(rig):
    orders = rig.store.orders

    orders.save_stops([replace(STOP, reason="a\0b")])
    orders.replace_holds(["one"], [replace(HOLD, reason="a\0b")])
    orders.note([AuditEntry(1.5, "ada", "resume", "run", "a\0b", "success")])

    assert {one.reason for one in (orders.stop(STOP.trace_id), *orders.holds(), *orders.audit(1))} == {"a\ufffdb"}
