"""Text as the outcome log keeps it."""

from outrider_core import redact

MAX_CHARACTERS = 64_000
MAX_COMMENT = 8_000


def storable(text: str, most: int = MAX_CHARACTERS) -> str:
    """PostgreSQL refuses NUL, and both databases a lone surrogate."""
    text = text.strip()
    if len(text) > most:
        text = text[: most - 1] + "…"
    return (text if text.isascii() else text.encode(errors="replace").decode()).replace("\0", "\ufffd")


def redacted(text: str, most: int = MAX_CHARACTERS) -> str:
    """For what does not come out of a stored span, which has been cleaned already."""
    # Cut afterwards, or the half of a credential would pass.
    return storable(redact.clean_text(text[: 2 * most].encode(errors="replace")).decode(errors="replace"), most)
