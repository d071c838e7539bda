"""The guard and TLS, as gRPC servers need them."""

from typing import Any

import grpc

from outrider_access.certificates import Certificates
from outrider_access.guard import Denied
from outrider_access.listeners import Address
from outrider_access.settings import TlsSettings


def headers_of(context: grpc.aio.ServicerContext[Any, Any]) -> dict[str, str]:
    return {name: value for name, value in context.invocation_metadata() or () if isinstance(value, str)}


def denial_code(denied: Denied) -> grpc.StatusCode:
    return grpc.StatusCode.PERMISSION_DENIED if denied.known_token else grpc.StatusCode.UNAUTHENTICATED


def new_server(address: Address, flag: str, tls: TlsSettings | None, options: dict[str, int]) -> grpc.aio.Server:
    address.listen(flag).close()  # gRPC would not say why it cannot bind
    # By default a second server shares a taken port in silence.
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0), *options.items()])
    if tls is None:
        server.add_insecure_port(str(address))
    else:
        server.add_secure_port(str(address), _credentials(Certificates(tls, flag)))
    return server


def _credentials(certificates: Certificates) -> grpc.ServerCredentials:
    in_use = certificates.pems

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(in_use.key, in_use.chain)], in_use.client_ca)

    def if_renewed() -> Any:
        nonlocal in_use
        certificates.renew()
        before, in_use = in_use, certificates.pems
        return None if before is in_use else configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), if_renewed, in_use.client_ca is not None)
