"""An OTLP destination that records what it gets, and fails on request."""

import gzip
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from tests.support.programs import free_port
from tests.support.spans import attributes_of, spans_in

_GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}
LIMIT = 4 * 2**20


@dataclass
class Delivery:
    path: str
    headers: dict
    body: bytes

    @property
    def tenant(self):
        return self.headers.get("x-scope-orgid", "")


class Sink(grpc.GenericRpcHandler):
    def __init__(self, scheme, certificate=None):
        """`certificate` is a trustme leaf, for grpcs and https."""
        self.scheme, self.port, self.certificate = scheme, free_port(), certificate
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.accepted = []
        # Gives (HTTP status, message) to refuse a delivery.
        self.refuse = lambda delivery: None
        self.close = lambda: None

    def start(self):
        (self._start_grpc if self.scheme.startswith("grpc") else self._start_http)()
        return self

    def _take(self, delivery):
        refusal = self.refuse(delivery)
        if refusal is None:
            self.accepted.append(delivery)
        return refusal

    def all_spans(self, tenant=None):
        deliveries = [one for one in self.accepted if "trace" in one.path and tenant in (None, one.tenant)]
        return [span for delivery in deliveries for span in spans_in(delivery.body)]

    def span_ids(self, tenant=None):
        return {span.span_id for span in self.all_spans(tenant) if span.name != "outrider.summary"}

    def summaries(self, tenant=None):
        return [(span, attributes_of(span)) for span in self.all_spans(tenant) if span.name == "outrider.summary"]

    def service(self, details):
        def export(body, context):
            if refusal := self._take(Delivery(details.method, dict(context.invocation_metadata()), body)):
                context.abort(_GRPC_CODES[refusal[0]], refusal[1])
            return b""

        return grpc.unary_unary_rpc_method_handler(export)

    def _start_grpc(self):
        server = grpc.server(ThreadPoolExecutor(4), [self], options=[("grpc.max_receive_message_length", LIMIT)])
        if self.certificate:
            pair = (self.certificate.private_key_pem.bytes(), self.certificate.cert_chain_pems[0].bytes())
            server.add_secure_port(f"127.0.0.1:{self.port}", grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        self.close = lambda: server.stop(0).wait()

    def _start_http(self):
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers["content-length"]))
                body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
                refusal = (413, "") if len(body) > LIMIT else take(Delivery(self.path, headers, body))
                self.send_response(refusal[0] if refusal else 200)
                self.end_headers()
                self.wfile.write(refusal[1].encode() if refusal else b"")

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self.certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self.certificate.configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.close = lambda: (server.shutdown(), server.server_close())
