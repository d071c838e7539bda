"""What each agent has spent in the windows that budgets look at. It takes values and the time, and does no I/O."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from outrider_core.assembly.settled import NO_USAGE, Owner, Settled
from outrider_core.settings import AssumedPrice
from outrider_core.step import Step
from outrider_core.words import DAY, DAY_ZERO
from outrider_store.spend import SLOT_SECONDS, Amounts

WINDOWS = ("usd_per_hour", "usd_per_day", "usd_per_month")
_SLOTS_AN_HOUR = 3_600 // SLOT_SECONDS
_SLOTS_A_DAY = DAY // SLOT_SECONDS
_SLOT_NS = SLOT_SECONDS * 10**9
_CALLS_A_SLICE = 1_000
_ROUNDING_USD = 1e-10
_CLOCKS_DIFFER = 900

# Environment, tenant and agent.
Account = tuple[str, str, str]
# By owner, then by day and user: the amounts of a row of daily spend.
_Daily = dict[Owner, dict[tuple[int, str], list[Any]]]


class Charge(NamedTuple):
    """What one model call counts against budgets."""

    account: Account
    end: int
    usd: float
    tokens: int


@dataclass
class Booking:
    """One save's final charges. They are worked out in slices, and enter the ledger all at once."""

    daily: list[tuple[Any, ...]] = field(default_factory=list)  # rows to add to the store
    settled: dict[tuple[Account, int], float] = field(default_factory=lambda: defaultdict(float))
    released: dict[tuple[Account, int], float] = field(default_factory=lambda: defaultdict(float))

    def recent(self, now: float) -> list[tuple[Any, ...]]:
        first = first_slot_of_hour(now)
        return [(slot, *account, usd) for (account, slot), usd in self.settled.items() if slot >= first]


