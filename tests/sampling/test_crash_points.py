"""Starts again from the disk as it was after each single write, as `kill -9` would have left it."""

import shutil
import threading
from contextlib import ExitStack
from unittest import mock

import pytest

from outrider_receiver.journal import Journal
from outrider_receiver.sampling.spool import Spool
from outrider_receiver.segments import Segments
from outrider_store.sampling import Sampling
from outrider_store.writer import Writer
from tests.support.spans import agent, chat, request, run, span, tool

WRITES = [
    (Segments, "append"),
    (Journal, "_trim"),
    (Writer, "save"),
    (Sampling, "overrule"),
    *((Spool, name) for name in ("hold", "hold_endings", "apply", "delete", "note_reported")),
]


class Images:
    """Copies of the data directory, each with what had been forwarded and how many steps had been acknowledged."""

    def __init__(self, replica, folder):
        self.taken, self.acknowledged = [], 0
        self._replica, self._folder, self._one_at_a_time = replica, folder, threading.Lock()

    def after(self, write):
        def writing(*arguments):
            with self._one_at_a_time:
                result = write(*arguments)
                forwarded = list(self._replica.forwarded)
                if write.__name__ == "append":
                    records = (record for record in arguments[1] if record.kind.name == "OUTBOUND")
                    forwarded += [(record.tenant, record.payload) for record in records]
                copy = shutil.copytree(self._replica.directory, self._folder / str(len(self.taken)))
                self.taken.append((copy, forwarded, self.acknowledged))
                return result

        return writing


@pytest.mark.parametrize("after_the_crash", [{}, {"rest_percent": 100}, {"enabled": False}], ids=str)
def test_no_kept_trace_lacks_a_span(new_replica, tmp_path, after_the_crash):
    failed, usual, ordinary, looping = run(calls=2, error="boom"), run(calls=2), span("GET /"), agent()
    loop = [*(tool(looping, arguments="same") for _ in range(5)), looping]
    late, late_error = chat(failed[-1]), tool(usual[-1], error="boom")
    steps = [
        request(failed[0], usual[0], ordinary, *loop[:3]),
        request(*failed[1:], *usual[1:], *loop[3:]),
        request(late, late_error),
    ]
    first = new_replica()
    images = Images(first, tmp_path)
    with ExitStack() as patches:
        for owner, name in WRITES:
            patches.enter_context(mock.patch.object(owner, name, images.after(getattr(owner, name))))
        for step in steps:
            first.accept(step)
            images.acknowledged += 1
            first.save().wait()
    assert len(images.taken) > 25

    fates = set()
    for directory, forwarded, acknowledged in images.taken:
        replica = new_replica(directory, **after_the_crash)
        replica.forwarded += forwarded
        replica.save().wait()
        for step in steps[acknowledged:]:
            replica.send(step).wait()
        replica.save().wait().wait()
        assert replica.has(*failed, late, *loop, ordinary, late_error), directory
        assert replica.summaries(failed[-1]) and replica.summaries(looping), directory
        assert replica.metrics.calls == 5
        fates.add(fate := replica.fate(usual[-1]))
        if fate not in ("incomplete", "dropped"):
            assert replica.has(*usual) and replica.summaries(usual[-1]), directory
        assert fate != "waiting" and not (replica.sampler and replica.sampler.sorter.spool.waiting(0, 1))
    assert "incomplete" in fates and (len(fates) > 1 or not after_the_crash)
