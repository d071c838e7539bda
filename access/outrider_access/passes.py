"""What a browser holds in place of a token: a role and a time, signed with that role's token.

So replicas that share the tokens accept each other's passes, and withdrawing a token signs its holders out.
"""

import hmac
import re
import time
from collections.abc import Callable, Mapping, Sequence

from starlette.requests import cookie_parser

LIFETIME_SECONDS = 12 * 3600
_PASS = re.compile(r"([a-z]+)\.([0-9]{1,12})\.[0-9a-f]{64}")


class Passes:
    def __init__(self, tokens_of: Callable[[str], Sequence[str]]) -> None:
        self._tokens_of = tokens_of

    def issue(self, role: str) -> str:
        return _signed(self._tokens_of(role)[0], role, int(time.time()) + LIFETIME_SECONDS)

    def role_in(self, offered: str) -> str | None:
        match = _PASS.fullmatch(offered)
        if not match or int(match[2]) <= time.time():
            return None
        genuine = (_signed(token, match[1], int(match[2])) for token in self._tokens_of(match[1]))
        return match[1] if any(hmac.compare_digest(offered, one) for one in genuine) else None

    def role_in_cookies(self, headers: Mapping[str, str]) -> str | None:
        return self.role_in(cookie_parser(headers.get("cookie", "")).get(cookie_name(headers), ""))


def cookie_name(headers: Mapping[str, str]) -> str:
    """Browsers do not keep cookies apart by port, and one host may run two sidecars."""
    port = re.search(r":([0-9]{1,5})$", headers.get("host", ""))
    return f"outrider_{port[1]}" if port else "outrider"


def _signed(token: str, role: str, ends_at: int) -> str:
    claim = f"{role}.{ends_at}"
    return f"{claim}.{hmac.new(token.encode(), claim.encode(), 'sha256').hexdigest()}"
