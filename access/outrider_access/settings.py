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
    """The server's certificate, with its chain."""
    key_file: FilePath
    """The certificate's private key, not encrypted."""
    client_ca_file: FilePath | None = None
    """Switches on mutual TLS: every client needs a certificate from this authority."""


class AccessSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    viewer_token: SecretStr | None = None
    """Reads the API and the pages."""
    webhook_token: SecretStr | None = None
    """Posts the alerts that stop agents."""
    operator_token: SecretStr | None = None
    """Does what the viewer and webhook tokens do, and also stops, resumes, blocks and erases."""
    ingest_token: SecretStr | None = None
    """Sends spans and feedback, connects an SDK and asks the gate. Once set, loopback needs it too."""
    stop_key: SecretStr | None = None
    """What a person types to confirm a stop."""
    ingest_open: bool = False
    """Whether senders on any address may do without the ingest token."""
    tls: TlsSettings | None = None
    """TLS for all four listeners. It is off unless this section is given."""
