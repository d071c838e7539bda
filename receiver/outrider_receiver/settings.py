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
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    @model_validator(mode="after")
    def _pair(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file go together")
        return self


class Destination(Section):
    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    compression: Literal["none", "gzip"] | None = None
    tls: ClientTls = ClientTls()
    # Tempo takes 4 MiB over gRPC.
    max_request_size: Annotated[ByteSize, Field(ge=1024)] = ByteSize(4_000_000)

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: Any) -> Any:
        return {"endpoint": given} if isinstance(given, str) else given


class ForwardSettings(Destination):
    only_own: bool = False
    logs: Destination = Destination()
    metrics: Destination = Destination()


class JournalSettings(Section):
    max_size: Annotated[ByteSize, Field(ge=_MIB)] = ByteSize(4 * 10**9)
    when_full: Literal["refuse", "drop"] = "refuse"


class ReceiverSettings(Section):
    max_request_size: Annotated[ByteSize, Field(ge=1024, le=1024 * _MIB)] = ByteSize(64 * _MIB)
    forward: ForwardSettings = ForwardSettings()
    journal: JournalSettings = JournalSettings()
    sampling: SamplingSettings = SamplingSettings()
