"""The dashboards, as Grafana's own SDK reads them. test_release.py runs their queries."""

import json
import re

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import dashboard, prometheus, units

from harness.kube import CHART

UNITS = {value for name, value in vars(units).items() if not name.startswith("_") and isinstance(value, str)}


def is_within(ours, theirs):
    if isinstance(ours, dict):
        return all(key in theirs and is_within(value, theirs[key]) for key, value in ours.items())
    return all(map(is_within, ours, theirs)) if isinstance(ours, list) else ours == theirs


@pytest.mark.parametrize("path", sorted(CHART.glob("dashboards/*.json")), ids=lambda path: path.stem)
def test_a_dashboard_loads_and_its_units_variables_and_data_source_exist(path):
    register_default_plugins()
    board = dashboard.Dashboard.from_json(written := json.loads(path.read_text()))
    assert is_within(written, json.loads(JSONEncoder().encode(board))), (
        "the SDK dropped a key that it does not know"
    )
    variables = {each.name: each for each in board.templating.list_val}
    assert all(dashboard.VariableType(each.type_val) for each in variables.values())
    assert (variables["datasource"].type_val, variables["datasource"].query) == ("datasource", "prometheus")
    for each in (*board.panels, variables["namespace"]):
        assert (each.datasource.type_val, each.datasource.uid) == ("prometheus", "${datasource}")
    assert (
        len({p.id_val for p in board.panels})
        == len({(p.grid_pos.x, p.grid_pos.y) for p in board.panels})
        == len(board.panels)
    )
    for panel in board.panels:
        assert panel.field_config.defaults.unit in UNITS and panel.description
        for target in panel.targets:
            assert isinstance(target, prometheus.Dataquery)
            assert (
                {"namespace"} <= set(re.findall(r"\$(\w+)", target.expr)) <= {*variables, "__rate_interval"}
            )
