"""Chromium, and what the tests do in it again and again."""

import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.sdk.application import environment_for
from tests.sdk.waiting import BE_PATIENT
from tests.support.programs import eventually

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Left alone, a sample gives its last spans 2 s to leave, and a person 3 minutes to act.
_SAMPLE = BE_PATIENT + "from outrider_demo import pace; pace.PATIENCE_SECONDS = 3600; import outrider_demo.__main__"


@contextmanager
def chromium(path):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_OFFLINE) as browser:
        yield browser


def sign_in(page, token):
    page.get_by_label("Viewer or operator token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation")).to_be_visible()


def agent_environment(sidecar):
    return environment_for(0, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{sidecar.grpc}", OUTRIDER_CONTROL=sidecar.control)


@contextmanager
def scenario(sidecar, name, speed=10):
    """One sample agent in a process of its own, and the path of its page."""
    command = [sys.executable, "-c", _SAMPLE, "--once", name, "--speed", str(speed)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=agent_environment(sidecar)) as process:
        try:
            trace_id = bytes.fromhex(process.stdout.readline())
            eventually(lambda: sidecar.show(trace_id))
            yield process, f"trajectories/{trace_id.hex()}"
        finally:
            process.kill()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def node(page, name):
    return page.locator(f'.node[title^="{name}:"]')


def open_step(page, kind, index=0):
    row = page.locator(f"li[data-kind={kind}]").nth(index)
    row.locator(".step").press("Enter")
    return row.locator(".evidence")


def shows(locator, *texts):
    for text in texts:
        expect(locator).to_contain_text(text)
