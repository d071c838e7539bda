"""A regular expression that takes linear time, whatever a user gets an agent to say."""

import hyperscan


class Pattern:
    def __init__(self, expression: str, for_text: bool = False) -> None:
        """Raises ValueError. One `for_text` matches characters, and must only be given UTF-8."""
        self._database = hyperscan.Database()
        flags = hyperscan.HS_FLAG_SINGLEMATCH | (hyperscan.HS_FLAG_UTF8 if for_text else 0)
        try:
            self._database.compile([expression.encode()], flags=flags)
        except hyperscan.error as error:
            raise ValueError(f"not a usable regular expression: {error}") from None

    def is_in(self, data: bytes) -> bool:
        hits: list[object] = []
        self._database.scan(data, lambda *hit: hits.append(hit))
        return bool(hits)
