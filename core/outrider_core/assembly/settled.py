"""Work whose owner is final. Each piece is handed out once in its life, for the counters and the ledger.

It is held by series in arrays, since objects by the hundred thousand would cost more than the sums made of them.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple

import msgspec
import zstandard

from outrider_core.step import State, Step, Usage
from outrider_core.words import Outcome

NO_MODEL = "unknown"
# Stand in a column for a count that was not reported, and for the two reasons that a call has no cost.
ABSENT = UNKNOWN_MODEL = -1
NO_USAGE = -2
_WORTH_PACKING = 500
_NOTHING_REPORTED = Usage(None, None, incomplete=True)

# Environment, tenant, agent, and then the model or the tool.
Owner = tuple[str, str, str, str]


class Call(msgspec.Struct, gc=False):
    owner: Owner
    state: State
    usage: Usage | None
    cost: float | None
    cache_savings: float
    end: int

    @classmethod
    def of(cls, step: Step, agent: str) -> Call:
        owner = (step.origin.environment, step.origin.tenant, agent, step.model or NO_MODEL)
        return cls(owner, step.state, step.usage, step.cost, step.cache_savings, step.end)


class Move(NamedTuple):
    """A call that was handed out under a guessed agent, and has turned out to be another's."""

    booked: Call
    booked_user: str
    right: Call
    right_user: str


class Calls(NamedTuple):
    """One owner's calls, by column."""

    tickets: Sequence[float]
    states: Sequence[float]
    inputs: Sequence[float]
    outputs: Sequence[float]
    cache_reads: Sequence[float]
    cache_writes: Sequence[float]
    costs: Sequence[float]
    cache_savings: Sequence[float]
    ends: Sequence[float]


class Settled:
    def __init__(self) -> None:
        # By ticket: each settling of a trajectory takes one.
        self.trace_ids: list[bytes] = []
        self.users: list[str] = []
        self.moved: list[Move] = []
        self.void: set[int] = set()
        new_array: Any = partial(array, "d")
        self._calls: dict[Owner, array[float]] = defaultdict(new_array)
        self._packed_calls: dict[Owner, bytes] = {}
        self._tools: dict[tuple[str, str, str, str, bool], array[float]] = defaultdict(new_array)
        self._invocations: dict[tuple[Owner, Outcome, str], array[float]] = defaultdict(new_array)

    def take_ticket(self, trace_id: bytes, user: str) -> int:
        self.trace_ids.append(trace_id)
        self.users.append(user)
        return len(self.users) - 1

    def add_call(self, ticket: int, owner: Owner, call: Step | Call) -> None:
        usage, cost = call.usage or _NOTHING_REPORTED, call.cost
        self._calls[owner].fromlist(
            [
                ticket,
                call.state,
                ABSENT if usage.input is None else usage.input,
                ABSENT if usage.output is None else usage.output,
                usage.cache_read,
                usage.cache_write,
                cost if cost is not None else NO_USAGE if usage.incomplete else UNKNOWN_MODEL,
                call.cache_savings,
                call.end,
            ]
        )

    def add_tool(self, ticket: int, owner_and_failure: tuple[str, str, str, str, bool]) -> None:
        self._tools[owner_and_failure].append(ticket)

    def add_invocation(self, ticket: int, owner: Owner, outcome: Outcome, version: str, seconds: float) -> None:
        """The owner's model is that of the invocation's last call."""
        self._invocations[owner, outcome, version].fromlist([ticket, seconds])

    def pack(self) -> None:
        """For one that takes no more, and has seconds to wait."""
        for owner in [owner for owner, rows in self._calls.items() if len(rows) > _WORTH_PACKING]:
            self._packed_calls[owner] = compressed(self._calls.pop(owner).tobytes())

    def calls(self) -> Iterator[tuple[Owner, Calls]]:
        unpacked = ((owner, array("d", zstandard.decompress(rows))) for owner, rows in self._packed_calls.items())
        columns = self._columns(chain(self._calls.items(), unpacked), len(Calls._fields))
        return ((owner, Calls(*its)) for owner, its in columns)

    def tools(self) -> Iterator[tuple[Owner, bool, int]]:
        """With whether they failed, and how many."""
        return ((key[:4], key[4], len(tickets)) for key, (tickets,) in self._columns(self._tools.items(), 1))

    def invocations(self) -> Iterator[tuple[Owner, Outcome, str, Sequence[float], Sequence[float]]]:
        """With their version, tickets and seconds."""
        for (owner, outcome, version), (tickets, seconds) in self._columns(self._invocations.items(), 2):
            yield owner, outcome, version, tickets, seconds

    def settled_traces(self) -> list[bytes]:
        return [trace_id for ticket, trace_id in enumerate(self.trace_ids) if ticket not in self.void]

    def _columns(
        self, rows_by_key: Iterable[tuple[Any, array[float]]], width: int
    ) -> Iterator[tuple[Any, list[Sequence[float]]]]:
        for key, rows in rows_by_key:
            columns: list[Sequence[float]] = [rows[field::width].tolist() for field in range(width)]
            if not self.void.isdisjoint(columns[0]):
                valid = [ticket not in self.void for ticket in columns[0]]
                columns = [list(compress(column, valid)) for column in columns]
            if columns[0]:
                yield key, columns


def compressed(data: bytes) -> bytes:
    """Copied, because the library's own result may keep the room of its input."""
    return bytes(memoryview(zstandard.compress(data, 1)))
