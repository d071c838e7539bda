"""Where trajectories are kept, and for how long."""

import re

from pydantic import ByteSize, PositiveFloat, SecretStr, field_validator

from outrider_core.settings import Section

# Strict, since the driver would take part of a password for the host or the port, and print it.
_URL = re.compile(r"sqlite:///.*|postgres(ql)?://([^@:/]*(:[^@]*)?@)?(\[[^@/]+\]|[^@:/?]*)(:\d+)?([/?][^@]*)?")


class StoreSettings(Section):
    url: SecretStr | None = None
    max_days: PositiveFloat = 14
    max_size: ByteSize = ByteSize(5 * 10**9)

    @field_validator("url")
    @classmethod
    def _known_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not _URL.fullmatch(url.get_secret_value()):
            raise ValueError(
                "expected a postgresql://user:password@host/database URL, with any other @ as %40, or a sqlite:/// one"
            )
        return url
