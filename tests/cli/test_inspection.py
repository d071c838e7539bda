import json
import re
from importlib.metadata import version

from tests.support.programs import free_port
from tests.support.sidecar import outrider
from tests.support.spans import agent, chat, request, tool


def test_ps_and_show(shared_sidecar):
    root = agent("[red]triage\x1b[2J", attrs={"user.id": "u-7"}, at=(0, 75))
    asking = tool(root, "ask_billing", at=(2, 9))
    helper = agent("billing", asking, at=(3, 8))
    steps = (
        chat(root, (3, 0), at=(1, 1.25)),
        chat(helper, model="ours", at=(4, 6)),
        tool(helper, "pay", at=(6, 7), error="no"),
    )
    shared_sidecar.send(request(root, asking, helper, *steps)).when(root.trace_id, "completed")

    def cells(text):
        return [re.split(r"(?<=\S) {2,}(?![├└])", line) for line in text.splitlines()]

    assert cells(shared_sidecar.cli("ps").stdout)[1][:8] == [
        root.trace_id.hex(), r"[red]triage\x1b[2J", "completed", "light", "2", "1,103",
        "$0.00000045 + 1 unpriced", "1m15s",
    ]  # fmt: skip
    assert cells(shared_sidecar.cli("show", root.trace_id.hex()[:8]).stdout)[5:] == [
        [r"agent [red]triage\x1b[2J", "1m15s", "3 in / 0 out", "$0.00000045", "success"],
        ["├─ model gpt-4o-mini", "250ms", "3 in / 0 out", "$0.00000045", "completed"],
        ["└─ tool ask_billing", "7.0s", "completed"],
        ["   └─ agent billing", "5.0s", "1,000 in / 100 out", "unpriced", "partial"],
        ["      ├─ model ours", "2.0s", "1,000 in / 100 out", "unpriced", "completed"],
        ["      └─ tool pay", "1.0s", "failed: no"],
    ]
    assert json.loads(shared_sidecar.cli("ps", "--json").stdout)["trajectories"] == shared_sidecar.listed()
    assert json.loads(shared_sidecar.cli("show", root.trace_id.hex(), "--json").stdout) == shared_sidecar.show(
        root.trace_id
    )


def test_the_version_is_that_of_the_package():
    result = outrider("--version")
    assert (result.returncode, result.stdout) == (0, f"outrider {version('outrider')}\n")


def test_what_goes_wrong_is_said_in_a_line(shared_sidecar, tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    another = tmp_path / "another"
    another.mkdir()
    (another / "viewer_token").write_text("of-another-sidecar")
    for result, complaint in (
        (shared_sidecar.cli("show", "f" * 32), "no trajectory has the id"),
        (shared_sidecar.cli("stop", "4bf9"), "give the first 6 digits"),
        (shared_sidecar.cli("stop", "ffffffff"), "no trajectory's id begins with ffffffff"),
        (
            outrider("ps", "--url", nowhere, "--data-dir", shared_sidecar.data_dir),
            f"cannot reach Outrider at {nowhere}",
        ),
        (outrider("ps", "--url", shared_sidecar.url, "--data-dir", tmp_path), "set OUTRIDER_VIEWER_TOKEN"),
        (outrider("ps", "--url", nowhere, "--data-dir", tmp_path), f"no token in {tmp_path}: start `outrider serve`"),
        (outrider("ps", "--url", shared_sidecar.url, "--data-dir", another), "or give the sidecar's --data-dir"),
        (outrider("ps", "--url", shared_sidecar.url, env={"OUTRIDER_VIEWER_TOKEN": "wrong"}), "needs the viewer token"),
        (outrider("ps", "--url", shared_sidecar.grpc, "--data-dir", shared_sidecar.data_dir), shared_sidecar.grpc),
    ):
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1) and complaint in result.stderr
