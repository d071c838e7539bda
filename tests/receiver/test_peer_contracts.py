"""What OTLP's senders and destinations do that a plain stand-in does not."""

import asyncio
import socket
import time
import zlib
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import h2.connection
import h2.events
import psutil
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from outrider_receiver.forward.transports import Cause, Failure, connect
from outrider_receiver.records import Signal
from outrider_receiver.settings import Destination
from tests.receiver.test_forwarding import both_transports, heavy
from tests.support.programs import eventually
from tests.support.spans import request, run, span, spans_in
from tests.support.tempo import tempo

pytestmark = pytest.mark.xdist_group("peer contracts")


@pytest.fixture(scope="module")
def strict_tempo(tmp_path_factory):
    limits = {"defaults": {"ingestion": {"rate_limit_bytes": 15_000_000, "burst_size_bytes": 200_000}}}
    with tempo(tmp_path_factory.mktemp("tempo"), multitenancy_enabled=True, overrides=limits) as real:
        yield real


def recent(one):
    one.start_time_unix_nano = one.end_time_unix_nano = time.time_ns()
    return one


@both_transports
def test_a_batch_between_tempos_burst_and_its_rate_gets_through(new_sidecar, strict_tempo, scheme):
    spans = [recent(heavy(70)) for _ in range(3)]
    new_sidecar(forward=f"{scheme}://{getattr(strict_tempo, scheme)}").start().send(request(*spans), tenant=scheme)
    eventually(lambda: all(strict_tempo.trace(one.trace_id, scheme) for one in spans), 60)


@both_transports
def test_spans_wait_for_a_tenant_in_the_settings_to_be_corrected(new_sidecar, strict_tempo, scheme):
    forward = {"endpoint": f"{scheme}://{getattr(strict_tempo, scheme)}", "headers": {"X-Scope-OrgID": "team a"}}
    sidecar = new_sidecar(forward=forward).start().send(request(sent := recent(span("GET"))))
    eventually(lambda: "will be retried" in sidecar.log.read_text())
    sidecar.kill().config_file.write_text(sidecar.config_file.read_text().replace("team a", "team-a"))
    sidecar.start()
    eventually(lambda: strict_tempo.trace(sent.trace_id, "team-a"), 60)


def test_a_senders_tenant_that_tempo_never_takes_is_set_aside_at_once(new_sidecar, strict_tempo):
    spans = [span("GET") for _ in range(50)]
    sidecar = new_sidecar(forward=strict_tempo.forward).start().send(request(*spans), tenant="a|b")
    eventually(lambda: sidecar.metrics.total("outrider_forward_refused_items_total") == 50)
    [kept] = (sidecar.data_dir / "refused").iterdir()
    assert spans_in(kept.read_bytes()) == spans
    assert sidecar.log.read_text().count("multiple org IDs") == 1


@pytest.fixture
def answering(cleanup):
    def serve(status, headers, chunks=()):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                self.send_response_only(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.writelines(chunks)

        server = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    return serve


def send_once(url, then=lambda: None):
    async def send():
        transport = connect(Destination(endpoint=url), Signal.TRACES)
        try:
            await transport.send(request(span("GET")), "")
            return then()
        except Failure as failure:
            return failure
        finally:
            await transport.close()

    return asyncio.run(send())


def test_a_sign_in_page_is_no_acknowledgement(answering):
    failure = send_once(answering(200, {"content-type": "text/html; charset=utf-8"}, [b"<html>Sign in"]))
    assert failure.cause is Cause.AWAY and "web page" in str(failure)


def test_a_date_to_retry_at_and_an_answer_without_end(answering):
    endless = iter(lambda: bytes(2**16), None)
    failure = send_once(answering(503, {"retry-after": formatdate(time.time() + 3_600, usegmt=True)}, endless))
    assert failure.cause is Cause.AWAY and 3_000 < failure.retry_after <= 3_600


@pytest.mark.parametrize(("rejected", "logged"), [(0, "but warns: b'old schema'"), (1, "rejected 1 traces")])
def test_a_partial_success_is_reported_and_not_retried(new_sidecar, answering, rejected, logged):
    reply = ExportTraceServiceResponse(partial_success={"rejected_spans": rejected, "error_message": "old schema"})
    sidecar = new_sidecar(forward=answering(200, {}, [reply.SerializeToString()])).start()
    sidecar.send(request(span("GET"), span("PUT")))
    eventually(lambda: sidecar.metrics.total("outrider_forwarded_items_total") == 2 - rejected)
    eventually(lambda: sidecar.metrics.total("outrider_forward_backlog_bytes") == 0)
    assert sidecar.log.read_text().count(logged) == 1


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
def test_a_connection_to_a_host_that_vanished_is_given_up(new_sink):
    def patience():
        [ours] = [one for one in psutil.Process().net_connections() if one.raddr and one.raddr.port == sink.port]
        with socket.fromfd(ours.fd, ours.family, ours.type) as connection:
            return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT)

    sink = new_sink().start()
    assert send_once(sink.url, patience) == 20_000


def test_deflate_as_the_python_exporter_and_the_collector_offer_it(shared_sidecar):
    spans, headers = run(), {"content-encoding": "deflate"}
    body = zlib.compress(request(*spans))
    assert shared_sidecar.post(body[:-9], headers).status_code == 400
    assert shared_sidecar.post(zlib.compress(bytes(65 * 2**20), 1), headers).status_code == 413
    assert shared_sidecar.post(body, headers).status_code == 200
    assert shared_sidecar.when(spans[0].trace_id, "completed")["llm_calls"] == 1


def test_a_sender_may_keep_an_idle_connection_alive(shared_sidecar):
    client = h2.connection.H2Connection()
    client.initiate_connection()
    with socket.create_connection(shared_sidecar.grpc.split(":"), timeout=30) as connection:
        for _ in range(6):
            client.ping(bytes(8))
            connection.sendall(client.data_to_send())
            events = []
            while h2.events.PingAckReceived not in events:
                data = connection.recv(4096)
                assert data
                events += map(type, client.receive_data(data))
            assert h2.events.ConnectionTerminated not in events
            time.sleep(0.4)
