"""How long an HTTP server asks to be left alone."""

from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """In seconds; 0 if it does not say. The standard allows a date, and OpenAI and Azure give milliseconds."""
    for name, per_second in (("retry-after-ms", 1_000), ("retry-after", 1)):
        with suppress(ValueError):
            return max(0, float(headers.get(name, "")) / per_second)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0, mktime_tz(date) - now)
    return 0
