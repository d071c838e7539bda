import json
import sqlite3
from contextlib import closing

from tests.control.conftest import launch  # noqa: F401
from tests.control.spending import dollar, just_now
from tests.support.programs import eventually
from tests.support.prometheus import prometheus
from tests.support.spans import agent, request, span


def doctor(sidecar):
    done = sidecar.cli("doctor", "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == any(check["state"] == "fail" for check in checks.values())
    assert all(bool(check["fix"]) == (check["state"] != "ok") for check in checks.values())
    return checks


def not_ok(checks):
    return {name: check["state"] for name, check in checks.items() if check["state"] != "ok"}


def send_run(sidecar, name, model="gpt-4o"):
    sidecar.send(request(dollar(root := agent(name, at=just_now()), model=model), root))


def test_each_link_from_broken_to_healthy(new_sidecar, new_sink, launch, tmp_path, cleanup):  # noqa: F811
    tempo = new_sink("http")
    sidecar = new_sidecar(forward=tempo.url, budgets=[{"agent": "support", "usd_per_day": 9}]).start()
    waiting = dict.fromkeys(("prometheus", "sdks", "budgets"), "warn")
    assert not_ok(doctor(sidecar)) == waiting | {"spans": "fail", "dialects": "warn", "tempo": "fail"}

    tempo.start()
    sidecar.send(request(span("GET /")))
    eventually(lambda: not_ok(doctor(sidecar)) == waiting | {"dialects": "fail"})

    send_run(sidecar, "suport")
    eventually(lambda: sidecar.listed(agent_id="suport"))
    checks = doctor(sidecar)
    assert not_ok(checks) == waiting
    assert "the budget for support" in checks["budgets"]["finding"] and "seen: suport" in checks["budgets"]["fix"]

    send_run(sidecar, "support")
    launch(sidecar)
    cleanup.enter_context(prometheus(tmp_path, [sidecar.web]))
    eventually(lambda: not not_ok(doctor(sidecar)), timeout=90)
    assert "ok    sdks: 1 connected, from shop" in sidecar.cli("doctor").stdout


def test_what_is_refused_unpriced_or_out_of_scope_is_named(new_sidecar, new_sink):
    tempo = new_sink("http").start()
    tempo.refuse = lambda delivery: (401, "who are you")
    sidecar = new_sidecar(forward=tempo.url, budgets=[{"environment": "prd", "usd_per_day": 9}]).start()
    assert sidecar.post(b"not protobuf").status_code == 400
    send_run(sidecar, "support", "arn:opaque")
    eventually(lambda: sidecar.metrics.unpriced)
    found = {name: check["finding"] for name, check in doctor(sidecar).items() if check["state"] != "ok"}
    assert "1 malformed" in found["spans"] and "401" in found["tempo"]
    assert "every agent in environment 'prd'" in found["budgets"]
    assert "arn:opaque" in found["prices"] and "$0.001125" in found["prices"]


def test_a_store_that_can_be_read_but_takes_no_save(sidecar):
    send_run(sidecar, "support")
    eventually(lambda: sidecar.listed(status="completed"), timeout=60)
    assert "store" not in doctor(sidecar)
    with closing(sqlite3.connect(sidecar.terminate().data_dir / "outrider.db")) as store, store:
        store.execute("UPDATE checkpoints SET state = x'a5a5'")
    sidecar.start()
    eventually(lambda: "the store fails" in sidecar.log.read_text())
    checks = doctor(sidecar)
    assert (checks["store"]["state"], checks["dialects"]["state"]) == ("fail", "ok")


def test_a_sender_without_the_token_no_forwarding_and_no_sidecar(new_sidecar):
    sidecar = new_sidecar(env={"OUTRIDER_INGEST_TOKEN": "a-token-for-this-test"}).start()
    assert sidecar.post(request(agent())).status_code == 401
    checks = doctor(sidecar)
    assert (checks["spans"]["state"], checks["tempo"]["state"]) == ("fail", "warn")
    assert "ingest token" in checks["spans"]["fix"]
    done = sidecar.kill().cli("doctor")
    assert done.returncode == 1 and "Is it running?" in done.stderr
