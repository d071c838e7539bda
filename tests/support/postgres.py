"""A PostgreSQL server of the tests' own."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.programs import free_port, need


class Postgres:
    def __init__(self, folder: str, durable: bool) -> None:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = (debian[-1] if debian else Path(need("initdb")).resolve()).parent
        self._folder, port = folder, free_port()
        self._options = f"-h 127.0.0.1 -p {port} -k {folder} {'' if durable else '-F'}"
        self.url = f"postgresql://outrider@127.0.0.1:{port}/postgres"
        # It refuses to run as root.
        self._as_user: list[str] = []
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
            # Popen's `user` would fork, and in a forked child gRPC's handlers abort now and then.
            self._as_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        self._run("initdb", "--auth=trust", "--username=outrider", "--encoding=UTF8", "--no-sync")

    def _run(self, program: str, *arguments: str) -> None:
        command = [*self._as_user, str(self._programs / program), "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        self._run("pg_ctl", "-w", "-o", self._options, "-l", f"{self._folder}/log", "start")

    def crash(self) -> None:
        self._run("pg_ctl", "-m", "immediate", "stop")

    def new_database(self) -> str:
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}".encode())
        return f"{self.url.rpartition('/')[0]}/{name}"

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(int(Path(self._folder, "data/postmaster.pid").read_text().split()[0]))

    @contextmanager
    def down(self) -> Iterator[None]:
        self.crash()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hung(self) -> Iterator[None]:
        def send(number: int) -> None:
            self.process.send_signal(number)
            for child in self.process.children():
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)


@contextmanager
def server(durable: bool = False) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as folder:
        running = Postgres(folder, durable)
        running.start()
        try:
            yield running
        finally:
            running.crash()


@contextmanager
def postgres() -> Iterator[str]:
    """Yields the URL of its first database."""
    with server() as running:
        yield running.url
