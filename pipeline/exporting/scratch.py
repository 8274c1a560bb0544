"""The temporary folder in which a bundle is built, and saying plainly when its disk is full."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import RunError

NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
PROBE_BYTES = 2**20


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise RunError(
            f"could not write the bundle's temporary files in {tempfile.gettempdir()}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder"
        ) from None


def require_room(folder: Path) -> None:
    """Converters and compilers fail on a full disk without saying so. This shows whether their files could grow."""
    files = filter(Path.is_file, folder.rglob("*"))
    largest = max(files, key=lambda file: file.stat().st_size, default=folder / "probe")
    with largest.open("ab") as file:
        size = file.tell()
        file.write(bytes(PROBE_BYTES))
        file.flush()
        file.truncate(size)
