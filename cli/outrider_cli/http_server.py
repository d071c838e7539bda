"""Runs an ASGI application on the sidecar's own event loop."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from outrider_access.listeners import Address
from outrider_access.settings import TlsSettings


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, address: Address, flag: str, tls: TlsSettings | None) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            ws="none",
            # Longer than the usual clients' idle time, so that they never send into a closing connection.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=2,
            ssl_certfile=tls.cert_file if tls else None,
            ssl_keyfile=tls.key_file if tls else None,
            ssl_ca_certs=str(tls.client_ca_file) if tls and tls.client_ca_file else None,
            ssl_cert_reqs=ssl.CERT_REQUIRED if tls and tls.client_ca_file else ssl.CERT_NONE,
        )
        config.load()
        super().__init__(config)
        self._socket = address.listen(flag)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the sidecar stops its parts in an order of its own

    async def run_until_told(self) -> None:
        await self.serve([self._socket])
