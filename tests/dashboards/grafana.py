"""Reads dashboards, and fills in their variables by Grafana's rules."""

import re
from urllib.parse import quote

from outrider_dashboards.files import dashboard_files
from outrider_dashboards.frame import Site

PUBLIC_URL = "https://ops.example.com/outrider"
DASHBOARDS = {
    model["uid"].removeprefix("outrider-"): model
    for name, model in dashboard_files(Site(PUBLIC_URL)).items()
    if name.endswith(".json")
}
# Unescaped, it would break the query, or match the agent `shop`.
ODD = 'R&D\'s "$1" \\d (é)/#|shop'
_VARIABLE = re.compile(r"\$(\w+)|\$\{([\w.]+)(?::(\w+))?\}")


def panels(dashboard, source=None):
    found = [panel for panel in DASHBOARDS[dashboard]["panels"] if panel["type"] != "row"]
    return {panel["title"]: panel for panel in found if source in (None, panel["datasource"]["type"])}


def _escape_regex(value):
    return re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value)


def interpolate(text, dashboard, **chosen):
    """A variable that is not chosen is at All. One that the dashboard lacks is an error."""
    variables = {one["name"]: one for one in DASHBOARDS[dashboard]["templating"]["list"]}

    def fill(match):
        name, form = match[1] or match[2], match[3]
        if name not in chosen:
            return f"var-{name}=All" if form == "queryparam" and variables[name] else variables[name]["allValue"]
        values = [chosen[name]] if isinstance(chosen[name], str) else chosen[name]
        if form == "regex":
            escaped = "|".join(map(_escape_regex, values))
            return f"({escaped})" if len(values) > 1 else escaped
        if form == "queryparam":
            return "&".join(f"var-{name}={quote(value, safe='')}" for value in values)
        return quote(values[0], safe="") if form == "percentencode" else "|".join(values)

    return _VARIABLE.sub(fill, text)


def legend(template, labels):
    return " ".join(re.sub(r"\{\{(\w+)\}\}|__auto", lambda match: labels.get(match[1], ""), template).split())
