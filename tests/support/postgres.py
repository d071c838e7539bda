"""A PostgreSQL server of the tests' own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import free_port, need


@contextmanager
def postgres():
    """Yields the URL of its first database."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = (debian[-1] if debian else Path(need("initdb")).resolve()).parent
    # It refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        port = free_port()
        run("initdb", "--auth=trust", "--username=outrider", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "-l", f"{folder}/log", "start")
        try:
            yield f"postgresql://outrider@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
