"""The temporary folder in which a bundle is built, and saying plainly when its disk is full."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import RunError


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise RunError(
            f"could not write the bundle's temporary files in {tempfile.gettempdir()}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder"
        ) from None
