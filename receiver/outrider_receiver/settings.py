"""The receiver's own settings."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ByteSize, Field, FilePath, SecretStr, model_validator

from outrider_core.sampling.settings import SamplingSettings
from outrider_core.settings import Section

_MIB = 2**20


def _endpoint(url: str) -> str:
    parts = urlsplit(url)
    if "@" in url:  # errors name the address, so it must hold no secret
        raise ValueError("expected a URL without a user or a password: put those in `headers`, as Authorization")
    if parts.scheme not in ("grpc", "grpcs", "http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a grpc://, grpcs://, http:// or https:// URL, such as grpc://tempo:4317")
    return url


def _header_value(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("expected printable ASCII on one line")
    return SecretStr(text)


HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]
HeaderValue = Annotated[SecretStr, AfterValidator(_header_value)]


class ClientTls(Section):
    ca_file: FilePath | None = None
    """The authority to trust. If unset, the system's."""
    cert_file: FilePath | None = None
    """Outrider's certificate, for mutual TLS."""
    key_file: FilePath | None = None
    """That certificate's private key."""

    @model_validator(mode="after")
    def _pair(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file go together")
        return self


class Destination(Section):
    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    """A `grpc://`, `grpcs://`, `http://` or `https://` URL. If unset, nothing is forwarded."""
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    """Sent with every request. Without an `X-Scope-OrgID` here, each request keeps its own."""
    compression: Literal["none", "gzip"] | None = None
    """If unset, `none` for `grpc://` and `gzip` otherwise."""
    tls: ClientTls = ClientTls()
    """For `grpcs://` and `https://`."""
    # Tempo takes 4 MiB over gRPC.
    max_request_size: Annotated[ByteSize, Field(ge=1024)] = ByteSize(4_000_000)
    """Larger requests are split."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: Any) -> Any:
        return {"endpoint": given} if isinstance(given, str) else given


class ForwardSettings(Destination):
    only_own: bool = False
    """Sends nothing but Outrider's summary spans, for a Collector that already feeds Tempo."""
    logs: Destination = Destination()
    """Where OTLP logs go. A URL alone stands for `endpoint`."""
    metrics: Destination = Destination()
    """Where OTLP metrics go. A URL alone stands for `endpoint`."""


class JournalSettings(Section):
    max_size: Annotated[ByteSize, Field(ge=_MIB)] = ByteSize(4 * 10**9)
    """The size at which the journal is full."""
    when_full: Literal["refuse", "drop"] = "refuse"
    """`refuse` tells senders to retry. `drop` gives up forwarding the oldest data, so that budgets keep working."""


class ReceiverSettings(Section):
    max_request_size: Annotated[ByteSize, Field(ge=1024, le=1024 * _MIB)] = ByteSize(64 * _MIB)
    """The largest OTLP request that is accepted, after decompression."""
    forward: ForwardSettings = ForwardSettings()
    """Where traces go on to, usually Tempo. A URL alone stands for `endpoint`, also in `OUTRIDER_FORWARD`."""
    journal: JournalSettings = JournalSettings()
    """The files that hold each request until it is both stored and forwarded."""
    sampling: SamplingSettings = SamplingSettings()
    """Forwards the trajectories that matter, and a share of the others."""
