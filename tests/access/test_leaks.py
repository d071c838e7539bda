"""Secrets are planted in every place that takes one, and looked for in all that the product shows or writes."""

import stat

import pytest

from outrider_access.secrets import NAMES
from outrider_cli.config import load_settings
from outrider_cli.errors import Problem
from outrider_store.database import StoreError
from outrider_store.store import Store
from tests.support.postgres import postgres
from tests.support.programs import eventually, free_port
from tests.support.sidecar import outrider
from tests.support.spans import request, run

PLANTED = "pl4nted"


def test_no_secret_is_shown_or_written_and_the_data_directory_is_private(new_sidecar, new_sink, tmp_path):
    sink = new_sink("http").start()
    tokens = {f"OUTRIDER_{name.upper()}": f"{PLANTED}-{name}" for name in NAMES}
    forward = {"endpoint": sink.url, "headers": {"authorization": f"Basic {PLANTED}"}}
    (tmp_path / "key").write_text(f"{PLANTED}-judge\n")
    judge = {"endpoint": sink.url, "model": "gpt-4o-mini", "api_key_file": str(tmp_path / "key")}
    shown, offered = [], set()
    sink.refuse = lambda delivery: offered.add(delivery.headers["authorization"]) or (401, "who are you?")
    with postgres() as url:
        store = {"url": url.replace("@", f":{PLANTED}@") + f"?sslpassword={PLANTED}"}
        features = {"budgets": [{"usd_per_hour": 1}], "sampling": {"enabled": True}, "outcomes": {"judge": judge}}
        sidecar = new_sidecar(env=tokens, forward=forward, store=store, **features).start(umask=0)

        def command(*arguments):
            done = outrider(*arguments, "--url", sidecar.url, env=tokens)
            shown.append(done.stdout + done.stderr)
            return shown[-1]

        spans = run(attrs={"input.value": "Where is my parcel?", "output.value": "At your door."})
        for role in ("ingest", "viewer"):
            shown.append(sidecar.post(request(*spans), sidecar.bearer(role)).text)
        eventually(lambda: offered == {f"Basic {PLANTED}", f"Bearer {PLANTED}-judge"}, timeout=60)
        stop = f"{sidecar.url}/api/trajectories/{spans[0].trace_id.hex()}/stop"
        for role, key in (("viewer", PLANTED), ("operator", PLANTED), ("operator", [PLANTED])):
            reply = sidecar.client.post(stop, json={"key": key}, headers=sidecar.bearer(role))
            shown += [reply.text, str(reply.headers)]
        shown.append(str(sidecar.client.post(f"{sidecar.url}/sign-in", headers=sidecar.bearer("operator")).headers))
        assert "At your door." in command("outcomes", "--json")
        assert "key_error" in command("audit", "--json")
        assert "HTTP 401" in command("doctor")

        generated = outrider("generate", "--config", sidecar.config_file, "--out", tmp_path / "out", env=tokens)
        assert generated.returncode == 0
        sidecar.config_file.write_text(f"store: {{url: [{PLANTED}]}}\n")
        eventually(lambda: "stay in force" in sidecar.log.read_text())

    assert "fail  store" in command("doctor")
    shown += [sidecar.get(path).text for path in ("/api/trajectories", "/api/doctor", "/metrics")]
    sidecar.process.terminate()
    sidecar.process.wait(60)
    written = [sidecar.log, *(tmp_path / "out").rglob("*"), *sidecar.data_dir.rglob("*")]
    assert [text for text in shown if PLANTED in text] == []
    assert [path for path in written if path.is_file() and PLANTED.encode() in path.read_bytes()] == []
    kept = [sidecar.data_dir, *sidecar.data_dir.rglob("*")]
    assert [path for path in kept if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize(
    "config",
    [
        "store: {url: 'postgresql://me:pl4nted@127.0.0.1:PORT/db?password=pl4nted'}",
        "store: {url: 'postgresql://me:pl4nted/db'}",
        "store: {url: 'postgresql://me:p@pl4nted@127.0.0.1:PORT/db'}",
        "store: 'postgresql://me:pl4nted@127.0.0.1:PORT/db'",
        "forward: 'grpc://me:pl4nted@127.0.0.1:PORT'",
        "forward: 'https://me:pl4nted/x@127.0.0.1:PORT'",
        'forward: {headers: {authorization: "pl4nted\\nmore"}}',
        "forward: {headers: 'authorization=pl4nted'}",
        "operator_token: 'pl4nted",
        "operator_token: *pl4nted",
        "operator_token: !pl4nted",
        "operator_tokn: pl4nted",
    ],
)
def test_a_setting_that_does_not_work_is_not_quoted(tmp_path, config):
    (tmp_path / "outrider.yml").write_text(config.replace("PORT", str(free_port())))
    with pytest.raises((Problem, StoreError)) as failure:
        Store(load_settings(tmp_path / "outrider.yml").store, tmp_path).orders.audit(1, None)
    assert PLANTED not in str(failure.value)
