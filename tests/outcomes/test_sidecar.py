"""The outcome log through the real program: its API, its command and the SDK."""

import csv
import io
import json
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from tests.outcomes.rig import EVALUATION, evaluation, exchange, log_event, logs, scores
from tests.sdk.waiting import BE_PATIENT
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar, clean_environment
from tests.support.spans import request, run

FORMULA = '=HYPERLINK("x"),\n\x1b[31mé'
RUNS = {
    "good": exchange("Where is order 1?", "In Leeds.", user_id="ann"),
    "bad": exchange(FORMULA, "No idea.", user_id="bob", session_id="s-1"),
    "silent": run(),
}
GOOD, BAD, SILENT = (spans[-1].trace_id.hex() for spans in RUNS.values())
pytestmark = pytest.mark.xdist_group("outcomes")


def give(sidecar, **feedback):
    return sidecar.client.post(f"{sidecar.url}/api/feedback", json=feedback)


def listed(sidecar, **params):
    return sidecar.get("/api/outcomes", **params).raise_for_status().json()["outcomes"]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("outcomes")).start()
    give(sidecar, trajectory_id=BAD, score=0.0, comment="Useless").raise_for_status()
    sidecar.send(*(request(*spans) for spans in RUNS.values()))
    eventually(lambda: len(listed(sidecar)) == 3)
    yield sidecar
    sidecar.kill()
    assert "Traceback" not in sidecar.log.read_text()


def test_the_filter_takes_the_lowest_score_and_skips_the_unscored(filled):
    [weak] = listed(filled, max_score=0.5)
    assert (weak["trajectory_id"], weak["session_id"], weak["score"]) == (BAD, "s-1", 0)
    assert (weak["request"], weak["response"]) == (FORMULA, "No idea.")
    assert [(one["kind"], one["score"], one["comment"]) for one in weak["feedback"]] == [("explicit", 0, "Useless")]
    assert [one["trajectory_id"] for one in listed(filled, max_score=1)] == [BAD, GOOD]
    assert [one["trajectory_id"] for one in listed(filled, q="leeds")] == [GOOD]
    assert filled.get(f"/api/outcomes/{SILENT}").json()["scores"] == []
    eventually(lambda: filled.metrics.by("agent_feedback_total", "kind") == {"explicit": 1})


@pytest.mark.parametrize("order", ["weakest", "newest"])
def test_pages_follow_each_other(filled, order):
    seen, after = [], ""
    while after is not None:
        page = filled.get("/api/outcomes", order=order, limit=1, after=after).json()
        seen, after = seen + page["outcomes"], page["next_after"]
    assert seen == listed(filled, order=order) and len(seen) == (2 if order == "weakest" else 3)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        *(
            ({"trajectory_id": GOOD, "score": s}, "score: expected a number from 0 to 1")
            for s in (1.5, -1, "nan", True)
        ),
        ({"trajectory_id": "nope", "score": 1}, "trajectory_id: expected 32 hex digits"),
        ({"score": 1}, "give trajectory_id or session_id"),
        ({"trajectory_id": GOOD}, "give a score"),
        ({"trajectory_id": GOOD, "scor": 1}, "scor: "),
        ({"trajectory_id": GOOD, "comment": "x" * 8_001}, "at most 8000"),
    ],
)
def test_bad_feedback_gets_the_reason(filled, body, reason):
    reply = give(filled, **body)
    assert reply.status_code == 400 and reason in reply.json()["error"]


@pytest.mark.parametrize("params", [{"max_score": 2}, {"max_score": "nan"}, {"after": "x"}, {"limit": 0}])
def test_a_bad_filter_is_refused(filled, params):
    reply = filled.get("/api/outcomes", **params)
    assert reply.status_code == 400 and next(iter(params)) in reply.json()["error"]


def test_the_command_lists_the_weakest_first_with_links_and_no_escapes(filled):
    _, first, second = filled.cli("outcomes").stdout.splitlines()
    assert first.split()[:2] == ["0.00", "feedback"] and first.endswith(f"{filled.url}/trajectories/{BAD}")
    assert "\x1b" not in first and GOOD in second
    assert len(json.loads(filled.cli("outcomes", "--newest", "--json").stdout)["outcomes"]) == 3


