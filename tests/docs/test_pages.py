"""What the written pages name must exist: links, settings, metrics, commands and flags."""

import ast
import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.main import get_group

from outrider_cli.config import Settings, load_settings
from outrider_cli.main import app
from outrider_cli.reference.settings import by_section
from outrider_core.catalogue import CATALOGUE

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
every_page = pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda page: page.name)


def samples(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in readme] == []


@every_page
def test_links_lead_somewhere(page):
    def is_there(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    assert [link for link in links if not is_there(*link)] == []


@every_page
def test_sample_settings_load_and_sample_code_parses(page, tmp_path):
    for sample in samples(page, "yaml"):
        if isinstance(keys := yaml.safe_load(sample), dict) and keys.keys() <= Settings.model_fields.keys():
            (tmp_path / "sample.yml").write_text(sample)
            load_settings(tmp_path / "sample.yml")
    for sample in samples(page, "python"):
        ast.parse(sample)


@every_page
def test_commands_and_their_flags_exist(page):
    commands = get_group(app).commands
    lines = [line for sample in samples(page, "sh") for line in re.findall(r"^outrider .*", sample, re.MULTILINE)]
    for line in lines + re.findall(r"`(outrider [^`]+)`", prose(page)):
        _, name, *words = shlex.split(line, comments=True)
        command = get_group(app) if name.startswith("--") else commands[name]
        flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert {word for word in (name, *words) if word.startswith("--")} <= flags, line


@pytest.fixture(scope="module")
def setting_paths():
    return {setting.path for section in by_section() for setting in section}


@every_page
def test_named_metrics_and_settings_exist(page, setting_paths):
    names = re.findall(r"`([\w.]+)[`:]", prose(page))
    metrics = {name for name in names if re.fullmatch(r"(agent|outrider)_\w+_(total|bytes|seconds|usd|active)", name)}
    assert metrics <= CATALOGUE.keys()
    sections = {re.match(r"\w+", path)[0] for path in setting_paths if "." in path}
    settings = {name for name in names if re.fullmatch(rf"({'|'.join(sections)})\.[a-z_.]+", name)}
    files_and_attributes = {"tls.crt", "tls.key", "grafana.ini", "sampling.reason", "sampling.incomplete"}
    assert {name.removesuffix("_file") for name in settings - setting_paths - files_and_attributes} <= setting_paths
