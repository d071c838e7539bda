"""Installs the last commit as users would, outside the checkout, and runs the demo with its pages.

python -m bench.install --python python3.14 --python python3.15 [CASE ...]
python -m bench.install --python python3.11 sdk-pip sdk-uv sdk-oldest
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import traceback
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}") or "uv"
_TOKEN = "the-install-check-reads-with-this"
_PATIENCE_SECONDS = 900
_LEFTOVERS = ("node_modules", "__pycache__", ".venv", ".cache", ".hypothesis", ".mypy_cache", "dist", "build", ".env")
_AGENT = """
import outrider
outrider.init()
with outrider.agent("installed-alone"), outrider.llm_call("gpt-4o-mini", provider="openai") as call:
    call.set_usage(input_tokens=1000, output_tokens=100)
assert outrider.flush()
"""


def run(*command: object, cwd: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=_environment() | (env or {}), capture_output=True)
    assert done.returncode == 0, f"{command} failed:\n{(done.stdout + done.stderr)[-4000:].decode(errors='replace')}"
    return done.stdout.decode()


def _environment() -> dict[str, str]:
    ours = ("OUTRIDER_", "OTEL_", "PYTHONPATH", "VIRTUAL_ENV")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def build(source: Path, into: Path) -> Path:
    """The wheel, made from the sdist as an installer would make it."""
    run(UV, "build", "--out-dir", into, source, cwd=into)
    with tarfile.open(next(into.glob("*.tar.gz"))) as sdist:
        unwanted = [name for name in sdist.getnames() if set(Path(name).parts) & set(_LEFTOVERS)]
    assert not unwanted, f"the sdist holds {unwanted[:5]}"
    wheel = next(into.glob("*.whl"))
    missing = _package_files(source) - set(zipfile.ZipFile(wheel).namelist())
    assert not missing, f"the wheel lacks {sorted(missing)}"
    return wheel


def _package_files(source: Path) -> set[str]:
    packages = [init.parent for init in source.glob("*/outrider*/__init__.py")]
    files = [(package, path) for package in packages for path in package.rglob("*") if path.is_file()]
    return {path.relative_to(package.parent).as_posix() for package, path in files if "__pycache__" not in path.parts}


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    addresses: dict[str, str]

    def get(self, path: str) -> bytes:
        request = Request(f"http://{self.addresses['WEB']}{path}", headers={"authorization": f"Bearer {_TOKEN}"})
        with urlopen(request, timeout=60) as reply:
            return bytes(reply.read())

    def wait_for(self, path: str, text: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if text.encode() in self.get(path):
                    return
            time.sleep(0.5)
        raise AssertionError(f"{path} never showed {text}")


@contextmanager
def _started(*command: object, cwd: Path, env: dict[str, str] | None = None) -> Iterator[Running]:
    with ExitStack() as taken:
        addresses = {
            name: f"127.0.0.1:{taken.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
            for name in ("OTLP_GRPC", "OTLP_HTTP", "CONTROL", "WEB")
        }
    settings = addresses | {"VIEWER_TOKEN": _TOKEN, "DATA_DIR": str(cwd / "data")}
    variables = _environment() | {f"OUTRIDER_{name}": value for name, value in settings.items()} | (env or {})
    with (log := cwd / "outrider.log").open("wb") as output:
        arguments = list(map(str, command))
        process = subprocess.Popen(arguments, cwd=cwd, env=variables, stdout=output, stderr=output, process_group=0)
    try:
        yield Running(process, addresses)
    except Exception as error:
        error.add_note(log.read_text()[-4000:])
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)
    assert "Traceback" not in log.read_text(), log.read_text()


def check_demo(*command: object, cwd: Path, env: dict[str, str] | None = None) -> None:
    with _started(*command, cwd=cwd, env=env) as demo:
        demo.wait_for("/metrics", "agent_cost_usd_total{")
        demo.wait_for("/api/trajectories", '"completed"')
        assert b"ui/standalone.js" in demo.get("/trajectories")
        assets = ROOT / "web" / "outrider_web"
        for asset in (path for path in assets.glob("ui/**/*") if path.suffix in (".js", ".css", ".svg")):
            assert demo.get(f"/{asset.relative_to(assets).as_posix()}"), asset


@dataclass
class Trial:
    python: str
    directory: Path

    def clone(self) -> Path:
        run("git", "clone", "--quiet", ROOT, "clone", cwd=self.directory)
        return self.directory / "clone"

    def install(self, installer: str, *arguments: object) -> Path:
        """Into a new environment, whose `bin` is returned."""
        programs = self.directory / "venv" / "bin"
        run(self.python, "-m", "venv", *(["--without-pip"] if installer == "uv" else []), "venv", cwd=self.directory)
        if installer == "uv":
            run(UV, "pip", "install", "--python", programs / "python", *arguments, cwd=self.directory)
        else:
            run(programs / "pip", "install", "--no-compile", *arguments, cwd=self.directory)
        return programs

    def whole(self, installer: str, *arguments: object) -> None:
        command = self.install(installer, *arguments) / "outrider"
        check_demo(command, "demo", cwd=self.directory)
        run(command, "generate", "--out", "generated", cwd=self.directory)

    def sdk(self, installer: str, *arguments: object) -> None:
        """Against the checkout's sidecar."""
        programs = self.install(installer, *arguments)
        assert not (programs / "outrider").exists()
        with _started(sys.executable, "-m", "outrider_cli", "serve", cwd=self.directory) as sidecar:
            sidecar.wait_for("/readyz", "")
            grpc, control = sidecar.addresses["OTLP_GRPC"], sidecar.addresses["CONTROL"]
            connection = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{grpc}", "OUTRIDER_CONTROL": control}
            run(programs / "python", "-W", "error", "-c", _AGENT, cwd=self.directory, env=connection)
            sidecar.wait_for("/api/trajectories", "installed-alone")

    def readme(self) -> None:
        """Of the tests, `make test` collects all and runs a few."""
        clone, make = self.clone(), ("make", f"PYTHON={self.python}")
        check_demo(*make, "demo", cwd=clone)
        run(*make, "test", cwd=clone, env={"PYTEST_ADDOPTS": "--maxprocesses 1 -k 'test_read_api or test_parts'"})


