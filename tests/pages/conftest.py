import pytest

from tests.pages.browser import PATIENCE_MS, chromium, sign_in
from tests.support.programs import free_port, need, running

# Response buffering is left on, as it is by default.
NGINX = """
daemon off; master_process off; pid {here}/pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path {here}/1; proxy_temp_path {here}/2; fastcgi_temp_path {here}/3;
  uwsgi_temp_path {here}/4; scgi_temp_path {here}/5;
  server {{ listen 127.0.0.1:{port}; location /ops/outrider/ {{ proxy_pass {upstream}/; }} }}
}}
"""
# After these the sidecar answers an order with `unconfirmed`, or with `error`.
ACK_LIMIT, STORE_LIMIT = "sdks.ACK_SECONDS", "storage._PATIENCE_SECONDS"


def patient(directory, usual_limit=None):
    """The environment of a sidecar that waits for as long as a stalled machine may take."""
    longer = [f"{limit} = 50" for limit in (ACK_LIMIT, STORE_LIMIT) if limit != usual_limit]
    (directory / "sitecustomize.py").write_text("\n".join(["from outrider_control import sdks, storage", *longer]))
    return {"PYTHONPATH": str(directory)}


@pytest.fixture
def usual_limit():
    """The one that a test is about."""


@pytest.fixture
def sidecar(new_sidecar, tmp_path, usual_limit):
    return new_sidecar(env=patient(tmp_path, usual_limit)).start()


@pytest.fixture(scope="module")
def shared_sidecar_env(tmp_path_factory):
    return patient(tmp_path_factory.mktemp("patience"))


@pytest.fixture(scope="module")
def browser():
    with chromium(need("chromium")) as started:
        yield started


@pytest.fixture(scope="module")
def behind_nginx(shared_sidecar, tmp_path_factory):
    here, port = tmp_path_factory.mktemp("nginx"), free_port()
    (here / "nginx.conf").write_text(NGINX.format(here=here, port=port, upstream=shared_sidecar.url))
    url = f"http://127.0.0.1:{port}/ops/outrider"
    with running([need("nginx"), "-e", "stderr", "-c", here / "nginx.conf"], here / "log", f"{url}/readyz"):
        yield url


@pytest.fixture
def page(browser):
    """A test fails on any script error, and on any breach of the content security policy."""
    faults = []
    with browser.new_context(viewport={"width": 1366, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(error.stack))
        opened.on("console", lambda said: faults.extend([said.text] * ("Content Security Policy" in said.text)))
        yield opened
    assert not faults


@pytest.fixture
def visit(page, shared_sidecar):
    def go(path, role="operator", sidecar=shared_sidecar, base=None):
        if page.goto(f"{base or sidecar.url}/{path}").status == 401:
            sign_in(page, sidecar.secret(f"{role}_token"))

    return go
