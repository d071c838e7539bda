"""The tokens and the stop key: given in the settings, or made at first start and kept in the data directory."""

import os
import secrets
from pathlib import Path

NAMES = ("viewer_token", "webhook_token", "operator_token", "ingest_token", "stop_key")


def kept_secret(data_dir: Path, name: str) -> str | None:
    try:
        return (data_dir / name).read_text().strip() or None
    except FileNotFoundError:
        return None


def make_secret(data_dir: Path, name: str) -> str:
    secret = secrets.token_hex(24)
    descriptor = os.open(data_dir / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_SYNC, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(secret + "\n")
    return secret
