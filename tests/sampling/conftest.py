import pytest

from outrider_core import catalogue
from tests.sampling.replica import KEEP_NOTHING, Replica, moved_clock
from tests.store.conftest import postgres_server, postgres_url, url  # noqa: F401


@pytest.fixture
def calendar():
    with moved_clock() as moved:
        yield moved


@pytest.fixture
def new_replica(tmp_path_factory, calendar):
    made = []

    def make(directory=None, **settings):
        made.append(Replica(directory or tmp_path_factory.mktemp("replica"), calendar, **KEEP_NOTHING | settings))
        return made[-1]

    yield make
    for replica in made:
        replica.close()
    assert not any(replica.counted(catalogue.FAULTS) for replica in made)


@pytest.fixture
def replica(new_replica):
    return new_replica()
