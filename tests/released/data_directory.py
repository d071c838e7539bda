"""A small data directory with something of each kind in it.

`python -m tests.released.data_directory` keeps one that this version wrote, named after its schema revision.
"""

import json
import tarfile
import tempfile
from pathlib import Path

from outrider_store.schema import REVISION
from tests.support import corpus
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar
from tests.support.sink import Sink
from tests.support.spans import agent, chat, request

HERE = Path(__file__).parent
_FOR_EVER = {"max_days": 36_500}
OPEN_ROOT = agent("unfinished")
OPEN_ROOT.trace_id, OPEN_ROOT.span_id = b"an open trace 16", b"its root"


def sidecar_in(folder, sink):
    return Sidecar(folder, forward=sink.url, sampling={"enabled": True}, store=_FOR_EVER, outcomes=_FOR_EVER)


def answers(sidecar):
    listed = sidecar.listed()
    return {
        "trajectories": {one["id"]: sidecar.show(bytes.fromhex(one["id"])) for one in listed},
        "outcomes": sidecar.get("/api/outcomes").json()["outcomes"],
        "holds": sidecar.get("/api/holds").json()["holds"],
        "counters": {
            f"{one.name}{sorted(one.labels.items())}": one.value
            for one in sidecar.metrics.all
            if one.name.startswith("agent_") and one.name.endswith("_total")
        },
    }


def write(folder):
    """Leaves a run open and its span in the spool, and the others' spans in the journal."""
    sink = Sink("grpc")  # never started
    sidecar = sidecar_in(folder, sink).start()
    for case in corpus.CASES:
        if case.name in ("pydanticai-openai-refund", "langgraph-openinference-refund", "adk-failure"):
            sidecar.send(*corpus.requests(case), tenant="team-a")
    sidecar.send(request(chat(OPEN_ROOT, attrs={"gen_ai.agent.name": "unfinished"})))
    rated, *_ = eventually(lambda: len(found := sidecar.get("/api/outcomes").json()["outcomes"]) == 3 and found, 60)
    for path, role, body in (
        ("feedback", "ingest", {"trajectory_id": rated["trajectory_id"], "score": 0.25, "comment": "too slow"}),
        ("holds", "operator", {"agent": "paused", "reason": "under review"}),
    ):
        sidecar.client.post(f"{sidecar.url}/api/{path}", json=body, headers=sidecar.bearer(role)).raise_for_status()
    eventually(lambda: sidecar.metrics.total("agent_feedback_total"), 60)
    expected = answers(sidecar)
    sidecar.terminate().kill()
    with tarfile.open(HERE / f"revision-{REVISION}.tar.xz", "w:xz") as archive:
        for name in ("outrider.db", "journal", "spool"):
            archive.add(
                sidecar.data_dir / name, f"data/{name}", filter=lambda one: one.replace(uname="", gname="", deep=False)
            )
    (HERE / f"revision-{REVISION}.json").write_text(json.dumps(expected, sort_keys=True) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(Path(temporary))
