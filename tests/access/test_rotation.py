"""Secrets in files, and changing them under a running sidecar."""

import queue

import grpc
import httpx2
import pytest
from pydantic import BaseModel, SecretStr

from outrider._internal.protocol.control_pb2 import FromSdk
from outrider_cli.config import load_settings
from outrider_cli.errors import Problem
from outrider_cli.secret_files import with_files_read
from tests.support.programs import eventually
from tests.support.sidecar import outrider
from tests.support.spans import request, run


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def test_secrets_come_from_files_as_people_save_them(new_sidecar, new_sink, tmp_path):
    sink = new_sink("http").start()
    contents = {
        "viewer": "\ufeff# made in January\r\nlook\r\n\r\n",
        "operator": "act",
        "header": "Basic abc \n",
        "url": f"sqlite:///{tmp_path}/elsewhere.db\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content.encode())
    sidecar = new_sidecar(
        env={"OUTRIDER_VIEWER_TOKEN_FILE": f"{tmp_path}/viewer", "OUTRIDER_STORE__URL_FILE": f"{tmp_path}/url"},
        viewer_token="beaten by the variable",
        operator_token_file=f"{tmp_path}/operator",
        forward={"endpoint": sink.url, "headers": {"Authorization_file": f"{tmp_path}/header"}},
    ).start()
    sidecar.send(request(*run()))

    assert eventually(lambda: sink.accepted)[0].headers["authorization"] == "Basic abc"
    assert (tmp_path / "elsewhere.db").exists()
    offers = {"look": 200, "act": 200, "# made in January": 401, "beaten by the variable": 401}
    assert {
        one: httpx2.get(f"{sidecar.url}/api/holds", headers=bearer(one), timeout=60).status_code for one in offers
    } == offers
    for how in ({"OUTRIDER_VIEWER_TOKEN_FILE": f"{tmp_path}/viewer"}, {"OUTRIDER_CONFIG": f"{tmp_path}/client.yml"}):
        (tmp_path / "client.yml").write_text(f"operator_token_file: {tmp_path}/operator")
        assert outrider("ps", "--url", sidecar.url, "--data-dir", tmp_path / "none", env=how).returncode == 0


def test_a_secret_that_a_later_section_adds_can_name_a_file_too(tmp_path):
    class Judge(BaseModel):
        api_key: SecretStr | None = None
        rubric_file: str = ""

    class Later(BaseModel):
        judges: tuple[Judge, ...] | None = None

    (tmp_path / "key").write_text("sk-1\n")
    given = {"judges": [{"api_key_file": str(tmp_path / "key"), "rubric_file": "rubric.md"}]}
    [judge] = Later.model_validate(with_files_read(given, Later, "")).judges
    assert (judge.api_key.get_secret_value(), judge.rubric_file) == ("sk-1", "rubric.md")


@pytest.mark.parametrize(
    ("setting", "content", "complaint"),
    [
        ("stop_key_file: {}-missing", b"", "stop_key_file: cannot read .*-missing: No such file"),
        ("stop_key_file: {}", b"\n# none yet\n", "stop_key_file: .* holds no secret"),
        ("stop_key_file: {}", "key".encode("utf-16"), "expected UTF-8"),
        ("stop_key_file: {}", b"k" * 70_000, "expected at most"),
        ("stop_key: a\nstop_key_file: {}", b"b", "give either this or `stop_key`"),
        ("store:\n  url_file: {}", b"mysql://db", "store.url: expected a postgresql://"),
        ("public_url_file: {}", b"http://a", "unknown setting"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, setting, content, complaint):
    (tmp_path / "secret").write_bytes(content)
    (tmp_path / "outrider.yml").write_text(setting.format(tmp_path / "secret"))
    with pytest.raises(Problem, match=complaint):
        load_settings(tmp_path / "outrider.yml")


def test_a_token_is_rotated_with_an_overlap_and_its_cookies_end_with_it(new_sidecar, tmp_path):
    (file := tmp_path / "viewer").write_text("old\n")
    sidecar = new_sidecar(viewer_token_file=str(file)).start()

    def cookie(headers):
        return {
            "cookie": httpx2.post(f"{sidecar.url}/sign-in", headers=headers, timeout=60)
            .headers["set-cookie"]
            .split(";")[0]
        }

    def let_in(*callers):
        return [httpx2.get(f"{sidecar.url}/api/holds", headers=headers, timeout=60).is_success for headers in callers]

    old_cookie, operators_cookie = cookie(bearer("old")), cookie(sidecar.bearer("operator"))
    file.write_text("new\nold\n")
    eventually(lambda: all(let_in(bearer("new"), bearer("old"), old_cookie)))
    new_cookie = cookie(bearer("new"))

    file.write_text("")
    eventually(lambda: "the old viewer_token stays in force" in sidecar.log.read_text())
    assert let_in(bearer("new"), {"authorization": "Bearer"}) == [True, False]

    file.write_text("new\n")
    eventually(lambda: not any(let_in(bearer("old"), old_cookie)))
    assert all(let_in(bearer("new"), new_cookie, operators_cookie))
    sidecar.kill().start()
    assert let_in(new_cookie, operators_cookie, old_cookie) == [True, True, False]


def test_the_stop_key_in_the_data_directory_is_rotated(sidecar):
    def result(key):
        url = f"{sidecar.url}/api/trajectories/{'a' * 32}/stop"
        return sidecar.client.post(url, json={"key": key}, headers=sidecar.bearer("operator")).json()["result"]

    old = sidecar.secret("stop_key")
    (sidecar.data_dir / "stop_key").write_text(f"a new phrase\n{old}\n")
    eventually(lambda: "2 accepted" in sidecar.log.read_text())
    assert [result("a new phrase"), result(old)] == ["no_target"] * 2
    assert "no_target" in sidecar.cli("stop", "a" * 32, "--json").stdout
    (sidecar.data_dir / "stop_key").write_text("a new phrase\n")
    eventually(lambda: "1 accepted" in sidecar.log.read_text())
    assert [result("a new phrase"), result(old)] == ["no_target", "key_error"]


def test_withdrawing_the_ingest_token_ends_its_control_streams_alone(new_sidecar, tmp_path, cleanup):
    (file := tmp_path / "ingest").write_text("new\nold\n")
    sidecar = new_sidecar(ingest_token_file=str(file)).start()
    connect = cleanup.enter_context(grpc.insecure_channel(sidecar.control)).stream_stream(
        "/outrider.control.v1.Control/Connect", FromSdk.SerializeToString
    )
    streams = []
    for token in ("old", "new"):
        outbox = queue.Queue()
        outbox.put(FromSdk(hello={"service": token}))
        cleanup.callback(outbox.put, None)
        streams.append(connect(iter(outbox.get, None), metadata=list(bearer(token).items())))

    def connected():
        return [sdk["service"] for sdk in sidecar.get("/api/sdks").json()["sdks"]]

    eventually(lambda: connected() == ["new", "old"])
    file.write_text("new\n")
    eventually(lambda: connected() == ["new"])
    assert [sidecar.post(b"", bearer(token)).status_code for token in ("new", "old")] == [200, 401]
