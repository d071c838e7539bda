"""Settings, providers, transports, the exit, and libraries that are not as expected."""

import subprocess
import sys
import threading
import tomllib
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
import trustme
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import outrider
from outrider._internal.protocol.control_pb2 import Ack
from tests.sdk import clients
from tests.sdk.application import ROOT, environment_for
from tests.sdk.clients import as_agent
from tests.sdk.fake_sidecar import FakeSidecar, decode, of_kind
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import stop_of
from tests.sdk.waiting import BE_PATIENT, PATIENCE_SECONDS, until


def one_run(**options):
    outrider.init(**options)
    with outrider.agent("bot") as run:
        return run.trajectory_id


def hello_of(sidecar):
    return until(lambda: sidecar.streams and sidecar.streams[0].hello, "the hello")


def test_both_connections_say_who_is_calling_and_a_second_init_does_nothing(launch, own_sidecar):
    app = launch(
        own_sidecar.port,
        OUTRIDER_INGEST_TOKEN="sesame",
        OTEL_EXPORTER_OTLP_HEADERS="X-Scope-OrgID=team-a,x-other=1",
        OTEL_RESOURCE_ATTRIBUTES="deployment.environment=staging",
    )
    app.run(outrider.init, grade_bands=(2, 4))

    [span] = own_sidecar.finished(app.run(one_run, service_name="ignored"))

    hello, [stream] = hello_of(own_sidecar), own_sidecar.streams
    assert (hello.service, hello.environment, hello.sdk_version) == ("shop", "staging", outrider.__version__)
    assert hello.process.endswith(f":{app.process.pid}") and not hello.cannot_cut
    expected = {"authorization": "Bearer sesame", "x-scope-orgid": "team-a"}
    assert expected.items() <= stream.metadata.items()
    assert (expected | {"x-other": "1"}).items() <= own_sidecar.export_metadata.items()
    assert span.resource["outrider.grade.bands"] == span.attributes["outrider.grade.bands"] == "2,4"


def test_a_refused_token_is_told_and_the_run_goes_on(launch, own_sidecar, model):
    own_sidecar.refuses_callers = True
    app = launch(own_sidecar.port)
    app.run(outrider.init, token="sesame")

    assert app.run(as_agent, clients.plain, model.url, prompt(new_tag())) == TEXT

    assert app.run(outrider.flush, PATIENCE_SECONDS) is False
    assert ["wrong token" in line for line in app.stderr.splitlines()] == [True, True]
    assert "sesame" not in app.stderr


def test_tls_with_a_client_certificate(launch, tmp_path):
    authority = trustme.CA()
    own, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("agent.example")
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    client.private_key_and_cert_chain_pem.write_to_path(cert_file := str(tmp_path / "client.pem"))
    key_pair = own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes()
    credentials = grpc.ssl_server_credentials([key_pair], authority.cert_pem.bytes(), require_client_auth=True)

    with closing(FakeSidecar(credentials=credentials)) as secure:
        addresses = {"control": f"grpcs://127.0.0.1:{secure.port}", "endpoint": f"https://127.0.0.1:{secure.port}"}
        distrustful = launch(secure.port)
        distrustful.run(outrider.init, cert_file=cert_file, **addresses)
        until(lambda: "CERTIFICATE_VERIFY_FAILED" in distrustful.stderr, "the refusal of an unknown authority")

        trajectory_id = launch(secure.port).run(one_run, ca_file=ca_file, cert_file=cert_file, **addresses)

        assert len(secure.finished(trajectory_id)) == 1
        assert hello_of(secure).service == "shop"


