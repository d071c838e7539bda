"""Decides whether a request has the role that it needs. Every listener asks here."""

import asyncio
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from outrider_access.keyring import POLL_SECONDS, Keyring
from outrider_access.listeners import Address
from outrider_access.passes import Passes
from outrider_access.settings import AccessSettings

# Any of these shows that a request on loopback began elsewhere: behind a proxy, or in a web page.
_RELAYED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via", "origin", "sec-fetch-site")


class Role(StrEnum):
    VIEWER = "viewer"
    WEBHOOK = "webhook"
    OPERATOR = "operator"
    INGEST = "ingest"


_INCLUDES = {Role.OPERATOR: (Role.VIEWER, Role.WEBHOOK)}
# The only roles that a cookie can hold.
_PEOPLE = (Role.VIEWER, Role.OPERATOR)


class Denied(Exception):
    def __init__(self, message: str, known_token: bool = False) -> None:
        super().__init__(message)
        self.known_token = known_token
        self.http_status = 403 if known_token else 401


class Guard:
    def __init__(self, settings: AccessSettings, data_dir: Path) -> None:
        self.secrets = Keyring(settings, data_dir)
        self.passes = Passes(lambda role: self.secrets.accepted(f"{role}_token") if role in _PEOPLE else ())
        self._open_everywhere = settings.ingest_open
        self._open_on_loopback = not (settings.ingest_token and settings.ingest_token.get_secret_value().strip())

    def require(self, role: Role, headers: Mapping[str, str], listener: Address | None) -> None:
        """`headers` has its names in lower case."""
        if role is Role.INGEST and listener and self._ingest_is_open(headers, listener):
            return
        held = self._held_by_token(headers)
        if not held and role in _PEOPLE and (signed_in := self._held_by_cookie(headers)):
            if role is not Role.VIEWER and not _is_from_our_page(headers):
                raise Denied("with a sign-in cookie, only Outrider's own pages may change things", known_token=True)
            held = [signed_in]
        if not held:
            raise Denied(f"this needs the {role} token (OUTRIDER_{role.upper()}_TOKEN) as `Authorization: Bearer`")
        if not any(role is one or role in _INCLUDES.get(one, ()) for one in held):
            raise Denied(f"this needs the {role} token, not the {held[0]} token", known_token=True)

    async def keep_requiring(self, role: Role, headers: Mapping[str, str], listener: Address) -> None:
        """For a stream that may outlive its token. Raises Denied once that has been withdrawn."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.require(role, headers, listener)

    def role_of_person(self, headers: Mapping[str, str]) -> Role:
        """The higher of the roles that the pages know."""
        self.require(Role.VIEWER, headers, None)
        is_operator = Role.OPERATOR in self._held_by_token(headers) or self._held_by_cookie(headers) is Role.OPERATOR
        return Role.OPERATOR if is_operator else Role.VIEWER

    def _held_by_token(self, headers: Mapping[str, str]) -> list[Role]:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return []
        return [one for one in Role if self.secrets.accepts(f"{one}_token", token.strip())]

    def _held_by_cookie(self, headers: Mapping[str, str]) -> Role | None:
        # A wrong token is refused whatever the cookie says. Other schemes belong to a proxy in front.
        if headers.get("authorization", "").lower().startswith("bearer"):
            return None
        role = self.passes.role_in_cookies(headers)
        return Role(role) if role else None

    def is_stop_key(self, key: str) -> bool:
        return self.secrets.accepts("stop_key", key)

    def _ingest_is_open(self, headers: Mapping[str, str], listener: Address) -> bool:
        if self._open_everywhere:
            return True
        return self._open_on_loopback and listener.is_loopback and not any(name in headers for name in _RELAYED)


def _is_from_our_page(headers: Mapping[str, str]) -> bool:
    """Another origin can add a header only after a CORS preflight, and we never grant one."""
    return "x-outrider-page" in headers and headers.get("sec-fetch-site", "same-origin") == "same-origin"
