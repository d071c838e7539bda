"""Tables and trajectories for a terminal. Whatever came from a span is shown as plain text."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

Json = dict[str, Any]
_DEEPEST_INDENT = 40


def safe(value: object) -> str:
    text = "-" if value is None or value == "" else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def dollars(cost: float | None) -> str:
    """In full: most calls cost less than a cent."""
    if cost is None:
        return "unpriced"
    whole, _, fraction = f"{cost:,.10f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "running"
    if seconds < 60:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02d}m"


def to_the_second(timestamp: str) -> str:
    return timestamp[:19] + "Z"


def print_json(answer: object) -> None:
    print(json.dumps(answer, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str = "") -> None:
    """Never cuts or wraps a cell, so that ids can be copied and lines piped."""
    if not rows:
        print(if_empty, file=sys.stderr)
        return
    cells = [list(header), *([safe(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def _total_cost(trajectory: Json) -> str:
    unpriced = trajectory["unpriced_calls"] if trajectory["cost_usd"] is not None else 0
    return dollars(trajectory["cost_usd"]) + (f" + {unpriced} unpriced" if unpriced else "")


def print_list(trajectories: list[Json]) -> None:
    rows = [
        (
            *(one[field] for field in ("id", "name", "status", "grade", "llm_calls")),
            f"{one['input_tokens'] + one['output_tokens']:,}",
            _total_cost(one),
            duration(one["duration_seconds"]),
            to_the_second(one["started_at"]),
            one["user_id"],
        )
        for one in trajectories
    ]
    print_table(
        ("ID", "NAME", "STATUS", "GRADE", "CALLS", "TOKENS", "COST", "TIME", "STARTED", "USER"),
        rows,
        "No trajectories.",
    )


def print_tree(trajectory: Json) -> None:
    print(f"{safe(trajectory['name'])}  {trajectory['status']}  {trajectory['grade']}  {trajectory['id']}")
    calls = trajectory["llm_calls"]
    print(
        f"{calls} model call{'s' * (calls != 1)}, {_tokens(trajectory)}, {_total_cost(trajectory)}, "
        f"{duration(trajectory['duration_seconds'])}"
    )
    print(f"user {safe(trajectory['user_id'])}, session {safe(trajectory['session_id'])}")
    if trajectory["anomalies"]:
        print("anomalies:", ", ".join(trajectory["anomalies"]))
    if stop := trajectory["stop"]:
        ordered, acknowledged, ended = (
            stop[f"{moment}_at"] or "not yet" for moment in ("ordered", "acknowledged", "ended")
        )
        print(safe(f"stop by {stop['by']}: {stop['result']}, because: {stop['reason']}"))
        print(f"  ordered {ordered}, acknowledged {acknowledged}, ended {ended}; {stop['steps_after']} steps after it")
    print()
    rows = [
        (
            f"{indent}{item['kind']} {item.get('model') or item['name']}",
            duration(item["duration_seconds"]) if item["kind"] != "missing" else None,
            _tokens(item) if item["kind"] == "model" or item.get("llm_calls") else " ",
            dollars(item["cost_usd"]) if item["kind"] == "model" or item.get("llm_calls") else " ",
            ": ".join(filter(None, (item.get("outcome") or item["status"], item["error"])))
            + " AFTER THE STOP" * item.get("after_stop", False),
        )
        for indent, item in _walk(trajectory["transactions"])
    ]
    print_table(("STEP", "TIME", "TOKENS", "COST", "STATUS"), rows)


def _tokens(item: Json) -> str:
    counts = ("?" if item[side] is None else f"{item[side]:,}" for side in ("input_tokens", "output_tokens"))
    return "{} in / {} out".format(*counts)


def _walk(transactions: list[Json]) -> Iterator[tuple[str, Json]]:
    items = {item["id"]: item for card in transactions for item in (card, *card["steps"])}
    children: dict[str | None, list[Json]] = {}
    for item in sorted(items.values(), key=lambda item: item["started_at"]):
        parent = item.get("parent_step_id") or item["parent_id"]
        children.setdefault(parent if parent in items else None, []).append(item)
    # Tops first. What is left over after them lies on a cycle of parents.
    for top in [*children.get(None, ()), *items.values()]:
        stack = [("", "", top)]
        while stack:
            lead, branch, item = stack.pop()
            if items.pop(item["id"], None) is None:
                continue
            yield (lead + branch)[-3 * _DEEPEST_INDENT :], item
            lead = (lead + {"": "", "├─ ": "│  ", "└─ ": "   "}[branch])[-3 * _DEEPEST_INDENT :]
            below = children.get(item["id"], [])
            stack += [(lead, "└─ " if child is below[-1] else "├─ ", child) for child in reversed(below)]
