"""Where trajectories are kept, and for how long."""

import re

from pydantic import ByteSize, PositiveFloat, SecretStr, field_validator

from outrider_core.settings import Section

# Strict, since the driver would take part of a password for the host or the port, and print it.
_URL = re.compile(r"sqlite:///.*|postgres(ql)?://([^@:/]*(:[^@]*)?@)?(\[[^@/]+\]|[^@:/?]*)(:\d+)?([/?][^@]*)?")


class StoreSettings(Section):
    url: SecretStr | None = None
    """`postgresql://user:password@host/database`, or `sqlite:///FILE`. If unset, SQLite in the data directory."""
    max_days: PositiveFloat = 14
    """How long trajectories are kept."""
    max_size: ByteSize = ByteSize(5 * 10**9)
    """Past this size the oldest trajectories go. In SQLite all but the outcome log counts. The file never shrinks."""

    @field_validator("url")
    @classmethod
    def _known_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not _URL.fullmatch(url.get_secret_value()):
            raise ValueError(
                "expected a postgresql://user:password@host/database URL, with any other @ as %40, or a sqlite:/// one"
            )
        return url
