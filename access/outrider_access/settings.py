"""Who may connect, and how."""

from pydantic import BaseModel, ConfigDict, FilePath, SecretStr


class TlsSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    cert_file: FilePath
    key_file: FilePath
    client_ca_file: FilePath | None = None


class AccessSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    viewer_token: SecretStr | None = None
    webhook_token: SecretStr | None = None
    operator_token: SecretStr | None = None
    ingest_token: SecretStr | None = None
    stop_key: SecretStr | None = None
    ingest_open: bool = False
    tls: TlsSettings | None = None
