from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.rig import Rig  # noqa: E402
from tests.support.sidecar import Sidecar  # noqa: E402
from tests.support.sink import Sink  # noqa: E402


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_rig(tmp_path_factory, cleanup):
    def make(**settings):
        rig = Rig(tmp_path_factory.mktemp("store"), **settings)
        cleanup.callback(rig.store.database.close)
        return rig

    return make


@pytest.fixture
def rig(new_rig):
    return new_rig()


@pytest.fixture
def new_sidecar(tmp_path_factory, cleanup):
    """Makes a sidecar that has not started yet. Keywords are its configuration file."""

    def make(**config):
        sidecar = Sidecar(tmp_path_factory.mktemp("sidecar"), **config)
        cleanup.callback(lambda: print(sidecar.log.read_text() if sidecar.log.exists() else ""))
        cleanup.callback(sidecar.kill)
        return sidecar

    return make


@pytest.fixture
def sidecar(new_sidecar):
    return new_sidecar().start()


@pytest.fixture(scope="module")
def shared_sidecar_env():
    return {}


@pytest.fixture(scope="module")
def shared_sidecar(tmp_path_factory, shared_sidecar_env):
    sidecar = Sidecar(tmp_path_factory.mktemp("sidecar"), shared_sidecar_env).start()
    yield sidecar
    sidecar.kill()
    assert "Traceback" not in sidecar.log.read_text()


@pytest.fixture
def new_sink(cleanup):
    def make(scheme="grpc", certificate=None):
        sink = Sink(scheme, certificate)
        cleanup.callback(lambda: sink.close())
        return sink

    return make
