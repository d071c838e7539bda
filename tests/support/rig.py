"""Assembly, the store and the counters as the pipeline joins them, but on a clock that the test moves."""

from collections import deque

from outrider_core.assembly.assembler import Assembler
from outrider_core.assembly.baselines import Baselines
from outrider_core.dialects.reader import Reader
from outrider_core.settings import CoreSettings
from outrider_core.view import View, describe_summary
from outrider_receiver import progress
from outrider_receiver.metrics.counters import Counters
from outrider_receiver.metrics.exposition import Snapshot
from outrider_receiver.metrics.health import Health
from outrider_receiver.metrics.tally import tally
from outrider_store.queries import Filter
from outrider_store.settings import StoreSettings
from outrider_store.store import Store
from outrider_store.writer import Writer
from tests.support.samples import Samples

START = 1_780_272_000


def finish(work):
    deque(work, maxlen=0)


class Rig:
    def __init__(self, directory, url=None, writer="one", **settings):
        self.settings = CoreSettings.model_validate(settings)
        self.store = Store(StoreSettings(url=url), directory)
        self.writer = Writer(self.store.database, writer)
        self.reader = Reader(self.settings)
        self.vouched = set()
        self.endings = []
        self.consumers = []
        self.restart()

    def restart(self):
        """Forgets all that was not saved."""
        saved = self.writer.checkpoints()
        state = progress.replay((state for _, state in saved), 0)
        self.checkpoints, self.now = progress.Checkpoints(saved, state), state.clock
        self.counters = Counters(Health())
        self.counters.restore(state.counters)
        self.assembler = Assembler(self.settings, Baselines(self.writer.samples(self.day)), self.vouched)
        for trace_id, stored in self.writer.load(key for key, marks in state.marks.items() if marks).items():
            self.assembler.restore(stored, state.marks[trace_id])

    @property
    def day(self):
        return int((START + self.now) // 86_400)

    def send(self, *requests, tenant="", live=False):
        for request in requests:
            traces = {}
            finish(self.reader.read(request, tenant, traces, live))
            finish(self.assembler.fold(self.writer.load(self.assembler.sort(traces)), self.now))
        return self

    def save(self):
        finish(self.assembler.settle(self.now))
        finish(self.assembler.conclude(self.writer.sessions(self.assembler.ended_sessions()), self.day))
        changes = self.assembler.take_changes()
        finish(tally(changes, self.counters, START + self.now))
        joined = [write for consumer in self.consumers if (write := consumer.consume(changes))]
        if changes.marks or joined or self.counters.has_unsaved:
            checkpoint = self.checkpoints.next(0, self.now, changes.marks, self.assembler, self.counters)
            self.writer.save(changes, checkpoint, START + self.now, joined)
            self.counters.publish()
            self.endings += changes.endings
        return self

    def wait(self, seconds=10):
        self.save()
        for step in [1] * min(seconds, 70) + [max(seconds - 70, 0)]:
            self.now += step
            self.save()
        return self

    @property
    def metrics(self):
        return Samples(Snapshot(self.counters.published, self.counters.publication).collect())

    def listed(self, **wanted):
        return [describe_summary(one) for one in self.store.queries.summaries(Filter(limit=10_000, **wanted))[0]]

    def only(self):
        [trajectory] = self.listed()
        return trajectory

    def show(self, trace_id):
        summary, segments = self.store.queries.trajectory(trace_id, spans=True)
        steps = [step for segment in segments for step in segment.steps]
        view = View(trace_id, steps, [one for segment in segments for one in segment.spans], self.settings)
        return describe_summary(summary) | {"transactions": view.transactions()}

    def steps(self, trace_id):
        return [step for card in self.show(trace_id)["transactions"] for step in card["steps"]]
