"""What `make plugin` gives, and the files that load it."""

import json
import os
import re
import subprocess
import zipfile

import pytest
import yaml

from outrider_dashboards.files import dashboard_files
from outrider_dashboards.frame import Site
from tests.plugin.grafana import BUILT, ID, PLUGIN, ROLES

pytestmark = [pytest.mark.xdist_group("plugin"), pytest.mark.timeout(900)]
MANIFESTS = ("plugin.json", "panel/plugin.json")
APP, PANEL = (json.loads((PLUGIN / "src" / name).read_text()) for name in MANIFESTS)


@pytest.mark.parametrize("route", APP["routes"], ids=lambda route: f"{route.get('method')} {route['path']}")
def test_a_route_has_a_role_that_fits_its_token(route):
    # Grafana admits everyone if the role is missing or misspelt, and ignores it beside an action.
    assert route.get("reqRole") in ROLES[1:] and "reqAction" not in route
    assert route.get("method") in ("GET", "POST")
    [token] = re.findall(r"SecureJsonData\.(\w+)", json.dumps(route))
    is_for_viewers = route["reqRole"] == "Viewer"
    assert token == ("viewerToken" if is_for_viewers else "operatorToken")
    assert not (is_for_viewers and route["method"] == "POST")
    # A wildcard passes `..` on, and a caller's own `Connection` header can strip the one that names the caller.
    assert is_for_viewers or "*" not in route["path"]
    assert route["method"] == "GET" or "Connection" in [header["name"] for header in route["headers"]]


def test_grafanas_menu_has_every_page():
    tabs = re.findall(r'^  \["(\w+)", "(.+)", \w+\]', (PLUGIN.parent / "web/outrider_web/ui/app.js").read_text(), re.M)
    menu = [(one["path"], one["name"]) for one in APP["includes"] if one.get("path", "").startswith("/a/")]
    assert menu == [(f"/a/{ID}/{path}", title) for path, title in tabs]


def test_the_zip_holds_the_app_its_panel_and_every_dashboard(built):
    with zipfile.ZipFile(f"{BUILT}.zip") as archive:
        files = {name.removeprefix(f"{ID}/"): archive.read(name).decode() for name in archive.namelist()}
        assert {name.split("/")[0] for name in archive.namelist()} == {ID}
    for folder in ("", "panel/"):
        info = json.loads(files[f"{folder}plugin.json"])["info"]
        assert re.fullmatch(r"\d+\.\d+\.\d+ \d{4}-\d\d-\d\d", f"{info['version']} {info['updated']}")
        assert files[folder + info["logos"]["small"]].startswith("<svg")
        assert "define([" in files[f"{folder}module.js"][:100]
    dashboards = [one for one in json.loads(files["plugin.json"])["includes"] if one["type"] == "dashboard"]
    assert all(one["addToNav"] and one["uid"] == json.loads(files[one["path"]])["uid"] for one in dashboards)
    included = [one["path"] for one in dashboards]
    assert sorted(included) == sorted(name for name in dashboard_files(Site()) if name.endswith(".json"))
    assert len({json.loads(files[name])["revision"] for name in included}) == len(included)
    assert all(f'"/a/{ID}/trajectories"' in files[name] and "127.0.0.1" not in files[name] for name in included)
    overview = json.loads(files["dashboards/outrider-overview.json"])
    assert [one["options"]["mode"] for one in overview["panels"] if one["type"] == PANEL["id"]] == ["active", "calls"]


def test_a_build_for_private_signing_has_the_signers_id_throughout(built):
    subprocess.run(["make", "plugin", "PLUGIN_ORG=acme"], cwd=PLUGIN.parent, check=True, capture_output=True)
    folder = PLUGIN / "dist/acme-agents-app"
    assert [json.loads((folder / name).read_text())["id"] for name in MANIFESTS] == [
        "acme-agents-app",
        "acme-agents-panel",
    ]
    files = [path for path in folder.rglob("*") if path.suffix in (".js", ".json")]
    assert not [path for path in files if "outrider-agents-" in path.read_text()]


def test_the_manifests_follow_grafanas_schema(built):
    if not (schema := os.environ.get("GRAFANA_PLUGIN_SCHEMA")):
        pytest.skip("needs Grafana: GRAFANA_PLUGIN_SCHEMA must name a copy of its plugin.schema.json")
    manifests = [folder / name for folder in (PLUGIN / "src", BUILT) for name in MANIFESTS]
    subprocess.run(["node", PLUGIN / "testing/check-schema.js", schema, *manifests], check=True)


def test_the_stack_loads_both_ids_and_provisions_what_the_routes_read():
    stack = PLUGIN.parent / "compose/grafana"
    assert f"UNSIGNED_PLUGINS={APP['id']},{PANEL['id']}\n" in (stack / "Dockerfile").read_text()
    [app] = yaml.safe_load((stack / "plugins.yml").read_text())["apps"]
    given = {(group[0].upper() + group[1:], name) for group in ("jsonData", "secureJsonData") for name in app[group]}
    assert app["type"] == APP["id"]
    assert set(re.findall(r"\{\{ \.(\w+)\.(\w+) \}\}", json.dumps(APP))) == given - {("JsonData", "tempoUid")}


@pytest.mark.parametrize("folder", [".", "testing/oldest"])
def test_the_lock_files_name_no_registry(folder):
    assert '"resolved"' not in (PLUGIN / folder / "package-lock.json").read_text()
