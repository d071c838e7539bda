import os
import subprocess
from urllib.parse import quote

import pytest

from tests.control.conftest import launch, model  # noqa: F401
from tests.pages.conftest import browser, page, shared_sidecar_env  # noqa: F401
from tests.plugin.grafana import ID, PLUGIN, serving


@pytest.fixture(scope="session")
def built():
    """Built anew, so that no test runs an old bundle. Installing a gigabyte of packages is left to the user."""
    if not (PLUGIN / "testing/oldest/node_modules").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the plugin's packages are missing: make plugin-hosts")
    done = subprocess.run(["make", "plugin", "plugin-hosts"], cwd=PLUGIN.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def version():
    return "newest"


@pytest.fixture
def grafana(built, version, shared_sidecar):
    with serving(version) as server:
        yield server.connect(shared_sidecar)


@pytest.fixture
def visit(page, grafana):  # noqa: F811
    """A place of the plugin's, or with a leading slash any path of Grafana's."""

    def go(path, login="édith"):
        page.context.add_cookies([{"name": "login", "value": quote(login), "domain": "127.0.0.1", "path": "/"}])
        page.goto(grafana.url + (path if path.startswith("/") else f"/a/{ID}/{path}"))

    yield go
    page.close()  # before Grafana goes, whose absence would fail whatever is still loading
