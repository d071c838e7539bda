"""`outrider generate`, as a user runs it."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.programs import need
from tests.support.sidecar import outrider

ROOT = Path(__file__).parents[2]
RULES = "prometheus/outrider.rules.yml"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def generate(tmp_path, out):
    def run(*flags, env=None, **config):
        (tmp_path / "outrider.yml").write_text(yaml.safe_dump(config))
        return outrider("generate", "--out", out, "--config", tmp_path / "outrider.yml", *flags, env=env)

    return run


def contents(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("part", ["dashboards", "alerts"])
def test_the_committed_output_is_current(generate, out, part):
    assert generate("--only", part).returncode == 0
    remedy = f"run: outrider generate --only {part} --out {part}/generated"
    assert contents(out) == contents(ROOT / part / "generated"), remedy


def test_the_configuration_reaches_the_files_and_secrets_do_not(generate, out):
    secrets = {f"OUTRIDER_{name}": "s3cret" for name in ("WEBHOOK_TOKEN", "INGEST_TOKEN", "STOP_KEY")}
    done = generate(
        env=secrets,
        operator_token="s3cret",
        forward={"endpoint": "grpc://127.0.0.1:1", "headers": {"authorization": "s3cret"}},
        public_url="https://ops.example.com/$team/outrider/",
        budgets=[{"agent": 'R&D "$1"|x\\', "usd_per_hour": 0.00001}],
        grafana={"prometheus_uid": "mimir", "error_rate": {"warning": 0.011, "critical": 0.022}},
    )
    files = contents(out)
    assert (done.returncode, len(files), done.stdout.count("wrote")) == (0, 9, 9)
    assert not [name for name, text in files.items() if "s3cret" in text or "127.0.0.1" in text]
    assert "https://ops.example.com/%24team/outrider/api/alerts" in files["alertmanager/outrider.yml"]
    overview = files["dashboards/outrider-overview.json"]
    assert "https://ops.example.com/%24team/outrider/trajectories?grade=heavy" in overview
    assert json.loads(overview)["templating"]["list"][0]["current"]["value"] == "mimir"
    assert '"value": 0.022' in overview
    assert "datasourceUid: mimir" in files["grafana/alerting/outrider.yml"]
    assert "outrider_action: stop" in files[RULES]
    subprocess.run([need("promtool"), "check", "rules", "--lint-fatal", out / RULES], check=True)


def test_links_can_point_at_the_plugin(generate, out):
    assert generate("--links", "plugin", public_url="https://sidecar.example.com").returncode == 0
    files = contents(out)
    assert not [name for name in files if name.startswith("dashboards/") and "sidecar.example" in files[name]]
    assert '"/a/outrider-agents-app/trajectories/${__value.raw}/stop"' in files["dashboards/outrider-overview.json"]
    assert "https://sidecar.example.com/trajectories?q=" in files[RULES]

    grafana = {"links": "plugin", "plugin_id": "acme-agents-app", "url": "https://example.com/grafana/"}
    assert generate(grafana=grafana).returncode == 0
    assert '"type": "acme-agents-panel"' in contents(out)["dashboards/outrider-overview.json"]
    assert "https://example.com/grafana/a/acme-agents-app/trajectories?q=" in contents(out)[RULES]
    assert generate("--links", "sidecar", grafana=grafana).returncode == 0
    assert "acme" not in str(contents(out))


def test_a_second_run_changes_what_differs_and_leaves_other_files(generate, out):
    generate(budgets=[{"usd_per_hour": 5}])
    theirs = {"dashboards/mine.json": "{}", "prometheus/mine.rules.yml": "groups: []", "notes": "keep"}
    for name, text in theirs.items():
        (out / name).write_text(text)
    before = contents(out)

    check = generate("--check")
    assert (check.returncode, check.stderr.count("out of date"), contents(out)) == (1, 2, before)
    assert generate().stdout.count("wrote") == 2
    after = contents(out)
    assert after.keys() == before.keys()
    assert theirs.items() <= after.items()
    assert "outrider_action" not in after[RULES]
    assert generate("--check").returncode == 0


def test_a_file_that_it_did_not_write_is_replaced_only_by_force(generate, out):
    (out / "prometheus").mkdir(parents=True)
    (out / RULES).write_text("groups: []")
    refused = generate()
    assert (refused.returncode, contents(out)) == (1, {RULES: "groups: []"})
    assert f"{out / RULES}: not written by outrider" in refused.stderr
    assert generate("--force").returncode == 0
    assert "AgentLooping" in contents(out)[RULES]


def test_an_unwritable_place_is_named(generate, out):
    out.write_text("a file")
    done = generate()
    assert (done.returncode, done.stderr) == (1, f"outrider: {out / 'dashboards'}: Not a directory\n")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"budgets": [{"usd_per_hour": -1}]}, "budgets.0.usd_per_hour"),
        ({"budgets": [{"usd_per_huor": 1}]}, "did you mean `usd_per_hour`"),
        ({"alerts": {"loops": {"window": "soon"}}}, "alerts.loops.window: expected a whole number and a unit"),
        ({"alerts": {"journal_fill": 50}}, "alerts.journal_fill"),
        ({"alerts": {"match": {"a-b": "c"}}}, "alerts.match.a-b"),
        ({"alerts": {"disabled": ["AgentLoop"]}}, "alerts.disabled: no rule is called AgentLoop"),
        ({"alerts": {"webhook_url": "http://localhost/?token=s3cret"}}, "alerts.webhook_url: expected a URL without"),
        ({"public_url": "http://me:s3cret@localhost"}, "public_url: expected a URL without"),
        ({"grafana": {"error_rate": {"warning": 0.5, "critical": 0.1}}}, "grafana.error_rate: critical must be"),
    ],
)
def test_a_bad_setting_is_refused_by_name(generate, out, config, said):
    done = generate(**config)
    assert (done.returncode, out.exists()) == (1, False)
    assert said in done.stderr
    assert "s3cret" not in done.stderr
