"""The tokens and the stop key: given in the settings, or made at first start and kept in the data directory."""

import asyncio
import logging
from hmac import compare_digest
from pathlib import Path

from outrider_access.secrets import NAMES, UnusableSecret, is_kept, lines_of, make_secret, read_secret
from outrider_access.settings import AccessSettings, SecretFile

log = logging.getLogger("outrider.access")

POLL_SECONDS = 1


class Keyring:
    def __init__(self, settings: AccessSettings, data_dir: Path) -> None:
        self._accepted: dict[str, tuple[str, ...]] = {}
        self._files: dict[str, Path] = {}
        self._problems: dict[str, str] = {}
        for name in NAMES:
            given = getattr(settings, name)
            self._accepted[name] = lines_of(given.get_secret_value()) if given else ()
            if isinstance(given, SecretFile):
                self._files[name] = given.path
            elif not self._accepted[name]:
                self._files[name] = kept = data_dir / name
                if not is_kept(kept):
                    make_secret(kept)
                self._accepted[name] = lines_of(read_secret(kept))

    def __getitem__(self, name: str) -> str:
        """The one to hand out."""
        return self._accepted[name][0]

    def accepted(self, name: str) -> tuple[str, ...]:
        return self._accepted[name]

    def accepts(self, name: str, offered: str) -> bool:
        return any(compare_digest(one.encode(), offered.encode(errors="replace")) for one in self._accepted[name])

    async def follow_files(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for name, path in self._files.items():
                await self._reread(name, path)

    async def _reread(self, name: str, path: Path) -> None:
        try:
            found = lines_of(await asyncio.to_thread(read_secret, path))
        except UnusableSecret as error:
            if self._problems.get(name) != str(error):
                log.error("the old %s stays in force: %s", name, error)
            self._problems[name] = str(error)
            return
        self._problems.pop(name, None)
        if found != self._accepted[name]:
            self._accepted[name] = found
            log.info("reloaded %s from %s: %d accepted", name, path, len(found))
