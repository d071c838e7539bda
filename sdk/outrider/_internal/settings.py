"""What `init()` was told, and where the sidecar is. Options beat environment variables."""

import os
import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

OTLP_GRPC_PORT = 4317
OTLP_HTTP_PORT = 4318
CONTROL_PORT = 4319
_TENANT_HEADER = "x-scope-orgid"


@dataclass(frozen=True)
class Settings:
    """How runs are recorded and policed."""

    capture_content: bool = True
    grade_bands: tuple[int, int] | None = None
    blocked_users: frozenset[str] = frozenset()
    propagate_to: tuple[str, ...] = ()
    model_paths: tuple[re.Pattern[str], ...] = ()


@dataclass(frozen=True)
class Certificates:
    """Paths of PEM files."""

    authority: str | None = None
    client: str | None = None
    client_key: str | None = None

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.authority)
        if self.client:
            context.load_cert_chain(self.client, self.client_key)
        return context


@dataclass(frozen=True)
class Target:
    """One of the sidecar's listeners."""

    host: str
    port: int
    tls: Certificates | None
    headers: dict[str, str] = field(repr=False)
    # Set for OTLP over HTTP.
    url: str | None = None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def from_environment(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def content_is_wanted() -> bool:
    choice = from_environment("OUTRIDER_CAPTURE_CONTENT", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return (choice or "").lower() not in {"false", "0", "no", "off", "no_content"}


def identifying_headers(token: str | None, tenant: str | None) -> dict[str, str]:
    token = token or from_environment("OUTRIDER_INGEST_TOKEN")
    tenant = tenant or _otlp_headers().get(_TENANT_HEADER)
    headers = {"authorization": token and f"Bearer {token}", _TENANT_HEADER: tenant}
    return {name: value for name, value in headers.items() if value}


def control_target(address: str | None, headers: dict[str, str], given: Certificates) -> Target:
    address = address or from_environment("OUTRIDER_CONTROL") or "127.0.0.1"
    certificates = Certificates(
        given.authority or from_environment("OUTRIDER_CA_FILE") or _otlp_setting("CERTIFICATE"),
        given.client or from_environment("OUTRIDER_CERT_FILE") or _otlp_setting("CLIENT_CERTIFICATE"),
        given.client_key or from_environment("OUTRIDER_KEY_FILE") or _otlp_setting("CLIENT_KEY"),
    )
    host, port, is_secure = split_address(address, CONTROL_PORT)
    return Target(host, port, certificates if is_secure else None, headers)


def export_target(endpoint: str | None, headers: dict[str, str], given: Certificates) -> Target:
    over_http = (_otlp_setting("PROTOCOL") or "grpc").startswith("http")
    default_port = OTLP_HTTP_PORT if over_http else OTLP_GRPC_PORT
    exact = None if endpoint else from_environment("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    address = endpoint or _otlp_setting("ENDPOINT") or f"http://127.0.0.1:{default_port}"
    certificates = Certificates(
        given.authority or _otlp_setting("CERTIFICATE") or from_environment("OUTRIDER_CA_FILE"),
        given.client or _otlp_setting("CLIENT_CERTIFICATE") or from_environment("OUTRIDER_CERT_FILE"),
        given.client_key or _otlp_setting("CLIENT_KEY") or from_environment("OUTRIDER_KEY_FILE"),
    )
    host, port, is_secure = split_address(address, default_port)
    url = None
    if over_http:
        url = exact or address.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        url = url if "://" in url else f"http://{url}"
    return Target(host, port, certificates if is_secure else None, {**_otlp_headers(), **headers}, url)


def split_address(address: str, default_port: int) -> tuple[str, int, bool]:
    """The host, the port, and whether to use TLS."""
    parts = urlsplit(address if "://" in address else f"grpc://{address}")
    if parts.scheme not in {"grpc", "grpcs", "http", "https"} or not parts.hostname:
        raise ValueError(f"{address!r} is neither host:port nor a grpc://, grpcs://, http:// or https:// address")
    port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, default_port)
    return parts.hostname, port, parts.scheme.endswith("s")


def _otlp_setting(name: str) -> str | None:
    return from_environment(f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")


def _otlp_headers() -> dict[str, str]:
    return dict(parse_env_headers(_otlp_setting("HEADERS") or "", liberal=True))
