"""Runs an ASGI application on the sidecar's own event loop."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from outrider_access.certificates import Certificates
from outrider_access.listeners import Address
from outrider_access.settings import TlsSettings
from outrider_cli.bounded_http import BoundedHttp


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, address: Address, flag: str, tls: TlsSettings | None) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            http=BoundedHttp,
            ws="none",
            # Longer than the usual clients' idle time, so that they never send into a closing connection.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = _renewing(Certificates(tls, flag)) if tls else None
        super().__init__(config)
        self._socket = address.listen(flag)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the sidecar stops its parts in an order of its own

    async def run_until_told(self) -> None:
        await self.serve([self._socket])


def _renewing(certificates: Certificates) -> ssl.SSLContext:
    def use_latest(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        certificates.renew()
        connection.context = certificates.context

    # OpenSSL calls this at each handshake, whether or not the client names a server.
    certificates.context.sni_callback = use_latest
    return certificates.context
