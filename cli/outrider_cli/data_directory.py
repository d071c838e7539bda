"""One Outrider at a time uses a data directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from outrider_cli.errors import Problem


@contextmanager
def locked(data_dir: Path) -> Iterator[None]:
    lock = FileLock(data_dir / "lock", blocking=False, mode=0o600)
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise Problem(f"the data directory {data_dir} is already in use by another Outrider") from None
    except OSError as error:
        raise Problem(f"cannot use the data directory {data_dir}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
