"""Who may connect, and how."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, FilePath, SecretStr

from outrider_access.secrets import read_secret


class SecretFile(SecretStr):
    """A secret that remembers its file. What the file holds may change without the setting having changed."""

    def __init__(self, path: Path) -> None:
        super().__init__(read_secret(path))
        self.path = path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecretFile) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)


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
