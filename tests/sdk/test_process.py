"""What the SDK's threads share with the application: signals, forks, instrumentors and the exit."""

import multiprocessing
import subprocess
import sys
import urllib.request

import pytest
from opentelemetry import context

import outrider
from tests.sdk.application import environment_for
from tests.sdk.model_server import new_tag
from tests.sdk.waiting import BE_PATIENT, PATIENCE_SECONDS, until


def output_of(script, sidecar):
    command, environment = [sys.executable, "-c", BE_PATIENT + script], environment_for(sidecar.port)
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    return ended.returncode, ended.stdout + ended.stderr


def test_a_signal_that_the_application_has_blocked_waits_for_it(own_sidecar):
    script = """
import os, signal, outrider
outrider.init()
assert not signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
print(signal.sigwait([signal.SIGTERM]).name)
"""
    assert output_of(script, own_sidecar) == (0, "SIGTERM\n")


UNFINISHED = """
import os, sys, threading, outrider
from outrider._internal.state import sdk
outrider.init()

@outrider.tool
def words():
    yield
"""


def test_the_exit_does_not_wait_for_a_lock_that_a_daemon_thread_died_with(own_sidecar):
    script = """
unfinished = words()
next(unfinished)
sdk.link = None
holder = threading.Thread(target=sdk.runs._lock.acquire, daemon=True)
holder.start()
holder.join()
"""
    assert output_of(UNFINISHED + script, own_sidecar) == (0, "")


def test_a_forked_child_that_leaves_a_scope_open_exits(own_sidecar):
    script = """
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1])
import signal
signal.alarm(40)
unfinished = words()
next(unfinished)
"""
    assert output_of(UNFINISHED + script, own_sidecar)[0] == 0


def work_until_stopped():
    with pytest.raises(outrider.Stopped):
        until(outrider.raise_if_stopped, "the stop")


def test_a_forked_worker_that_only_asks_hears_of_the_stop(app, sidecar):
    def program(name):
        with outrider.agent(name):
            worker = multiprocessing.get_context("fork").Process(target=work_until_stopped)
            worker.start()
            with outrider.tool(name):
                worker.join()
        return worker.exitcode

    name = new_tag()
    job = app.start(program, name)

    sidecar.stop(sidecar.start_of(f"execute_tool {name}").trajectory_id)

    assert job.result(2 * PATIENCE_SECONDS) == 0


def test_instrumentors_are_told_to_leave_the_sdks_own_requests_alone(launch, own_sidecar):
    def program(endpoint):
        suppressed, original = [], urllib.request.OpenerDirector.open

        def instrumented(*args, **kwargs):
            suppressed.append(context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY))
            return original(*args, **kwargs)

        urllib.request.OpenerDirector.open = instrumented
        outrider.init(endpoint=endpoint)
        outrider.agent("bot").record()
        return until(lambda: suppressed, "an export")[0]

    app = launch(own_sidecar.port, OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf")

    assert app.run(program, f"http://127.0.0.1:{own_sidecar.port}") is True
