"""What a command shows to a running sidecar: a token, and perhaps a certificate."""

import os
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path

from outrider_access.secrets import UnusableSecret, kept_secret, lines_of, read_secret
from outrider_cli.errors import Problem

# The SDK reads the same three.
TLS_VARIABLES = ("OUTRIDER_CA_FILE", "OUTRIDER_CERT_FILE", "OUTRIDER_KEY_FILE")


def find_secret(names: Sequence[str], configured: Mapping[str, str], data_dir: Path) -> str | None:
    """The first that is set; failing that, the first that the sidecar made."""
    try:
        for name in names:
            variable = f"OUTRIDER_{name.upper()}"
            file = os.environ.get(f"{variable}_FILE")
            given = os.environ.get(variable) or (read_secret(Path(file).expanduser()) if file else configured.get(name))
            if found := lines_of(given or ""):
                return found[0]
        return next(filter(None, (kept_secret(data_dir, name) for name in names)), None)
    except UnusableSecret as error:
        raise Problem(str(error)) from None
    except OSError as error:
        raise Problem(f"cannot read {error.filename}: {error.strerror}") from None


def tls_context(url: str) -> ssl.SSLContext | None:
    if not url.startswith("https:"):
        return None
    authority, certificate, key = (os.environ.get(name) or None for name in TLS_VARIABLES)
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        given = ", ".join(name for name in TLS_VARIABLES if os.environ.get(name))
        raise Problem(f"{given}: expected PEM files: {error.strerror}") from None
    return context


def remedy(url: str, cause: object) -> str:
    """For a request that got no answer."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "Set OUTRIDER_CA_FILE, and use a name that its certificate has."
    if not isinstance(cause, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        return "Is it running? Set --url."
    if url.startswith("https:"):
        return "Does it use TLS? For mutual TLS, set OUTRIDER_CERT_FILE and OUTRIDER_KEY_FILE."
    return "If it uses TLS, give an https:// --url."
