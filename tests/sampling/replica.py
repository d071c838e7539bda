"""The real journal, pipeline, sampler and store in this process, turned by hand on a clock that the test moves."""

import asyncio
from contextlib import contextmanager
from unittest import mock

from outrider_core.sampling.settings import SamplingSettings
from outrider_core.settings import CoreSettings
from outrider_receiver import pipeline
from outrider_receiver.forward.splitting import count_items
from outrider_receiver.journal import Journal
from outrider_receiver.metrics.counters import Counters
from outrider_receiver.metrics.exposition import Snapshot
from outrider_receiver.metrics.health import Health
from outrider_receiver.records import SIGNAL_OF, Kind, Record
from outrider_receiver.sampling.sampler import Sampler
from outrider_store.settings import StoreSettings
from outrider_store.store import Store
from tests.support.rig import START
from tests.support.samples import Samples
from tests.support.spans import attributes_of, spans_in

# With these, only what is anomalous is kept.
KEEP_NOTHING = {"new_agent_days": 0, "new_version_hours": 0, "costliest_percent": 0, "rest_percent": 0}


class Calendar:
    def __init__(self):
        self.now = START

    def time(self):
        return self.now

    monotonic = time


@contextmanager
def moved_clock():
    with mock.patch.object(pipeline, "time", Calendar()) as calendar:
        yield calendar


class Replica:
    def __init__(self, directory, calendar, url=None, enabled=True, **sampling):
        self.directory, self.calendar, self.url = directory, calendar, url
        self.settings = SamplingSettings(enabled=enabled, **sampling)
        # Tenants and requests. What has reached the journal for forwarding counts as forwarded.
        self.forwarded = []
        self._start()

    def _start(self):
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.store = Store(StoreSettings(url=self.url), self.directory)
        self.health = Health()
        self.counters = Counters(self.health)
        self.journal = journal = Journal(self.directory / "journal", 2**30)
        journal.followers.append(self._forward)
        self.pipeline = pipeline.Pipeline(journal, self.store, CoreSettings(), self.counters, self.health, True)
        self._writing = self._runner.get_loop().create_task(journal.run())
        self.sampler, spool = None, self.directory / "spool"
        if self.settings.enabled or spool.exists():
            parts = (self.store.database, self.pipeline.reader, self.counters, self.health, self.pipeline.position)
            self.sampler = Sampler(self.settings, spool, journal, *parts)
            if self.settings.enabled:
                self.pipeline.sampler = self.sampler.enable()
            else:
                self.run(self.sampler.drain())
                self.sampler = None
        self.run(self.pipeline._take_up_open_trajectories())

    def close(self):
        """Without a last save."""
        self.run(self.let_the_journal_rest())
        self._runner.close()
        self.journal.files.close()
        self.store.database.close()
        if self.sampler:
            self.sampler.sorter.spool.close()

    async def let_the_journal_rest(self):
        """Nothing else waits for the thread that deletes old files. It would even meet the next start."""
        while self.journal._work.is_set() or not self.journal._work._waiters:
            await asyncio.sleep(0.001)

    def restart(self, meanwhile=lambda: None, **changed):
        self.close()
        meanwhile()
        self.settings = self.settings.model_copy(update=changed)
        self._start()
        return self

    def _forward(self, entries):
        entries = [entry for entry in entries if entry.kind in SIGNAL_OF]
        self.forwarded += zip([entry.tenant for entry in entries], self.journal.files.read(entries), strict=True)

    def accept(self, *requests, tenant="", live=False):
        kind = Kind.LIVE if live else Kind.SAMPLED if self.sampler else Kind.TRACES

        async def append():
            records = (Record(kind, tenant, one, count_items(one), self.calendar.now) for one in requests)
            await asyncio.gather(*map(self.journal.append, records))

        self.run(append())
        return self

    def sort(self):
        """All that goes on while the store is away."""
        while self.sampler:
            self.run(self.sampler.sorter.step())
            self.run(self.sampler.sorter.flush())
            if self.sampler.sorter.position == self.journal.end:
                break
        return self

    def save(self):
        self.sort()
        while self.pipeline.position < self.journal.end:
            self.run(self.pipeline._assemble())
        self.run(self.pipeline._save())
        return self.sort()

    def send(self, *requests, **how):
        return self.accept(*requests, **how).save()

    def wait(self, seconds=10):
        self.calendar.now += seconds
        self.pipeline._clock.now += seconds  # by itself it would take a jump for downtime
        if self.store.is_shared:
            self.save()  # there a save counts only a few seconds past the one before
        return self.save()

    def spans(self, tenant=None):
        return [span for its, request in self.forwarded if tenant in (None, its) for span in spans_in(request)]

    def has(self, *spans):
        """Whether all of them have been forwarded, or else none."""
        found = {span.span_id for span in self.spans()}
        [answer] = {span.span_id in found for span in spans}
        return answer

    def summaries(self, root):
        own = (span for span in self.spans() if span.trace_id == root.trace_id)
        return [attributes_of(span) for span in own if span.name == "outrider.summary"]

    def fate(self, root):
        """As the API gives it: why the trace was kept, or else `waiting` or `dropped`."""
        [described] = self.store.sampling.describe([root.trace_id])
        return described["sampling_reason"] or described["sampling"]

    def counted(self, metric):
        return {labels: value for (one, labels), value in self.health.counters.items() if one is metric and value}

    @property
    def metrics(self):
        return Samples(Snapshot(self.counters.published, self.counters.publication).collect())
