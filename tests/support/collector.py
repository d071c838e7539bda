"""The Collector, for configurations that need parts of its contrib distribution."""

import os
import subprocess

import pytest

from tests.support.programs import need


def balancing_collector():
    program = need("otelcol")
    parts = subprocess.run([program, "components"], capture_output=True, text=True).stdout
    if missing := [name for name in ("load_balancing", "headers_setter") if name not in parts]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} lacks {missing}: see .ci/build-collector")
    return program


def assert_valid(config_file):
    done = subprocess.run([balancing_collector(), "validate", f"--config={config_file}"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