def first_slot_of_hour(now: float) -> int:
    return int(now // SLOT_SECONDS) - _SLOTS_AN_HOUR + 1


def days_of_month(now: float) -> tuple[int, int]:
    """Its first day and the first of the next, in UTC."""
    first = datetime.fromtimestamp(now, UTC).date().replace(day=1)
    following = first.replace(year=first.year + first.month // 12, month=first.month % 12 + 1)
    return (first - DAY_ZERO).days, (following - DAY_ZERO).days


def charge_of(call: Step, assumed: AssumedPrice) -> float:
    """A call without a price is charged an assumed one, so that it cannot slip past a budget."""
    if call.cost is not None:
        return call.cost
    if call.usage is None or call.usage.incomplete:
        return assumed.call
    return _assumed_usd(call.usage.input or 0, call.usage.output or 0, assumed)


def _assumed_usd(tokens_in: int, tokens_out: int, assumed: AssumedPrice) -> float:
    return (tokens_in * assumed.input + tokens_out * assumed.output) / 1e6


class Ledger:
    def __init__(self, assumed: AssumedPrice) -> None:
        self.assumed = assumed
        self._by_slot: dict[Account, dict[int, float]] = {}
        self._by_day: dict[Account, dict[int, float]] = {}
        self._provisional: dict[bytes, dict[bytes, tuple[Account, int, float]]] = {}
        self._pending: dict[tuple[Account, int], float] = {}  # the same, added up
        self.pending_has_changed = True

    def restore(self, recent: Iterable[Any], daily: Iterable[dict[str, Any]]) -> None:
        for slot, environment, tenant, agent, usd in recent:
            self._by_slot.setdefault((environment, tenant, agent), {})[slot] = usd
        for row in daily:
            account = row["environment"], row["tenant"], row["agent_id"]
            self._by_day.setdefault(account, {})[row["day"]] = row["cost_usd"] + row["assumed_usd"]

    @property
    def accounts(self) -> list[Account]:
        return list(self._by_day.keys() | self._by_slot.keys())

    @property
    def has_provisional(self) -> bool:
        return bool(self._provisional)

    def charge_provisionally(
        self, trace_id: bytes, calls: Mapping[bytes, Charge | None], now: float
    ) -> dict[Account, float]:
        """Replaces those calls' charges ahead of settling. Returns the new charges, by account."""
        charged, latest, accounts = (
            self._provisional.pop(trace_id, {}),
            int(now // SLOT_SECONDS),
            defaultdict[Account, float](float),
        )
        for span_id, charge in calls.items():
            if before := charged.pop(span_id, None):
                self._add_pending(before[0], before[1], -before[2])
            if charge:
                after = charged[span_id] = charge.account, min(charge.end // _SLOT_NS, latest), charge.usd
                self._add_pending(*after)
                if after != before:
                    accounts[charge.account] += charge.usd
        if charged:
            self._provisional[trace_id] = charged
        return accounts

    def release(self, trace_id: bytes, unsettled: Container[bytes], booking: Booking | None = None) -> None:
        """Takes back the trace's provisional charges but for the unsettled calls: at once, or with that booking."""
        if charged := self._provisional.get(trace_id):
            for span_id in [one for one in charged if one not in unsettled]:
                account, slot, usd = charged.pop(span_id)
                if booking:
                    booking.released[account, slot] += usd
                else:
                    self._add_pending(account, slot, -usd)
            if not charged:
                del self._provisional[trace_id]

    def pending(self, but_for: Iterable[bytes]) -> Amounts:
        """The provisional charges, but for those of some traces."""
        pending = dict(self._pending)
        for trace_id in but_for:
            for account, slot, usd in self._provisional.get(trace_id, {}).values():
                pending[account, slot] = pending.get((account, slot), 0.0) - usd
        return [(*key, usd) for key, usd in pending.items()]

    def prepare(self, batch: Iterable[Settled], now: float, booking: Booking) -> Iterator[None]:
        daily: _Daily = {}
        for settled in batch:
            yield from self._book(settled, 1, now, daily, booking)
            wrong, right = Settled(), Settled()
            for move in settled.moved:
                wrong.add_call(wrong.take_ticket(b"", move.booked_user), move.booked.owner, move.booked)
                right.add_call(right.take_ticket(b"", move.right_user), move.right.owner, move.right)
            yield from self._book(wrong, -1, now, daily, booking)
            yield from self._book(right, 1, now, daily, booking)
        for owner, its in daily.items():
            booking.daily += [(day, *owner, user, *amounts) for (day, user), amounts in its.items()]
            yield

    def enter(self, booking: Booking) -> None:
        for (account, slot), usd in booking.settled.items():
            self._add(account, slot, usd)
        for (account, slot), usd in booking.released.items():
            self._add_pending(account, slot, -usd)

    def add_from_elsewhere(self, amounts: Amounts, sign: int = 1) -> None:
        for account, slot, usd in amounts:
            self._add(account, slot, sign * usd)

    def _book(self, settled: Settled, sign: int, now: float, daily: _Daily, booking: Booking) -> Iterator[None]:
        users, assumed = settled.users, self.assumed
        for owner, calls in settled.calls():
            days, slots = daily.setdefault(owner, {}), defaultdict[int, float](float)
            rows = zip(calls.tickets, calls.inputs, calls.outputs, calls.costs, calls.ends, strict=True)
            for _ in range(0, len(calls.tickets), _CALLS_A_SLICE):
                for ticket, tokens_in, tokens_out, usd, end in islice(rows, _CALLS_A_SLICE):
                    # A window goes by the call's own end, unless its sender's clock is ahead.
                    slot = int(end / _SLOT_NS if end < now * 1e9 else now / SLOT_SECONDS)
                    if (row := days.get(key := (slot // _SLOTS_A_DAY, users[int(ticket)]))) is None:
                        row = days[key] = [0.0, 0.0, 0, 0, 0, 0]
                    tokens_in = int(tokens_in) if tokens_in > 0 else 0
                    tokens_out = int(tokens_out) if tokens_out > 0 else 0
                    if usd >= 0:
                        row[0] += sign * usd
                    else:
                        usd = assumed.call if usd == NO_USAGE else _assumed_usd(tokens_in, tokens_out, assumed)
                        row[1] += sign * usd
                        row[3] += sign
                    row[2] += sign
                    row[4] += sign * tokens_in
                    row[5] += sign * tokens_out
                    slots[slot] += usd
                yield
            for slot, usd in slots.items():
                booking.settled[owner[:3], slot] += sign * usd

    def _add_pending(self, account: Account, slot: int, usd: float) -> None:
        self._add(account, slot, usd)
        self.pending_has_changed = True
        if abs(left := self._pending.pop((account, slot), 0.0) + usd) > _ROUNDING_USD:
            self._pending[account, slot] = left

    def _add(self, account: Account, slot: int, usd: float) -> None:
        for table, key in ((self._by_slot, slot), (self._by_day, slot // _SLOTS_A_DAY)):
            amounts = table.setdefault(account, {})
            amounts[key] = amounts.get(key, 0.0) + usd

    def spent(self, account: Account, window: str, now: float) -> float:
        # What lies well ahead was booked by a wrong clock, and would hold the agent until that time came.
        last = (now + _CLOCKS_DIFFER) // (SLOT_SECONDS if window == "usd_per_hour" else DAY)
        if window == "usd_per_hour":
            amounts, first = self._by_slot.get(account, {}), first_slot_of_hour(now)
        else:
            amounts = self._by_day.get(account, {})
            first = int(now // DAY) if window == "usd_per_day" else days_of_month(now)[0]
        return round(sum(usd for key, usd in amounts.items() if first <= key <= last), 12) + 0.0

    def allows_again_at(self, account: Account, window: str, limit: float, now: float) -> float:
        """When the window falls below the limit, if nothing more is spent."""
        if window != "usd_per_hour":
            return DAY * (now // DAY + 1 if window == "usd_per_day" else days_of_month(now)[1])
        left, first = self.spent(account, window, now), first_slot_of_hour(now)
        for slot, usd in sorted(self._by_slot.get(account, {}).items()):
            left -= usd if slot >= first else 0
            if round(left, 12) < limit:
                return (slot + _SLOTS_AN_HOUR) * SLOT_SECONDS
        return now + 3_600

    def forget_the_past(self, now: float) -> None:
        if not self._provisional:
            self._pending.clear()  # of what rounding has left
        for table, first in ((self._by_slot, first_slot_of_hour(now)), (self._by_day, days_of_month(now)[0])):
            for account, amounts in list(table.items()):
                table[account] = {key: usd for key, usd in amounts.items() if key >= first}
                if not table[account]:
                    del table[account]
