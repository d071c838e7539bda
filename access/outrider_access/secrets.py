"""Secrets in files. The command line imports this too, so it stays light."""

import os
import secrets
from pathlib import Path

NAMES = ("viewer_token", "webhook_token", "operator_token", "ingest_token", "stop_key")
_LARGEST_FILE = 64 * 1024


class UnusableSecret(Exception):
    """The message names the file, and nothing that is in it."""


def lines_of(text: str) -> tuple[str, ...]:
    """A token may be several during a rotation, one to a line. The first is the one to hand out."""
    return tuple(filter(None, map(str.strip, text.splitlines())))


def read_secret(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UnusableSecret(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise UnusableSecret(f"{path}: expected UTF-8 text") from None
    if len(text) > _LARGEST_FILE:
        raise UnusableSecret(f"{path}: expected at most {_LARGEST_FILE} characters")
    # A comment must not become a token.
    if secret := "\n".join(line for line in lines_of(text) if not line.startswith("#")):
        return secret
    raise UnusableSecret(f"{path} holds no secret")


def is_kept(path: Path) -> bool:
    """A crash at the first start may have left the file empty."""
    return path.exists() and path.stat().st_size > 0


def kept_secret(data_dir: Path, name: str) -> str | None:
    return lines_of(read_secret(data_dir / name))[0] if is_kept(data_dir / name) else None


def make_secret(path: Path) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_SYNC, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(secrets.token_hex(24) + "\n")
