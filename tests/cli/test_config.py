import os
import socket

import pytest

from outrider_cli.config import load_settings, misspelt_variables
from outrider_cli.errors import Problem
from tests.support.sidecar import outrider


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OUTRIDER_")]:
        monkeypatch.delenv(name)

    def from_text(text, **flags):
        (tmp_path / "outrider.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(tmp_path / "outrider.yml", **flags)

    return from_text


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch):
    text = "forward: {endpoint: 'grpc://file:1', headers: {X-Scope-OrgID: 007}}\nweb: 127.0.0.1:1\nstore: {max_days: 3}"
    monkeypatch.setenv("OUTRIDER_FORWARD", "grpc://variable:1")
    monkeypatch.setenv("OUTRIDER_STORE__MAX_SIZE", "2GB")
    monkeypatch.setenv("OUTRIDER_WEB", "127.0.0.1:2")
    settings = load(text, web="127.0.0.1:3")
    assert (settings.web.port, settings.forward.endpoint) == (3, "grpc://variable:1")
    assert (settings.store.max_days, settings.store.max_size) == (3, 2 * 10**9)
    flagged = load(text, forward="https://flag").forward
    assert (flagged.endpoint, flagged.headers["X-Scope-OrgID"].get_secret_value()) == ("https://flag", "007")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(load, encoding):
    text = 'content: off\r\nstore:\r\n  # max_days: 1\r\ngrades: {middle: "3"}\r\nservices:\r\n  no: {agent: é}\r\n'
    settings = load(text.encode(encoding))
    assert (settings.content, settings.grades.middle, settings.default_agent("no")) == (False, 3, "é")
    assert load("") == load("# nothing yet\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_prices_and_rubrics_as_people_save_them(load, tmp_path, encoding):
    rubric = "name: Café support\nversion: 1.10\ninstructions: |\n  Be strict.\ncriteria: {tone: Polite.}\n"
    text = "prices: {models: {m: {input: %s}}}\noutcomes:\n  judge: {endpoint: 'http://j', model: m, rubric: r.yml}\n"
    (tmp_path / "r.yml").write_text(rubric, encoding="utf-8")
    clean = load(text % "2.5")
    (tmp_path / "r.yml").write_text(rubric, encoding=encoding, newline="\r\n")
    assert load((text % '"2.50"').replace("\n", " \r\n").encode(encoding)) == clean
    assert (clean.outcomes.judge.rubric.name, clean.outcomes.judge.rubric.version) == ("Café support", "1.10")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("forwrd: {}", "forwrd: unknown setting; did you mean `forward`?"),
        ("store: {max_day: 3}", "store.max_day: unknown setting; did you mean `max_days`?"),
        ("services: {shop: {zzz: 1}}", "services.shop.zzz: unknown setting; expected agent, content"),
        ("budgets: [{usd_per_huor: 1}]", "budgets.0.usd_per_huor: unknown setting; did you mean `usd_per_hour`?"),
        ("budgets: [{usd_per_hour: -1}]", "budgets.0.usd_per_hour: Input should be greater than or equal to 0"),
        ("store: {max_days: soon}", "store.max_days: Input should be a valid number"),
        ("store: {url: 'mysql://u:secret@db'}", "store.url: expected a postgresql://"),
        ("forward: {endpoint: 'tempo:4317'}", "forward.endpoint: expected a grpc://"),
        ("web: 4380", "web: expected host:port"),
        ("grades: {middle: 20}", "grades: heavy must be greater than middle"),
        ("attributes: {sesion_id: x}", "attributes.sesion_id: expected one of"),
        ("prices: {models: {m: {input: -1}}}", "prices.models.m.input: Input should be greater than or equal to 0"),
        ("prices: {aliases: {mine: no-such-model}}", "prices.aliases.mine: expected a model that has a price"),
        ("content: on\ncontent: off", "line 2: not valid YAML: `content` is given twice"),
        ("stop_key: 'secret\n", "not valid YAML"),
        ("prices: {models: {m: {input: 2,50, output: 10}}}", "line 1: not valid YAML: a key in braces has no value"),
        ("store: {max_days:30}", "put a space after each colon"),
        ("prices: {models: {m: {input: 2, output: }}}", "prices.models.m: expected a number for each rate"),
        ("store:\n  max_size: 1,5GB", "store.max_size: expected a size with its unit"),
        ("outcomes: {max_size: 5}", "outcomes.max_size: expected a size with its unit"),
        ("budgets:\n- agent: bot\u00a0\n  usd_per_day: 1", "line 2: not valid YAML: a key or value has an invisible"),
        ("budgets: [{agent: \u201cbot\u201d, usd_per_day: 1}]", "curly quotes"),
        ("store: &a {url: *a}", "recursive"),
        pytest.param("store: " + "[" * 600, "not valid YAML", id="deep"),
        ("- a list", "expected `key: value` lines"),
    ],
)
def test_a_wrong_setting_names_the_file_the_key_and_what_was_expected(load, text, complaint):
    with pytest.raises(Problem) as problem:
        load(text)
    assert "outrider.yml: " in str(problem.value) and complaint in str(problem.value)
    assert "secret" not in str(problem.value).partition("outrider.yml")[2]


