"""The receiver's parts, joined."""

from collections.abc import Container, Iterator
from importlib.metadata import version
from pathlib import Path

from outrider_core import catalogue
from outrider_core.catalogue import Labels, Metric, Reading
from outrider_core.settings import CoreSettings
from outrider_receiver.forward.forwarder import Forwarder
from outrider_receiver.intake import Intake
from outrider_receiver.journal import Journal
from outrider_receiver.metrics.counters import Counters
from outrider_receiver.metrics.exposition import Exposition
from outrider_receiver.metrics.health import Health
from outrider_receiver.otlp.refusals import Refusal
from outrider_receiver.pipeline import Pipeline
from outrider_receiver.records import Signal
from outrider_receiver.sampling.sampler import Sampler
from outrider_receiver.settings import ReceiverSettings
from outrider_store.store import Store


class Receiver:
    def __init__(
        self,
        settings: ReceiverSettings,
        core: CoreSettings,
        store: Store,
        data_dir: Path,
        vouched: Container[bytes] = (),
    ) -> None:
        self.health = Health()
        self.counters = Counters(self.health)
        self.exposition = Exposition(self.counters, self.health)
        self.journal = Journal(data_dir / "journal", settings.journal.max_size)
        self.forwarder = Forwarder(self.journal, settings, data_dir, self.health)
        sends_summaries = self.forwarder.delivers(Signal.TRACES)
        self.pipeline = Pipeline(self.journal, store, core, self.counters, self.health, sends_summaries, vouched)
        samples = settings.sampling.enabled and sends_summaries and not settings.forward.only_own
        self._sampler = None
        if samples or (data_dir / "spool").exists():
            self._sampler = Sampler(
                settings.sampling,
                data_dir / "spool",
                self.journal,
                store.database,
                self.pipeline.reader,
                self.counters,
                self.health,
                self.pipeline.position,
            )
            self.pipeline.sampler = self._sampler.enable() if samples else None
        self.intake = Intake(self.journal, self.forwarder, self.pipeline, settings, self.health)
        self._version = version("outrider")
        self.health.gauges.append(self._readings)
        self._start_at_zero()

    async def sample(self) -> None:
        """With sampling off, forwards what an earlier run left waiting."""
        if sampler := self._sampler:
            self._sampler = None
            await (sampler.sorter.run() if self.pipeline.sampler else sampler.drain())

    async def finish_sampling(self) -> None:
        """After the pipeline's last save, while `sample` still runs."""
        if self.pipeline.sampler:
            await self.pipeline.sampler.leave()

    def count(self, metric: Metric, labels: Labels, amount: float) -> None:
        """For other packages. An `agent_` counter shows it with the next save."""
        if metric.name.startswith("agent_"):
            self.pipeline.counts.append((metric, labels, amount))
        else:
            self.health.add(metric, amount, *labels)

    def _start_at_zero(self) -> None:
        """So that the first failure shows as an increase."""
        add = self.health.add
        for signal in Signal:
            for transport in ("grpc", "http"):
                add(catalogue.RECEIVED, 0, signal, transport)
            for reason in ("invalid", "no_destination"):
                add(catalogue.REJECTED, 0, signal, reason)
            if self.forwarder.delivers(signal):
                for metric in (catalogue.FORWARDED, catalogue.FORWARD_FAILURES, catalogue.FORWARD_REFUSED):
                    add(metric, 0, signal)
                add(catalogue.FORWARD_DROPPED, 0, signal)
        for reason in ("denied", *(refusal.reason for refusal in Refusal.__subclasses__())):
            add(catalogue.REFUSED, 0, reason)
        for result in ("stopped", "repeated", "resolved", "unmatched", "ignored"):
            add(catalogue.ALERTS_RECEIVED, 0, result)
        for metric in (catalogue.FAULTS, catalogue.STORE_FAILURES, catalogue.FOLDED, catalogue.MISSED_VERDICTS):
            add(metric, 0)
        add(catalogue.SPOOL_LOST, 0)

    def _readings(self) -> Iterator[Reading]:
        yield catalogue.BUILD, (self._version,), 1
        yield catalogue.JOURNAL_BYTES, (), self.journal.size
        yield catalogue.JOURNAL_LIMIT, (), self.journal.limit
        yield catalogue.JOURNAL_DAMAGED, (), self.journal.files.damaged_bytes
