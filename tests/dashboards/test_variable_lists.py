"""What the variables offer must be safe to put into a query."""

import re

from outrider_core.catalogue import INVOCATIONS
from tests.alerts.promtool import check_query, selector
from tests.dashboards.grafana import DASHBOARDS, ODD, interpolate


def test_a_name_with_a_backtick_is_not_offered_but_counts_under_all(tmp_path):
    names = ["`first", ODD, "shop"]
    inputs = [
        {"series": selector(INVOCATIONS.name, {"job": "j", "instance": "i", "agent_id": name}), "values": "0+1x30"}
        for name in names
    ]
    [variable] = [one for one in DASHBOARDS["agent"]["templating"]["list"] if one["name"] == "agent"]
    listed = re.fullmatch(r"label_values\((.+), agent_id\)", interpolate(variable["query"], "agent"))[1]
    check_query(tmp_path, f"count by (agent_id) ({listed})", inputs, [{"agent_id": name} for name in names[1:]])

    [panel] = [one for one in DASHBOARDS["overview"]["panels"] if one["title"] == "Invocations by agent"]
    drawn = interpolate(panel["targets"][0]["expr"], "overview", __rate_interval="4m")
    check_query(tmp_path, f"count by (agent_id) ({drawn})", inputs, [{"agent_id": name} for name in names])
