"""The pages that `make docs` writes."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI
from typer import Typer

from outrider_cli import orders
from outrider_cli.config import load_settings
from outrider_cli.errors import Problem
from outrider_cli.reference import commands, routes, settings
from outrider_cli.reference.pages import reference_pages
from outrider_core.settings import Section
from tests.access.test_every_route import ANYONE, INGEST, OPERATOR, READERS, admitted

ROOT = Path(__file__).parents[2]


class HalfExplained(Section):
    colour: str = "red"
    """Of the bicycle."""
    gears: int = 3


def test_the_committed_pages_are_fresh():
    for path, text in reference_pages(ROOT).items():
        assert path.read_text() == text, "run `make docs`"


def test_a_body_field_is_listed_as_it_is_sent():
    assert "| `truncatedAlerts` |" in (ROOT / "docs/api.md").read_text()


def test_a_setting_without_a_meaning_is_refused():
    with pytest.raises(Problem, match=r"HalfExplained\.gears"):
        settings.by_section(HalfExplained)


def test_a_route_without_a_meaning_is_refused():
    app = FastAPI(openapi_url=None)
    app.get("/api/gears")(lambda: 3)
    with pytest.raises(Problem, match="GET /api/gears"):
        asyncio.run(routes.operations_of(app))


def test_a_flag_without_a_meaning_is_refused():
    def shift(gear: int = 1):
        """Shifts."""

    app = Typer()
    app.command()(shift)
    app.add_typer(orders.commands)
    with pytest.raises(Problem, match="outrider shift --gear"):
        list(commands.blocks(app))


def test_each_listed_variable_reaches_its_setting(monkeypatch):
    listed = [one for section in settings.by_section() for one in section]
    numbers = [one for one in listed if one.variable and one.kind.startswith(("number", "integer", "size", "true"))]
    assert len(numbers) > 50
    for setting in numbers:
        monkeypatch.setenv(setting.variable, "plenty")
    with pytest.raises(Problem) as refused:
        load_settings(None)
    assert [one.variable for one in numbers if f"{one.variable}: " not in str(refused.value)] == []


def test_the_listed_roles_are_those_that_a_real_sidecar_admits():
    callers = {"none": ANYONE, "viewer": READERS, "operator": OPERATOR, "ingest": INGEST}
    callers["webhook"] = {"webhook", "operator"}
    operations = [one for port in asyncio.run(routes.operations_by_port()) for one in port]
    listed = {address: callers[one.role] for one in operations for address in one.addresses}
    assert {"POST /v1/logs", "POST /api/stop"} < listed.keys()
    assert listed == {address: admitted(address) for address in listed}


def test_the_product_does_not_import_the_generator():
    check = "import sys, outrider_cli.main, outrider_cli.sidecar; sys.exit('outrider_cli.reference' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
