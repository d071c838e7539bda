"""Each reference page opens with an introduction that is written by hand. All below the mark is generated."""

from pathlib import Path

from outrider_cli.main import app
from outrider_cli.reference import api, commands, metrics, settings

_MARK = "<!-- `make docs` writes the rest of this page from the code. -->"


def reference_pages(checkout: Path) -> dict[Path, str]:
    references = {
        "configuration.md": settings.blocks(),
        "metrics.md": metrics.blocks(),
        "commands.md": commands.blocks(app),
        "api.md": api.blocks((checkout / "control/control.proto").read_text()),
    }
    pages = {}
    for name, blocks in references.items():
        path = checkout / "docs" / name
        introduction = path.read_text().partition(_MARK)[0].rstrip()
        pages[path] = "\n\n".join([introduction, _MARK, *blocks]) + "\n"
    return pages
