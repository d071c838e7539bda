"""How the commands reach a running sidecar. The standard library's client starts several times faster than others."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

from outrider_access.listeners import Address
from outrider_cli.credentials import find_secret, remedy, tls_context
from outrider_cli.defaults import DEFAULT_WEB, default_data_dir
from outrider_cli.errors import Problem


def _user() -> str:
    """For the audit log."""
    return quote(os.environ.get("USER") or os.environ.get("LOGNAME") or "", safe="@")


@dataclass(frozen=True)
class Client:
    url: str
    data_dir: Path
    given: dict[str, str]  # secrets from the configuration file

    @classmethod
    def find(cls, url: str | None, data_dir: Path | None, config: Path | None) -> "Client":
        if config is None:
            try:
                web = Address.parse(os.environ.get("OUTRIDER_WEB") or DEFAULT_WEB)
            except ValueError as error:
                raise Problem(f"the environment: OUTRIDER_WEB: {error}") from None
            return cls(url or f"http://{web.local}", (data_dir or default_data_dir()).expanduser(), {})
        from outrider_cli.config import load_settings

        settings = load_settings(config, data_dir=data_dir)
        given = {name: value.get_secret_value() for name, value in settings if hasattr(value, "get_secret_value")}
        return cls(url or f"{'https' if settings.tls else 'http'}://{settings.web.local}", settings.data_dir, given)

    def secret(self, *names: str) -> str | None:
        return find_secret(names, self.given, self.data_dir)

    def get(self, path: str, **query: object) -> Any:
        asked = urlencode({name: value for name, value in query.items() if value is not None})
        return self._call(f"{path}?{asked}", None, "viewer_token", "operator_token")

    def post(self, path: str, **body: object) -> Any:
        return self._call(path, json.dumps(body).encode(), "operator_token")

    def _call(self, path: str, body: bytes | None, *tokens: str) -> Any:
        base = (self.url if "://" in self.url else f"http://{self.url}").rstrip("/")
        token = self.secret(*tokens)
        if token is None:
            raise Problem(f"no token: set OUTRIDER_{tokens[0].upper()}, or give the sidecar's --data-dir")
        try:
            request = Request(base + path, body, {"Content-Type": "application/json", "X-Outrider-User": _user()})
            request.add_unredirected_header("Authorization", f"Bearer {token}")
            with urlopen(request, timeout=60, context=tls_context(base)) as reply:
                return json.load(reply)
        except HTTPError as error:
            if error.headers.get_content_type() != "application/json":
                raise Problem(f"{base} answered {error.code}; is it Outrider's web port?") from None
            answer = json.load(error)
            raise Problem(answer.get("error", f"{base} answered {error.code}")) from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise Problem(f"cannot reach Outrider at {base}: {cause}. {remedy(base, cause)}") from None
