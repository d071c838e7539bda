"""Decides whether a request has the role that it needs. Every listener asks here."""

from collections.abc import Mapping
from enum import StrEnum
from hmac import compare_digest
from pathlib import Path

from outrider_access.listeners import Address
from outrider_access.secrets import NAMES, kept_secret, make_secret
from outrider_access.settings import AccessSettings

# Any of these shows that a request on loopback began elsewhere: behind a proxy, or in a web page.
_RELAYED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via", "origin", "sec-fetch-site")


class Role(StrEnum):
    VIEWER = "viewer"
    WEBHOOK = "webhook"
    OPERATOR = "operator"
    INGEST = "ingest"


_INCLUDES = {Role.OPERATOR: (Role.VIEWER, Role.WEBHOOK)}


class Denied(Exception):
    def __init__(self, message: str, known_token: bool = False) -> None:
        super().__init__(message)
        self.known_token = known_token
        self.http_status = 403 if known_token else 401


class Guard:
    def __init__(self, settings: AccessSettings, data_dir: Path) -> None:
        given = {name: secret.get_secret_value().strip() for name in NAMES if (secret := getattr(settings, name))}
        self.secrets = {
            name: given.get(name) or kept_secret(data_dir, name) or make_secret(data_dir, name) for name in NAMES
        }
        self._open_everywhere = settings.ingest_open
        self._open_on_loopback = not given.get("ingest_token")

    def require(self, role: Role, headers: Mapping[str, str], listener: Address) -> None:
        """`headers` has its names in lower case."""
        if role is Role.INGEST and self._ingest_is_open(headers, listener):
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        held = [one for one in Role if scheme.lower() == "bearer" and self._matches(f"{one}_token", token.strip())]
        if not held:
            raise Denied(f"this needs the {role} token (OUTRIDER_{role.upper()}_TOKEN) as `Authorization: Bearer`")
        if not any(role is one or role in _INCLUDES.get(one, ()) for one in held):
            raise Denied(f"this needs the {role} token, not the {held[0]} token", known_token=True)

    def is_stop_key(self, key: str) -> bool:
        return self._matches("stop_key", key)

    def _matches(self, name: str, offered: str) -> bool:
        return compare_digest(self.secrets[name].encode(), offered.encode(errors="replace"))

    def _ingest_is_open(self, headers: Mapping[str, str], listener: Address) -> bool:
        if self._open_everywhere:
            return True
        return self._open_on_loopback and listener.is_loopback and not any(name in headers for name in _RELAYED)
