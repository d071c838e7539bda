"""Sorts the journal into lanes, and remembers how far each has come."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.catalogue import Reading
from outrider_receiver.forward import transports
from outrider_receiver.forward.courier import Courier
from outrider_receiver.forward.lane import Lane
from outrider_receiver.journal import Journal
from outrider_receiver.metrics.health import Health
from outrider_receiver.records import SIGNAL_OF, Entry, Kind, Record, Signal
from outrider_receiver.segments import write_atomically
from outrider_receiver.settings import Destination, ReceiverSettings
from outrider_receiver.threads import in_thread

log = logging.getLogger(__name__)

_CURSOR = "forward"
# The part of the journal that one failing lane may hold while others deliver.
_SHARE = 0.4
_DROP_ABOVE = 0.8
_DELIVERING_SECONDS = 300


class _Progress(msgspec.Struct):
    journal: str
    sorted_to: int
    lanes: list[tuple[Signal, str, int]] = []  # those with a backlog, and where it begins


class Forwarder:
    def __init__(self, journal: Journal, settings: ReceiverSettings, data_dir: Path, health: Health) -> None:
        self._journal = journal
        self._drops = settings.journal.when_full == "drop"
        self._health = health
        self._path = journal.files.directory / "forward.json"
        forward = settings.forward
        destinations: dict[Signal, Destination] = dict(
            zip(Signal, (forward, forward.logs, forward.metrics), strict=True)
        )
        self._couriers = {
            signal: Courier(signal, transports.connect(to, signal), to.max_request_size, data_dir / "refused", health)
            for signal, to in destinations.items()
            if to.endpoint
        }
        self.lanes: dict[tuple[Signal, str], Lane] = {}
        self._delivered_at = -float("inf")
        self._saved = self._load()
        self._cannot_save = False
        # What waits for a destination that is no longer set stays, in case it was left out by mistake.
        self._stranded: dict[tuple[Signal, str], int] = {}
        self._resume()
        journal.followers.append(self._sort)
        health.gauges.append(self._readings)

    def delivers(self, signal: Signal) -> bool:
        return signal in self._couriers

    async def problem(self) -> str:
        """What is wrong with forwarding spans, if anything. With nothing waiting, an empty request finds out."""
        if problems := [lane.problem for lane in self.lanes.values() if lane.problem]:
            return problems[0]
        try:
            async with asyncio.timeout(5):
                await self._couriers[Signal.TRACES].transport.send(b"", "")
        except (transports.Failure, TimeoutError) as failure:
            return str(failure) or "no answer in 5 s"
        return ""

    def has_had_its_share(self, record: Record) -> bool:
        signal = Signal.TRACES if record.kind is Kind.SAMPLED else SIGNAL_OF.get(record.kind)
        lane = self.lanes.get((signal, record.tenant)) if signal else None
        if lane is None or self._drops or not lane.problem or lane.backlog_bytes < _SHARE * self._journal.limit:
            return False
        return max(self._delivered_at - lane.delivered_at, 0) > 1 and self._others_deliver()

    def _others_deliver(self) -> bool:
        return time.monotonic() - self._delivered_at < _DELIVERING_SECONDS

    def _load(self) -> _Progress:
        start = _Progress(self._journal.files.name, self._journal.start)
        try:
            saved = msgspec.json.decode(self._path.read_bytes(), type=_Progress)
        except FileNotFoundError, msgspec.DecodeError:
            return start
        return saved if saved.journal == start.journal else start

    def _resume(self) -> None:
        saved, journal = self._saved, self._journal
        behind = {(signal, tenant): position for signal, tenant, position in saved.lanes}
        first = _first_needed(saved)
        journal.resume(_CURSOR, saved.sorted_to)
        journal.cursors[_CURSOR] = first
        self._sort(
            entry
            for entry in journal.files.scan(first, journal.end)
            if entry.kind in SIGNAL_OF
            and entry.position >= behind.get((SIGNAL_OF[entry.kind], entry.tenant), saved.sorted_to)
        )
        for signal in {signal for signal, _ in self._stranded}:
            log.warning("the journal holds %s that were never forwarded, and keeps them until it is half full", signal)

    def _sort(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if (signal := SIGNAL_OF.get(entry.kind)) is None:
                continue
            key = (signal, entry.tenant)
            if signal not in self._couriers:
                self._stranded.setdefault(key, entry.position)
                continue
            if key not in self.lanes:
                self.lanes[key] = Lane(self._couriers[signal], entry.tenant, self._journal, self._health)
            self.lanes[key].add(entry)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            try:
                await self._make_room()
            except OSError as error:
                log.warning("cannot move what is stuck in the journal: %s", error)
            await self._save()

    async def _make_room(self) -> None:
        """A stuck lane must not keep the journal's old end, and with it everyone's delivered data, from going."""
        journal, starts = self._journal, self._journal.files.starts
        if journal.size < journal.limit / 2 or len(starts) < 2:
            return
        self._stranded.clear()
        backlog = sum(lane.backlog_bytes for lane in self.lanes.values())
        old_end = starts[max(len(starts) // 4, 1)]
        for lane in list(self.lanes.values()):
            if self._drops and journal.size > _DROP_ABOVE * journal.limit:
                while dropped := await lane.take_before(old_end):
                    self._health.add(catalogue.FORWARD_DROPPED, sum(one.size for one in dropped), lane.courier.signal)
                    lane.release(dropped)
            elif lane.problem and backlog < 0.9 * journal.size and journal.passed_by_others(_CURSOR) >= old_end:
                while stuck := await lane.take_before(old_end):
                    await self._move_up(lane, stuck)

    async def _move_up(self, lane: Lane, entries: list[Entry]) -> None:
        try:
            while entries:
                some = list(_first_megabytes(entries))
                payloads = await self._journal.payloads(some)
                await lane.queue_anew((payload, e.items, e.time) for e, payload in zip(some, payloads, strict=True))
                lane.release(some)
                del entries[: len(some)]
        finally:
            lane.put_back(entries)

    def _progress(self) -> _Progress:
        behind = [(*key, position) for key, position in self._stranded.items()]
        for key, lane in list(self.lanes.items()):
            self._delivered_at = max(self._delivered_at, lane.delivered_at)
            if oldest := lane.oldest():
                behind.append((*key, oldest.position))
            elif not lane.senders:
                del self.lanes[key]
        return _Progress(self._journal.files.name, self._journal.end, behind)

    async def _save(self) -> None:
        progress = self._progress()
        if progress != self._saved:
            try:
                await in_thread(write_atomically, self._path, msgspec.json.encode(progress))
                self._saved, self._cannot_save = progress, False
            except OSError as error:
                # A full disk must still be able to drain. After a crash, what is left is sent again.
                if not self._cannot_save:
                    log.warning("cannot save the forwarding position: %s", error)
                self._cannot_save = True
        self._journal.move_cursor(_CURSOR, _first_needed(progress))

    async def close(self, patience: float) -> None:
        """Sends what can be sent in the time. The rest stays in the journal."""
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline and any(
            lane.backlog_bytes and not lane.problem for lane in self.lanes.values()
        ):
            await asyncio.sleep(0.02)
        for lane in self.lanes.values():
            for sender in lane.senders:
                sender.cancel()
        await self._save()
        for courier in self._couriers.values():
            await courier.transport.close()

    def _readings(self) -> Iterator[Reading]:
        for signal in self._couriers:
            lanes = [lane for (its_signal, _), lane in self.lanes.items() if its_signal is signal]
            waiting_since = [oldest.time for lane in lanes if (oldest := lane.oldest())]
            yield catalogue.FORWARD_BACKLOG, (signal,), sum(lane.backlog_bytes for lane in lanes)
            yield catalogue.FORWARD_LAG, (signal,), max(time.time() - min(waiting_since), 0) if waiting_since else 0


def _first_needed(progress: _Progress) -> int:
    return min((progress.sorted_to, *(position for _, _, position in progress.lanes)))


def _first_megabytes(entries: list[Entry]) -> Iterator[Entry]:
    size = 0
    for entry in entries:
        yield entry
        size += entry.size
        if size > 4 * 2**20:
            return
