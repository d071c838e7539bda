"""The tests of a shared TLS connection, through a proxy that is itself reached over TLS."""

import pytest

from tests.sdk.proxy import Proxy
from tests.sdk.test_tls import (  # noqa: F401
    authority,
    model,
    server_context,
    test_a_shared_connection_carries_a_long_prompt_and_keeps_the_clients_timeout,
    test_resets_sent_while_a_neighbour_reads_do_not_end_its_call,
)

pytestmark = pytest.mark.xdist_group("TLS in TLS")


@pytest.fixture(scope="module")
def app_variables(authority):  # noqa: F811
    with authority.cert_pem.tempfile() as path, Proxy(server_context(authority, "http/1.1")) as proxy:
        yield {"SSL_CERT_FILE": path, "HTTPS_PROXY": proxy.url}
        assert proxy.tunnels
