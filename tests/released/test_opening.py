"""Data that an earlier version stored opens whole. Never rewrite an archive here: add one for each new revision."""

import json
import tarfile

import pytest

from outrider_store.schema import REVISION
from tests.released.data_directory import HERE, OPEN_ROOT, answers, sidecar_in
from tests.support.programs import eventually
from tests.support.spans import CHAT_USD, request

ARCHIVES = sorted(HERE.glob("*.tar.xz"))


def as_far_as(found, expected):
    """Without the fields that later versions have added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: as_far_as(found[key], expected[key]) for key in expected if key in found}
    if isinstance(found, list) and isinstance(expected, list):
        return [as_far_as(*pair) for pair in zip(found, expected, strict=True)]
    return found


def test_todays_revision_has_an_archive():
    assert HERE / f"revision-{REVISION}.tar.xz" in ARCHIVES


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_all_is_there_and_its_work_goes_on(archive, tmp_path, new_sink, cleanup):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    expected = json.loads(archive.with_name(archive.name.replace(".tar.xz", ".json")).read_text())
    sidecar = sidecar_in(tmp_path, sink := new_sink().start())
    cleanup.callback(sidecar.kill)
    assert as_far_as(answers(sidecar.start()), expected) == expected

    sidecar.send(request(OPEN_ROOT))
    assert sidecar.when(OPEN_ROOT.trace_id, "completed")["cost_usd"] == pytest.approx(CHAT_USD)
    eventually(lambda: {span.trace_id.hex() for span in sink.all_spans()} == expected["trajectories"].keys())
    eventually(lambda: sum(span.trace_id == OPEN_ROOT.trace_id for span in sink.all_spans()) == 3)  # with its summary
    assert sidecar.metrics.total("agent_llm_calls_total", agent_id="unfinished") == 1
