"""Every TraceQL query, against a real Tempo that a sidecar forwards to."""

import time

import pytest

from tests.dashboards.grafana import DASHBOARDS, ODD, interpolate, panels
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar
from tests.support.spans import EPOCH_NS, agent, chat, request, tool
from tests.support.tempo import tempo

pytestmark = pytest.mark.xdist_group("traceql")
ANOMALOUS, RECENT = "Recent anomalous sessions", "Recent trajectories"


def trajectory(name, seconds=1.3, tokens=(1000, 100), model="gpt-4o-mini", loops=0, **more):
    now = time.time() - EPOCH_NS / 1e9
    root = agent(name, at=(now - seconds, now), attrs={"user.id": "u-1"}, **more)
    root.trace_id = b"\0" + root.trace_id[1:]  # Tempo's search drops leading zeros
    root.attributes.add(key="session.id", value={"string_value": root.span_id.hex()})
    steps = [tool(root, arguments="{}", at=(now - 0.1 + n / 100, now - 0.095 + n / 100)) for n in range(loops)]
    return [chat(root, tokens, model=model, at=(now - 0.5, now - 0.2)), *steps, root]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Gives a panel's rows, by what each trajectory was meant to be."""
    with tempo(tmp_path_factory.mktemp("tempo")) as peer:
        sidecar = Sidecar(tmp_path_factory.mktemp("sidecar"), forward=peer.forward)

        def rows(dashboard, title, **chosen):
            [target] = panels(dashboard)[title]["targets"]
            window = {"start": int(time.time()) - 3600, "end": int(time.time()) + 1}
            query = interpolate(target["query"], dashboard, **chosen)
            found = peer.search(query, limit=target["limit"], spss=target["spss"], **window)
            spans = [one for trace in found for group in trace["spanSets"] for one in group["spans"]]
            table = [{pair["key"]: next(iter(pair["value"].values())) for pair in one["attributes"]} for one in spans]
            return [(names.get(row["outrider.trajectory_id"], "usual"), row) for row in table]

        try:
            prod = {"deployment.environment.name": "prod"}
            sidecar.start().send(*(request(*trajectory("shop"), resource=prod) for _ in range(120)))
            eventually(lambda: sidecar.metrics.total("agent_trajectories_total") == 120, timeout=90)
            special = {
                "failed": trajectory("shop", error="no"),
                "slow": trajectory("shop", seconds=20),
                "costly": trajectory("shop", model="gpt-4o"),
                "wordy": trajectory("shop", tokens=(50_000, 100)),
                "looping": trajectory(ODD, loops=5),
            }
            names = {spans[0].trace_id.hex(): name for name, spans in special.items()}
            sidecar.send(request(*special.pop("looping")), tenant="acme")
            sidecar.send(*(request(*spans, resource=prod) for spans in special.values()))
            eventually(lambda: len(rows("overview", ANOMALOUS)) >= len(names), timeout=90, every=1)
            yield rows
        finally:
            sidecar.kill()


@pytest.mark.parametrize(
    ("dashboard", "chosen", "expected"),
    [
        ("overview", {}, "costly failed looping slow wordy"),
        ("overview", {"anomaly": ["loop", "slow"]}, "looping slow"),
        ("overview", {"anomaly": "costly"}, "costly wordy"),
        ("overview", {"anomaly": "session_tokens"}, "wordy"),
        ("overview", {"tenant": "acme"}, "looping"),
        ("overview", {"environment": "prod"}, "costly failed slow wordy"),
        ("overview", {"agent": [ODD, "sho"]}, "looping"),
        ("agent", {"agent": ODD}, "looping"),
        ("agent", {"agent": "shop"}, "costly failed slow wordy"),
    ],
)
def test_anomalous_sessions(search, dashboard, chosen, expected):
    assert sorted(name for name, _ in search(dashboard, ANOMALOUS, **chosen)) == expected.split()


def test_recent_trajectories_are_the_latest_of_one_agent(search):
    assert [name for name, _ in search("agent", RECENT, agent=ODD)] == ["looping"]
    names = [name for name, _ in search("agent", RECENT, agent="shop")]
    assert len(names) == 50
    assert {"usual", "failed", "costly", "wordy"} <= set(names)


def test_every_table_gets_the_columns_that_it_shows(search):
    tables = [(name, title, panel) for name in DASHBOARDS for title, panel in panels(name, "tempo").items()]
    assert len(tables) == 3
    for dashboard, title, panel in tables:
        [(_, row)] = search(dashboard, title, agent=ODD)
        shown = {heading: row[key] for key, heading in panel["transformations"][-1]["options"]["renameByName"].items()}
        assert len(shown.pop("Trajectory")) == 32 and shown.pop("Session") and shown.pop("Cost") > 0
        assert shown == {
            "Agent": ODD,
            "Anomalies": "loop",
            "Status": "completed",
            "Grade": "light",
            "Model calls": "1",
            "User": "u-1",
        }
