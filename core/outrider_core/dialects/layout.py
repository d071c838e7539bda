"""Where each fact sits among a span's attributes. A producer writes the same keys in the same order again and
again, so this is worked out once for each order."""

import re
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import msgspec

from outrider_core.dialects import keys
from outrider_core.dialects.usage import COUNT_FACTS
from outrider_core.dialects.values import Memo, Raw, as_bytes, decode, encode

# The facts with few distinct values, which together decide a span's kind, names and rates.
SHAPE_FACTS = (
    *keys.MARKERS,
    "agent",
    "agent_node",
    "agent_version",
    "entity",
    "error_type",
    "grade_bands",
    "graph_node",
    "handoff_from",
    "log_level",
    "owner",
    "provider",
    "request_model",
    "response_model",
    "service_tier",
    "stopped",
    "tool",
    "tool_status",
    "workflow",
)
# Every list of values ends with an empty one, so that an absent fact needs no branch.
ABSENT = -1
_ENCODED = Memo(encode, 4_000)
_PROVIDER_KEY = re.compile(r"llm\.\w+\.(\w+)")


def any_provider(key: str) -> str:
    match = _PROVIDER_KEY.fullmatch(key)
    return f"llm.*.{match[1]}" if match else key


class Vocabulary:
    """The keys that are worth looking for, and their rank within each fact."""

    def __init__(self, keys_by_fact: Mapping[str, tuple[str, ...]]) -> None:
        self.facts_by_key: dict[str, list[tuple[str, int]]] = {}
        for fact, names in {**keys_by_fact, **{marker: (marker,) for marker in keys.MARKERS}}.items():
            for rank, name in enumerate(names):
                self.facts_by_key.setdefault(name, []).append((fact, rank))
        self.content_keys = tuple(key for fact in keys.CONTENT_FACTS for key in keys_by_fact[fact])
        self.metadata_keys = [key for key in self.facts_by_key if key.startswith("metadata.")]
        fields = {f"field{at}": key.removeprefix("metadata.") for at, key in enumerate(self.metadata_keys)}
        self._metadata = msgspec.defstruct("Metadata", [(field, Any, None) for field in fields], rename=fields)
        self._decode_metadata = msgspec.json.Decoder(self._metadata).decode

    def unpack_metadata(self, raw: Raw) -> list[Raw]:
        """The values of `metadata_keys` inside a JSON attribute."""
        try:
            text = as_bytes(raw)
            found = self._decode_metadata(text) if text else msgspec.convert(decode(raw), self._metadata)
        except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
            found = self._metadata()
        return [b"" if value is None else _ENCODED[str(value)] for value in msgspec.structs.astuple(found)]


class Layout:
    def __init__(self, span_keys: list[bytes], vocabulary: Vocabulary) -> None:
        names = [key.decode(errors="replace") for key in span_keys]
        self.metadata = names.index("metadata") if "metadata" in names else None
        own = len(names)
        self.width = own + 1
        self.has_content = any(any_provider(name).startswith(vocabulary.content_keys) for name in names)
        if self.metadata is not None:
            names += vocabulary.metadata_keys
        ranked: dict[str, list[tuple[int, int]]] = {}
        known = vocabulary.facts_by_key
        for index, name in enumerate(names):
            for fact, rank in known.get(name) or known.get(any_provider(name)) or ():
                ranked.setdefault(fact, []).append((rank, index))
        places = {fact: tuple(index for _, index in sorted(found)) for fact, found in ranked.items()}

        def first(fact: str) -> int:
            return places.get(fact, (ABSENT,))[0]

        # Plain HTTP spans have a server too, and far more different ones.
        shape_facts = (*SHAPE_FACTS, "server") if "request_model" in places else SHAPE_FACTS
        self.shape_places = [(fact, index) for fact in shape_facts for index in places.get(fact, ())]
        self.pick_shape = itemgetter(ABSENT, *(index for _, index in self.shape_places))
        self.shapes: dict[Any, Any] = {}
        self.counts = [(position, first(fact)) for position, fact in enumerate(COUNT_FACTS) if fact in places]
        # Every span with a `metadata` attribute has a place for one in there, and it is mostly empty.
        in_own_attribute = [place for place in places.get("usage_object", ()) if place < own]
        self.usage_object = in_own_attribute[0] if in_own_attribute else first("usage_object")
        self.has_usage = bool(in_own_attribute) or any(
            0 <= first(fact) < own for fact in ("input_tokens", "output_tokens")
        )
        self.session = places.get("session_id", ())
        self.user = places.get("user_id", ())
        self.response_id = first("response_id")
        self.tool_call_id = first("tool_call_id")
        self.tool_arguments = first("tool_arguments")
        self.tool_result = first("tool_result")
        self.streamed = "first_chunk" in places
