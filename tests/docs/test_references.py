import re
from pathlib import Path

import pytest
import yaml

from outrider_cli.config import Settings, load_settings
from outrider_core.catalogue import CATALOGUE, SCOPE_LABELS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_metrics_page_is_the_catalogue():
    def row(metric):
        labels = ", ".join(f"`{label}`" for label in metric.labels if label not in SCOPE_LABELS)
        return f"| `{metric.name}` | {metric.type} | {labels} | {metric.help} |".replace("|  |", "| |")

    documented = [line for line in (ROOT / "docs/metrics.md").read_text().splitlines() if line.startswith("| `")]
    assert sorted(documented) == sorted(map(row, CATALOGUE.values()))


def test_every_setting_is_on_the_configuration_page():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in Settings.model_fields if not re.search(f"`{name}[`.]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_sample_settings_load(page, tmp_path):
    text = page.read_text()
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for sample in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        if isinstance(keys := yaml.safe_load(sample), dict) and keys.keys() <= Settings.model_fields.keys():
            (tmp_path / "sample.yml").write_text(sample)
            load_settings(tmp_path / "sample.yml")
