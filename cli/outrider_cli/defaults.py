"""Defaults that the server and its clients share. Imported by every command, so it stays light."""

from pathlib import Path

from platformdirs import user_data_path

DEFAULT_WEB = "127.0.0.1:4380"


def default_data_dir() -> Path:
    return user_data_path("outrider")
