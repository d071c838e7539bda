import itertools
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import outrider
from tests.sdk.application import Application, environment_for
from tests.sdk.fake_sidecar import FakeSidecar
from tests.sdk.model_server import ModelServer
from tests.sdk.waiting import be_patient, until

pytest.register_assert_rewrite("tests.sdk.stopping")


@pytest.fixture(scope="session")
def model() -> Iterator[ModelServer]:
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def sidecar() -> Iterator[FakeSidecar]:
    with closing(FakeSidecar()) as server:
        yield server


@pytest.fixture(scope="module")
def app_variables() -> dict[str, str]:
    """A module overrides this to add to its application's environment."""
    return {}


@pytest.fixture(scope="module")
def app(
    sidecar: FakeSidecar, app_variables: dict[str, str], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Application]:
    """A process that has called `outrider.init()`, shared by a module's tests. The SDK must have had no complaint."""
    environment = environment_for(sidecar.port, **app_variables)
    with closing(Application(environment, tmp_path_factory.mktemp("app") / "stderr")) as process:
        process.run(be_patient)
        process.run(outrider.init)
        until(lambda: sidecar.streams, "the control stream")
        yield process
    assert "Outrider:" not in process.stderr


@pytest.fixture
def own_sidecar() -> Iterator[FakeSidecar]:
    with closing(FakeSidecar()) as server:
        yield server


@pytest.fixture
def launch(tmp_path: Path) -> Iterator[Callable[..., Application]]:
    """Starts processes that have not called `init()`, given the sidecar's port and further environment variables."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(port: int, patient: bool = True, **variables: str) -> Application:
            log = tmp_path / f"stderr-{next(numbers)}"
            process = stack.enter_context(closing(Application(environment_for(port, **variables), log)))
            if patient:
                process.run(be_patient)
            return process

        yield start


@pytest.fixture
def dead_port() -> Iterator[int]:
    """Reserved, and refusing connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
