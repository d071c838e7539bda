import itertools
from contextlib import closing

import pytest

import outrider
from tests.sdk.application import Application, environment_for
from tests.sdk.model_server import ModelServer
from tests.sdk.waiting import be_patient


@pytest.fixture(scope="session")
def model():
    with ModelServer() as server:
        yield server


def environment_of(sidecar, service, **variables):
    connection = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{sidecar.grpc}", "OUTRIDER_CONTROL": sidecar.control}
    return environment_for(0, **{"OTEL_SERVICE_NAME": service, **connection, **variables})


@pytest.fixture
def launch(tmp_path, cleanup):
    """Starts a process that has called `outrider.init()` for a real sidecar. Keywords are environment variables."""
    numbers = itertools.count()

    def start(sidecar, service="shop", init=outrider.init, **variables):
        log = tmp_path / f"stderr-{next(numbers)}"
        application = cleanup.enter_context(closing(Application(environment_of(sidecar, service, **variables), log)))
        application.run(be_patient)
        application.run(init)
        return application

    return start