def test_spans_go_over_http_when_asked_and_a_busy_receiver_gets_them_again(launch, own_sidecar):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            spans = decode(self.rfile.read(int(self.headers["content-length"])))
            received.append((self.path, self.headers["authorization"], spans[0].trajectory_id))
            self.send_response(503 if len(received) == 1 else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        app = launch(own_sidecar.port, OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf")

        trajectory_id = app.run(one_run, endpoint=f"http://127.0.0.1:{server.server_port}/otlp/", token="sesame")

        until(lambda: len(received) == 2, "the second try")
        server.shutdown()
    assert received == [("/otlp/v1/traces", "Bearer sesame", trajectory_id)] * 2


@pytest.mark.parametrize("own_exporter", ["none", "to the sidecar", "added later", "elsewhere"])
def test_a_joined_providers_spans_arrive_promptly_and_once(launch, own_sidecar, own_exporter):
    def program(port):
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

        provider = TracerProvider(resource=Resource({"service.name": "their-own"}))
        trace.set_tracer_provider(provider)
        if own_exporter == "added later":
            outrider.init()
        if own_exporter != "none":
            exporter = OTLPSpanExporter(f"http://127.0.0.1:{port}")
            provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
        return one_run()

    with closing(FakeSidecar()) as elsewhere:
        app = launch(own_sidecar.port)
        trajectory_id = app.run(program, (elsewhere if own_exporter == "elsewhere" else own_sidecar).port)

        own_sidecar.finished(trajectory_id)
        assert hello_of(own_sidecar).service == "their-own"
        app.close()
    assert len(own_sidecar.exported[trajectory_id]) == 1


def test_a_script_that_exits_on_the_stop_still_acknowledges_and_delivers_in_silence(own_sidecar, model):
    script = """
import sys, httpx2, outrider
outrider.init()
try:
    with outrider.agent("bot"):
        httpx2.post(sys.argv[1] + "/v1/chat/completions", json={"messages": [sys.argv[2]]}, timeout=None)
except outrider.Stopped as stop:
    print(stop.reason)
"""
    tag = new_tag()
    command = [sys.executable, "-W", "error", "-c", BE_PATIENT + script, model.url, prompt(tag, mode="hang")]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment_for(own_sidecar.port), text=True, **output) as process:
        try:
            trajectory_id = model.held(tag).trajectory_id
            until(lambda: own_sidecar.is_present(trajectory_id), "the run")

            assert own_sidecar.stop(trajectory_id, "enough") == [Ack.ACCEPTED]

            assert process.communicate(timeout=PATIENCE_SECONDS)[0] == "enough\n"
        finally:
            process.kill()
    assert sorted(span.kind for span in own_sidecar.exported[trajectory_id]) == ["chat", "invoke_agent", "message"]


def test_bad_settings_are_logged_and_the_rest_works(launch, own_sidecar, model):
    def program(url, text):
        outrider.init(control="ftp://", model_paths=["(", "/predict$"], blocked_users="mallory")
        with outrider.agent("bot") as run:
            clients._http().post(f"{url}/predict", json={"model": "in-house", "user": "alice"})
            try:
                clients._http().post(f"{url}/predict", json={"model": "in-house", "user": "mallory"})
            except Exception as error:
                return run.trajectory_id, str(error)

    app = launch(own_sidecar.port)
    trajectory_id, error = app.run(program, model.url, prompt(new_tag()))

    assert error == "Outrider blocks the model calls of user mallory: listed in blocked_users"
    assert [span.name for span in of_kind(own_sidecar.finished(trajectory_id), "chat")] == ["chat in-house"]
    assert "'ftp://' is neither host:port" in app.stderr and "model path '('" in app.stderr


def rename_a_hooked_method():
    import httpcore2

    connection = httpcore2.HTTP11Connection
    source = sys.modules["httpcore2._sync.http11"].__loader__.get_source("httpcore2._sync.http11")
    names = {"__name__": "httpcore2._sync.http11", "__package__": "httpcore2._sync"}
    exec(source.replace("_send_request_headers", "_send_head"), names)
    connection.handle_request = names["HTTP11Connection"].handle_request
    connection._send_head = connection._send_request_headers
    del connection._send_request_headers


def hide_the_socket():
    from httpcore2._backends.sync import SyncStream

    SyncStream.get_extra_info = lambda stream, name: None


@pytest.mark.parametrize("change", [rename_a_hooked_method, hide_the_socket])
def test_changed_internals_give_one_warning_and_the_run_still_stops_at_its_next_step(
    launch, own_sidecar, model, change
):
    app, tag = launch(own_sidecar.port), new_tag()
    app.run(change)
    app.run(outrider.init)

    assert [app.run(as_agent, clients.plain, model.url, prompt(new_tag())) for _ in range(2)] == [TEXT, TEXT]

    assert list(until(lambda: hello_of(own_sidecar).cannot_cut, "cannot_cut")) == ["httpcore2"]
    assert app.stderr.count("Outrider:") == app.stderr.count("httpcore2 is not supported") == 1
    job = app.start(as_agent, clients.plain, model.url, prompt(tag, mode="hang"))
    assert own_sidecar.stop(model.held(tag).trajectory_id) == [Ack.FAILED]
    model.release(tag)
    stop_of(job)
    assert len(model.requests(tag)) == 1


def test_the_sdk_imports_nothing_of_the_servers(own_sidecar):
    program = "import sys, outrider.asgi, outrider.wsgi, outrider.testing; outrider.init(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment_for(own_sidecar.port), text=True)

    packages = {name.partition(".")[0] for name in loaded.split()}
    assert not packages & {"grpc", "fastapi", "pydantic", "sqlalchemy", "httpx2", "requests"}
    assert not [name for name in packages if name.startswith("outrider_")]
    sdk, root = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in ("sdk", "."))
    assert set(sdk["dependencies"]) <= set(root["dependencies"])
    assert root["version"] == outrider.__version__
