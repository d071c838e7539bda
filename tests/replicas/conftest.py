from contextlib import closing
from functools import partial

import pytest

from tests.control.conftest import launch, model  # noqa: F401
from tests.replicas.cluster import Cluster
from tests.support.postgres import server


@pytest.fixture(scope="session")
def database():
    with server() as running:
        yield running


@pytest.fixture(scope="session")
def make_cluster(database, tmp_path_factory):
    def make(**config):
        return closing(Cluster(database.new_database(), partial(tmp_path_factory.mktemp, "replica"), **config))

    return make


@pytest.fixture
def new_cluster(make_cluster, cleanup):
    """Keywords are each replica's configuration file."""
    return lambda **config: cleanup.enter_context(make_cluster(**config))
