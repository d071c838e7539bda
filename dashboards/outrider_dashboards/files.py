"""The dashboards as Grafana loads them."""

import json
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from outrider_dashboards.agent import agent
from outrider_dashboards.cost import cost
from outrider_dashboards.frame import Site
from outrider_dashboards.overview import overview
from outrider_dashboards.quality import quality
from outrider_dashboards.sidecar import sidecar


def _in_plain_sight(part: dict[str, Any]) -> dict[str, Any]:
    """The Foundation SDK puts every link and annotation switch away in a menu, and has no option against it."""
    return {key: value for key, value in part.items() if (key, value) != ("placement", "inControlsMenu")}


def document(dashboard: Dashboard) -> dict[str, Any]:
    """The dashboard's JSON model, with the panel ids and query letters that the Foundation SDK leaves out."""
    model: dict[str, Any] = json.loads(JSONEncoder().encode(dashboard.build()), object_hook=_in_plain_sight)
    panels = [panel for top in model.get("panels", []) for panel in (top, *top.get("panels", []))]
    for number, panel in enumerate(panels, 1):
        panel["id"] = number
        for letter, target in zip(ascii_uppercase, panel.get("targets", []), strict=False):
            target["refId"] = target.get("refId") or letter
    return model


def dashboard_files(site: Site) -> dict[str, dict[str, Any]]:
    models = [document(make(site)) for make in (overview, agent, cost, quality, sidecar)]
    provider = {
        "name": "outrider",
        "type": "file",
        # Grafana reads `$NAME` here from its environment.
        "folder": site.settings.folder.replace("$", "$$"),
        "options": {"path": site.settings.dashboards_path},
    }
    files = {f"dashboards/{model['uid']}.json": model for model in models}
    return files | {"grafana/dashboards/outrider.yml": {"apiVersion": 1, "providers": [provider]}}
