import stat

import grpc
import pytest

from outrider_access.guard import Denied, Guard, Role
from outrider_access.listeners import Address
from outrider_access.secrets import NAMES
from outrider_access.settings import AccessSettings
from tests.support.programs import eventually
from tests.support.spans import request, run


def test_a_token_that_is_not_text_is_refused(shared_sidecar):
    reply = shared_sidecar.client.get(f"{shared_sidecar.url}/api/holds", headers={"authorization": b"Bearer \xff"})
    assert reply.status_code == 401


def test_secrets_are_made_once_kept_private_and_never_logged(sidecar):
    made = [sidecar.secret(name) for name in NAMES]
    eventually(lambda: sidecar.send(request(*run())).listed())
    assert [sidecar.kill().start().secret(NAMES[0]), len(set(made))] == [made[0], 5]
    sidecar.kill()  # or journal files go between being listed and being looked at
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
