"""Decides whether a request has the role that it needs. Every listener asks here."""

from collections.abc import Mapping
from enum import StrEnum
from hmac import compare_digest
from pathlib import Path

from outrider_access.listeners import Address
from outrider_access.passes import Passes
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
# The only roles that a cookie can hold.
_PEOPLE = (Role.VIEWER, Role.OPERATOR)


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
        self.passes = Passes({role: self.secrets[f"{role}_token"] for role in _PEOPLE})
        self._open_everywhere = settings.ingest_open
        self._open_on_loopback = not given.get("ingest_token")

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

    def role_of_person(self, headers: Mapping[str, str]) -> Role:
        """The higher of the roles that the pages know."""
        self.require(Role.VIEWER, headers, None)
        is_operator = Role.OPERATOR in self._held_by_token(headers) or self._held_by_cookie(headers) is Role.OPERATOR
        return Role.OPERATOR if is_operator else Role.VIEWER

    def _held_by_token(self, headers: Mapping[str, str]) -> list[Role]:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return [one for one in Role if scheme.lower() == "bearer" and self._matches(f"{one}_token", token.strip())]

    def _held_by_cookie(self, headers: Mapping[str, str]) -> Role | None:
        # A wrong token is refused whatever the cookie says. Other schemes belong to a proxy in front.
        if headers.get("authorization", "").lower().startswith("bearer"):
            return None
        role = self.passes.role_in_cookies(headers.get("cookie", ""))
        return Role(role) if role else None

    def is_stop_key(self, key: str) -> bool:
        return self._matches("stop_key", key)

    def _matches(self, name: str, offered: str) -> bool:
        return compare_digest(self.secrets[name].encode(), offered.encode(errors="replace"))

    def _ingest_is_open(self, headers: Mapping[str, str], listener: Address) -> bool:
        if self._open_everywhere:
            return True
        return self._open_on_loopback and listener.is_loopback and not any(name in headers for name in _RELAYED)


def _is_from_our_page(headers: Mapping[str, str]) -> bool:
    """Another origin can add a header only after a CORS preflight, and we never grant one."""
    return "x-outrider-page" in headers and headers.get("sec-fetch-site", "same-origin") == "same-origin"
