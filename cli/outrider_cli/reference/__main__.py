import sys
from pathlib import Path

from outrider_cli.errors import reported
from outrider_cli.reference.pages import reference_pages

if __name__ == "__main__":
    with reported():
        for path, text in reference_pages(Path(sys.argv[1])).items():
            path.write_text(text)
