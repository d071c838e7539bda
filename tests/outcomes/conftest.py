import pytest

from tests.outcomes.rig import OutcomeRig
from tests.store.conftest import postgres_server, postgres_url, url  # noqa: F401


@pytest.fixture
def new_rig(tmp_path_factory, cleanup):
    def make(**settings):
        rig = OutcomeRig(tmp_path_factory.mktemp("store"), **settings)
        cleanup.callback(rig.store.database.close)
        return rig

    return make


@pytest.fixture
def stored(new_rig, url):  # noqa: F811
    """A rig on each of the two databases."""
    return new_rig(url=url)
