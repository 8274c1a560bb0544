"""Keeping a second process out of a folder that is being written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.errors import UsageError


@contextmanager
def hold_lock(file: Path, busy_message: str) -> Iterator[None]:
    """Hold a lock file, or raise UsageError. The system frees it if this process dies."""
    try:
        file.parent.mkdir(exist_ok=True)
        lock = FileLock(file, timeout=1).acquire()
    except Timeout:
        raise UsageError(busy_message) from None
    except OSError as error:
        raise UsageError(f"can't write to {file.parent}: {error.strerror}") from None
    with lock:
        yield
