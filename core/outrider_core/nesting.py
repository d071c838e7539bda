"""How deep a JSON value may be. Whatever reads or writes one recurses, and protobuf gives up at 100 messages."""

from typing import Any

DEEPEST = 100


def is_too_deep(value: dict[str, Any] | list[Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(DEEPEST):
        inside = (one.values() if type(one) is dict else one for one in level)
        if not (level := [item for items in inside for item in items if type(item) in (dict, list)]):
            return False
    return True