def test_a_wrong_variable_or_flag_is_named_as_such(load, monkeypatch):
    with pytest.raises(Problem, match="the command line: --otlp-grpc: expected host:port"):
        load("", otlp_grpc="nowhere")
    monkeypatch.setenv("OUTRIDER_JOURNAL__WHEN_FULL", "panic")
    with pytest.raises(Problem, match="OUTRIDER_JOURNAL__WHEN_FULL: Input should be 'refuse' or 'drop'"):
        load("")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("BUDGET", "BUDGETS"),
        ("STORE_URL", "STORE__URL"),
        ("TLS_CERT_FILE", "TLS__CERT_FILE"),
        ("SAMPLNG__ENABLED", "SAMPLING__ENABLED"),
    ],
)
def test_a_misspelt_variable_is_noticed(load, monkeypatch, name, meant):
    monkeypatch.setenv(f"OUTRIDER_{name}", "x")
    assert list(misspelt_variables()) == [(f"OUTRIDER_{name}", f"OUTRIDER_{meant}")]


def test_the_variables_of_others_are_not_taken_for_misspelt(load, monkeypatch):
    ours = "FORWARD STORE__URL STOP_KEY_FILE CONFIG URL CA_FILE CERT_FILE KEY_FILE CAPTURE_CONTENT NETWORK CONFIG_DIR"
    of_kubernetes = "PORT PORT_4380_TCP SERVICE_HOST SERVICE_PORT_WEB OTLP_PORT OTLP_SERVICE_HOST"
    for name in f"{ours} {of_kubernetes}".split():
        monkeypatch.setenv(f"OUTRIDER_{name}", "x")
    assert list(misspelt_variables()) == []


def test_the_log_names_a_misspelt_variable_without_its_value(new_sidecar):
    sidecar = new_sidecar()
    sidecar.env["OUTRIDER_STORE_URL"] = "postgresql://outrider:hunter2@db/outrider"
    log = sidecar.start().terminate().log.read_text()
    assert "OUTRIDER_STORE_URL is no setting, and is ignored; did you mean OUTRIDER_STORE__URL?" in log
    assert "hunter2" not in log


def refusal(sidecar):
    result = outrider(*sidecar.arguments)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


def test_a_wrong_setting_stops_the_start(new_sidecar):
    assert "outrider.yml: content: Input should be a valid boolean" in refusal(new_sidecar(content="maybe"))


@pytest.mark.parametrize(("listener", "flag"), [("grpc", "--otlp-grpc"), ("web", "--web"), ("control", "--control")])
def test_a_taken_port_says_so(new_sidecar, listener, flag):
    sidecar = new_sidecar()
    address = getattr(sidecar, listener)
    with socket.create_server(("127.0.0.1", int(address.split(":")[1])), reuse_port=True):
        assert f"cannot listen on {address} ({flag}): Address already in use" in refusal(sidecar)


def test_a_data_directory_in_use_says_so(sidecar):
    assert f"{sidecar.data_dir} is already in use" in refusal(sidecar)


def test_a_store_that_cannot_be_opened_says_so(new_sidecar):
    sidecar = new_sidecar()
    (sidecar.data_dir / "outrider.db").mkdir(parents=True)
    assert "outrider.db: unable to open database file" in refusal(sidecar)
