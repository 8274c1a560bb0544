"""`edgepipe init`: a small project to start from."""

import shlex
import shutil
from pathlib import Path

from pipeline.errors import UsageError


def init(folder: Path) -> None:
    """Copy the starter project into a new or empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder")
    try:
        starter = Path(__file__).parent / "starter"
        shutil.copytree(starter, folder, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    except OSError as error:
        raise UsageError(f"could not write {folder}: {error}") from None
    print(f"Wrote {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  python task.py train --cfg task.yml")
