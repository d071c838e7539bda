"""How the commands reach a running sidecar. The standard library's client starts several times faster than others."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import IO, Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

from outrider_access.listeners import Address
from outrider_cli.credentials import find_secret, remedy, tls_context
from outrider_cli.defaults import DEFAULT_WEB, default_data_dir
from outrider_cli.errors import Problem

_READERS = ("viewer_token", "operator_token")
_TIMEOUT = 60


def _with_query(path: str, query: dict[str, object]) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value is not None})}"


def _user() -> str:
    """For the audit log."""
    return quote(os.environ.get("USER") or os.environ.get("LOGNAME") or "", safe="@")


@dataclass(frozen=True)
class Client:
    url: str
    data_dir: Path
    given: dict[str, str]  # secrets from the configuration file

    @classmethod
    def find(cls, url: str | None, data_dir: Path | None, config: Path | None) -> Client:
        if config is None:
            try:
                web = Address.parse(os.environ.get("OUTRIDER_WEB") or DEFAULT_WEB)
            except ValueError as error:
                raise Problem(f"the environment: OUTRIDER_WEB: {error}") from None
            return cls(url or f"http://{web.local}", (data_dir or default_data_dir()).expanduser(), {})
        from outrider_cli.config import load_settings

        settings = load_settings(config, data_dir=data_dir)
        given = {name: value.get_secret_value() for name, value in settings if hasattr(value, "get_secret_value")}
        return cls(url or settings.local_url(settings.web), settings.data_dir, given)

    def secret(self, *names: str) -> str | None:
        return find_secret(names, self.given, self.data_dir)

    @property
    def base(self) -> str:
        return (self.url if "://" in self.url else f"http://{self.url}").rstrip("/")

    def get(self, path: str, **query: object) -> Any:
        with self._call(_with_query(path, query), None, _READERS) as reply:
            return json.load(reply)

    def post(self, path: str, timeout: float = _TIMEOUT, /, **body: object) -> Any:
        with self._call(path, json.dumps(body).encode(), ("operator_token",), timeout) as reply:
            return json.load(reply)

    def copy(self, path: str, to: IO[bytes], /, **query: object) -> None:
        """Passes the answer on as it comes."""
        for chunk in self._chunks(_with_query(path, query)):
            to.write(chunk)

    def _chunks(self, path: str) -> Iterator[bytes]:
        with self._call(path, None, _READERS) as reply:
            yield from iter(lambda: reply.read(2**16), b"")

    @contextmanager
    def _call(self, path: str, body: bytes | None, tokens: tuple[str, ...], timeout: float = _TIMEOUT) -> Iterator[Any]:
        base = self.base
        token = self.secret(*tokens)
        give_one = f"set OUTRIDER_{tokens[0].upper()}, or give the sidecar's --data-dir"
        if token is None:
            raise Problem(f"no token in {self.data_dir}: start `outrider serve`, {give_one}")
        try:
            request = Request(base + path, body, {"Content-Type": "application/json", "X-Outrider-User": _user()})
            request.add_unredirected_header("Authorization", f"Bearer {token}")
            with urlopen(request, timeout=timeout, context=tls_context(base)) as reply:
                yield reply
        except HTTPError as error:
            if error.headers.get_content_type() != "application/json":
                raise Problem(f"{base} answered {error.code}; is it Outrider's web port?") from None
            if error.code == 401:
                role = tokens[0].replace("_", " ")
                raise Problem(f"{base} needs the {role}, and does not know the one that was sent: {give_one}") from None
            answer = json.load(error)
            raise Problem(answer.get("error", f"{base} answered {error.code}")) from None
        except IncompleteRead:
            raise Problem(f"{base} broke off its answer, so the output is incomplete") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise Problem(f"cannot reach Outrider at {base}: {cause}. {remedy(base, cause)}") from None
        except HTTPException:
            raise Problem(f"{base} did not answer in HTTP/1; is it Outrider's web port?") from None
