"""A system clock that a test can set, through libfaketime."""

from pathlib import Path

from tests.support.programs import need


def faked(offset_file):
    """The environment of a process whose system clock is off by the seconds in that file."""
    libraries = Path(need("faketime")).parents[1] / "lib"
    return {
        "LD_PRELOAD": str(next(libraries.glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(offset_file),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


def shift(offset_file, seconds):
    (draft := offset_file.with_suffix(".new")).write_text(f"{seconds:+d}\n")
    draft.replace(offset_file)
