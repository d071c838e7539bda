"""Where trajectories are kept, and for how long."""

from pydantic import ByteSize, PositiveFloat, SecretStr, field_validator

from outrider_core.settings import Section


class StoreSettings(Section):
    url: SecretStr | None = None
    max_days: PositiveFloat = 14
    max_size: ByteSize = ByteSize(5 * 10**9)

    @field_validator("url")
    @classmethod
    def _known_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://", "sqlite:///")):
            raise ValueError("expected a postgresql:// or sqlite:/// URL")
        return url
