import ssl
import stat

import grpc
import httpx2
import pytest
import trustme

from outrider_access.guard import Denied, Guard, Role
from outrider_access.listeners import Address
from outrider_access.secrets import NAMES
from outrider_access.settings import AccessSettings
from tests.support.programs import eventually
from tests.support.sidecar import EXPORT
from tests.support.spans import request, run


@pytest.mark.parametrize("path", ["", "/" + "a" * 32, "/" + "a" * 32 + "/events"])
def test_reading_needs_a_viewer(shared_sidecar, path):
    def status(headers):
        return shared_sidecar.client.get(f"{shared_sidecar.url}/api/trajectories{path}", headers=headers).status_code

    assert status({}) == status({"authorization": "Bearer wrong"}) == status({"authorization": b"Bearer \xff"}) == 401
    assert [status(shared_sidecar.bearer(role)) for role in ("ingest", "webhook")] == [403, 403]
    assert {status(shared_sidecar.bearer(role)) for role in ("viewer", "operator")} == {404 if path else 200}


def test_secrets_are_made_once_kept_private_and_never_logged(sidecar):
    made = [sidecar.secret(name) for name in NAMES]
    eventually(lambda: sidecar.send(request(*run())).listed())
    assert [sidecar.kill().start().secret(NAMES[0]), len(set(made))] == [made[0], 5]
    assert not [path for path in sidecar.data_dir.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077]
    assert not [secret for secret in made if secret in sidecar.log.read_text()]


@pytest.mark.parametrize("header", ["x-forwarded-for", "forwarded", "origin", "sec-fetch-site"])
def test_loopback_ingest_is_closed_to_proxies_and_web_pages(shared_sidecar, header):
    assert shared_sidecar.post(b"", {header: "x"}).status_code == 401
    assert shared_sidecar.post(b"", {header: "x"} | shared_sidecar.bearer("ingest")).status_code == 200


def test_a_set_ingest_token_closes_loopback_too(new_sidecar):
    sidecar = new_sidecar(env={"OUTRIDER_INGEST_TOKEN": "12345"}).start()
    for role, status, code in ((None, 401, "UNAUTHENTICATED"), ("viewer", 403, "PERMISSION_DENIED")):
        headers = sidecar.bearer(role) if role else {}
        with pytest.raises(grpc.RpcError) as refused:
            sidecar.export(request(*run()), metadata=list(headers.items()))
        assert (sidecar.post(b"", headers).status_code, refused.value.code().name) == (status, code)
    assert sidecar.export(request(*run()), metadata=[("authorization", "Bearer 12345")]) == b""


def test_other_addresses_need_the_token_unless_declared_open(tmp_path):
    everywhere = Address.parse("0.0.0.0:4317")
    with pytest.raises(Denied, match="OUTRIDER_INGEST_TOKEN"):
        Guard(AccessSettings(), tmp_path).require(Role.INGEST, {}, everywhere)
    opened = Guard(AccessSettings(ingest_open=True), tmp_path)
    opened.require(Role.INGEST, {}, everywhere)
    with pytest.raises(Denied):
        opened.require(Role.VIEWER, {}, everywhere)


def test_tls_on_the_listeners(new_sidecar, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    sidecar = new_sidecar(tls={"cert_file": str(pem), "key_file": str(pem)}).start(wait=False)
    eventually(lambda: httpx2.get(f"https://{sidecar.web}/readyz", verify=context).is_success)
    assert httpx2.post(f"https://{sidecar.http}/v1/traces", json={}, verify=context).is_success
    with grpc.secure_channel(sidecar.grpc, grpc.ssl_channel_credentials(authority.cert_pem.bytes())) as channel:
        assert channel.unary_unary(EXPORT)(request(*run()), timeout=10) == b""
    with pytest.raises(grpc.RpcError):
        sidecar.export(b"")
