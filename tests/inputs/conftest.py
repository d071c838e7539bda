"""The same examples on every run. For a longer search, with new ones: HYPOTHESIS_PROFILE=long pytest tests/inputs"""

import os

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.store.conftest import postgres_server, postgres_url, url  # noqa: F401

_shared = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _shared, max_examples=60, derandomize=True)
settings.register_profile("long", _shared, max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "1000")))
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
if settings().derandomize:
    # Hypothesis also draws the literals of all imported source, so examples would depend on the tests that ran before.
    providers._get_local_constants = lambda: providers._local_constants