def test_exports(filled):
    def export(*options):
        return filled.cli("outcomes", "--export", *options).stdout

    assert [json.loads(line) for line in export("jsonl").splitlines()] == listed(filled)
    turns = [{"role": "user", "content": "Where is order 1?"}, {"role": "assistant", "content": "In Leeds."}]
    assert json.loads(export("chat", "--min-score", "0.9")) == {"messages": turns}
    [row] = csv.DictReader(io.StringIO(export("csv", "--max-score", "0").removeprefix("\ufeff")))
    assert (row["request"], row["feedback"], row["comments"]) == (f"'{FORMULA}", "explicit: 0", "Useless")


AGENT = """
import outrider
outrider.init("shop")
with outrider.agent("helper", session_id="s-sdk", input="Hello there, helper") as run:
    outrider.feedback(score=0.75)
    run.set_output("Hello.")
outrider.feedback(run.trajectory_id, 0.5, "So-so")
outrider.feedback(session_id="s-sdk", signal="escalated")
"""


def test_the_sdks_feedback_and_log_events_arrive_and_outlive_a_crash(new_sidecar):
    sidecar = new_sidecar().start()
    env = clean_environment(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{sidecar.grpc}", OUTRIDER_CONTROL=sidecar.control)
    subprocess.run([sys.executable, "-c", BE_PATIENT + AGENT], env=env, check=True)
    call, root = run()
    sent = logs(
        log_event("gen_ai.user.message", call, {"content": "Is it raining?"}),
        log_event("gen_ai.choice", call, {"index": 0, "message": {"content": "Yes."}}),
        log_event(EVALUATION, call, attrs=evaluation()),
        log_event("", body="an ordinary line"),
    )
    partial = ExportLogsServiceResponse.FromString(sidecar.post(sent, signal="logs").content).partial_success
    assert partial.rejected_log_records == 1
    sidecar.send(request(call, root)).kill().start()

    [by_sdk] = eventually(lambda: [one for one in listed(sidecar, agent_id="helper") if len(one["feedback"]) == 3])
    assert (by_sdk["request"], by_sdk["response"]) == ("Hello there, helper", "Hello.")
    assert [(one["kind"], one["signal"], one["score"], one["comment"]) for one in by_sdk["feedback"]] == [
        ("explicit", None, 0.75, None),
        ("explicit", None, 0.5, "So-so"),
        ("inferred", "escalated", 0.25, None),
    ]
    [logged] = eventually(lambda: listed(sidecar, agent_id="support"))
    assert (logged["request"], logged["response"], scores(logged)["relevance"]) == ("Is it raining?", "Yes.", 0.2)
    assert len(sidecar.listed()) == 2


def test_forwarded_logs_are_read_too(new_sidecar, new_sink):
    sink = new_sink("http").start()
    sidecar = new_sidecar(forward={"logs": sink.url}).start()
    call, root = run()
    sent = logs(log_event(EVALUATION, call, attrs=evaluation()))
    sidecar.send(request(call, root)).post(sent, signal="logs").raise_for_status()
    assert eventually(lambda: listed(sidecar, max_score=0.2))
    assert [one.body for one in eventually(lambda: sink.accepted)] == [sent]


def test_erasing_is_audited_and_leaves_nothing_in_the_data_directory(new_sidecar):
    sidecar = new_sidecar().start()
    gone, kept = exchange("My name is Zebediah", "Hello Zebediah", user_id="u-7"), exchange(user_id="u-8")
    sidecar.send(request(*gone, *kept))
    give(sidecar, trajectory_id=gone[0].trace_id.hex(), comment="Zebediah here").raise_for_status()
    eventually(lambda: len(listed(sidecar)) == 2)

    def holders():
        return [
            path.name for path in sidecar.data_dir.rglob("*") if path.is_file() and b"Zebediah" in path.read_bytes()
        ]

    assert holders()
    assert "only --environment" in sidecar.cli("outcomes", "--erase-user", "u-7", "--agent", "support").stderr
    assert sidecar.cli("outcomes", "--erase-user", "u-7").stdout == "Erased the content of 1 trajectories.\n"
    assert holders() == []
    assert {one["user_id"]: one["request"] for one in listed(sidecar)} == {"u-7": None, "u-8": "Where is my order?"}
    assert "Zebediah" not in json.dumps(sidecar.show(gone[0].trace_id))
    [entry] = sidecar.get("/api/audit").json()["entries"]
    assert (entry["action"], entry["target"], entry["result"]) == ("erase", "user u-7", "success")
