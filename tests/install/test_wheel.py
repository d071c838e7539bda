import zipfile

from bench import install
from tests.support.programs import need
from tests.support.sidecar import OUTRIDER


def test_the_demo_runs_from_a_wheel(tmp_path):
    """On this environment's libraries. bench/install.py installs those too."""
    need(install.UV)
    zipfile.ZipFile(install.build(install.ROOT, tmp_path)).extractall(site := tmp_path / "site")
    first_on_the_path = {"PYTHONPATH": str(site)}
    where = "import outrider_web; print(outrider_web.__file__)"
    assert install.run(OUTRIDER[0], "-c", where, cwd=tmp_path, env=first_on_the_path).startswith(str(site))
    install.check_demo(*OUTRIDER, "demo", cwd=tmp_path, env=first_on_the_path)