_GIT, _OLDEST = f"git+{ROOT.as_uri()}", "--resolution=lowest-direct"
CASES: dict[str, Callable[[Trial], None]] = {
    "wheel-pip": lambda trial: trial.whole("pip", build(trial.clone(), trial.directory)),
    "wheel-uv": lambda trial: trial.whole("uv", build(trial.clone(), trial.directory)),
    "git-pip": lambda trial: trial.whole("pip", _GIT),
    "git-uv": lambda trial: trial.whole("uv", _GIT),
    "sdk-pip": lambda trial: trial.sdk("pip", f"{_GIT}#subdirectory=sdk"),
    "sdk-uv": lambda trial: trial.sdk("uv", f"{_GIT}#subdirectory=sdk"),
    "oldest": lambda trial: trial.whole("uv", _OLDEST, "--editable", trial.clone()),
    "sdk-oldest": lambda trial: trial.sdk("uv", _OLDEST, "--editable", trial.clone() / "sdk"),
    "readme": Trial.readme,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", help="the oldest first; default: this one")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CASES)}")
    options = parser.parse_args()
    pythons, failures = options.python or [sys.executable], 0
    for python in pythons:
        for name in options.cases or CASES:
            if "oldest" in name and python != pythons[0]:
                continue  # old releases have no wheels for a new Python
            with tempfile.TemporaryDirectory(prefix="outrider-install-") as directory:
                try:
                    CASES[name](Trial(python, Path(directory)))
                    print(f"ok      {name} on {python}", flush=True)
                except AssertionError, OSError:
                    failures += 1
                    print(f"FAILED  {name} on {python}\n{traceback.format_exc(0)}", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
