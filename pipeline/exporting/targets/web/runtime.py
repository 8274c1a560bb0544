"""onnxruntime-web, which a web bundle carries. npm fetches one pinned release, once, and its files are checked."""

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.results.files import cache_folder

PACKAGE = "onnxruntime-web@1.31.1"
CHECKSUMS = {
    "ort.wasm.bundle.min.mjs": "51bd7168175767324ab0acfcfc4ca94a096a3826e3ebac9ccc4f195eb865f8dd",
    "ort-wasm-simd-threaded.wasm": "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
}
MIN_NODE_VERSION = 18
FETCH_SECONDS = 600


def require_node() -> None:
    version = ""
    if shutil.which("node"):
        version = subprocess.run(["node", "--version"], capture_output=True, text=True, check=False).stdout
    major = version.lstrip("v").partition(".")[0]
    if not major.isdecimal() or int(major) < MIN_NODE_VERSION:
        present = f"this one is {version.strip()}" if version else "there is no `node` on the PATH"
        raise UsageError(
            f"the target web needs Node.js {MIN_NODE_VERSION} or later, with npm, since the proof runs the bundle's "
            f"JavaScript; {present}. Install it from nodejs.org, or with: apt install nodejs npm"
        )


def runtime_folder() -> Path:
    """Return the folder that holds the files of CHECKSUMS, and fetch them first if need be."""
    folder = cache_folder() / PACKAGE.replace("@", "-")
    if not _has_valid_files(folder):
        try:
            _fetch(folder)
        except (OSError, subprocess.SubprocessError, tarfile.TarError, ValueError, KeyError) as error:
            cause = " ".join(str(getattr(error, "stderr", "") or error).split())[:300]
            raise UsageError(
                f"the target web needs {PACKAGE}, and npm could not fetch it ({cause}). With no network here, run "
                f"`npm pack {PACKAGE}` elsewhere, and put {' and '.join(CHECKSUMS)} from its dist/ into {folder}"
            ) from None
    return folder


def _has_valid_files(folder: Path) -> bool:
    files = {folder / name: checksum for name, checksum in CHECKSUMS.items()}
    return all(file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == files[file] for file in files)


def _fetch(folder: Path) -> None:
    log.info(f"Fetching {PACKAGE} with npm, into {folder}")
    folder.mkdir(parents=True, exist_ok=True)
    command = [shutil.which("npm") or "npm", "pack", "--ignore-scripts", "--no-update-notifier", PACKAGE]
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=FETCH_SECONDS, check=True)
        (packed,) = scratch.glob("*.tgz")
        with tarfile.open(packed) as archive:
            for file in CHECKSUMS:
                member = archive.extractfile(f"package/dist/{file}")
                (scratch / file).write_bytes(member.read() if member else b"")
        if not _has_valid_files(scratch):
            raise ValueError("its files don't have the pinned checksums")
        for file in CHECKSUMS:
            (scratch / file).replace(folder / file)
