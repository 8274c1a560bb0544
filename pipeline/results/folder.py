"""The results folder, which keeps a ledger of the files that it writes, and replaces or removes only those."""

import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline.errors import RunError, UsageError
from pipeline.log import log
from pipeline.results.files import as_json, atomic_write
from pipeline.results.lock import hold_lock
from pipeline.results.names import CONFIG, LEDGER, LOCK, LOG, PREDICT_LOCK, REPORT, SNAPSHOTS, SPLIT, STEP_LOG, SUMMARY
from pipeline.results.without_ledger import find_result_files, has_our_header, is_inside, is_snapshot

EDITABLE = (CONFIG, SUMMARY, REPORT, SPLIT)  # editing one of these must not stop a run from going on
ANY_DIGEST = "*"  # for a file that grows, or that no one edits


class ResultsDir:
    """Names are relative to the folder, with forward slashes. A file that the user has changed counts as theirs."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser()
        self._ledger: dict[str, list[str]] | None = None

    def refresh(self) -> None:
        """Read the ledger again when it is next needed, since other runs may have written meanwhile."""
        self._ledger = None

    def _create(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"the results folder {self.root} can't be made: {error.strerror}") from None

    def open_log(self) -> None:
        """Create the folder and record its log, so that no run of today's leaves a folder without a ledger."""
        self._create()
        with suppress(RunError):  # opening the log itself then gives the message
            self.record(LOG)

    @contextmanager
    def locked(self, name: str = LOCK) -> Iterator[None]:
        """Hold the folder against a second run."""
        self._create()
        self.require_free(name)
        with hold_lock(self.root / name, f"another run is using {self.root}; wait, or choose another --output"):
            yield

    # Whose a file is.

    def owns(self, name: str) -> bool:
        """Return whether edgepipe wrote that file, and it is unchanged."""
        path = self.root / name
        if os.path.islink(path) or not os.path.isfile(path):
            return False
        if name in (LOCK, PREDICT_LOCK, LOG, STEP_LOG):
            return has_our_header(path)
        digests = self._digests.get(name)
        if digests is None:  # snapshots are often copied without the rest
            return name.startswith(f"{SNAPSHOTS}/") and is_snapshot(path)
        try:
            return ANY_DIGEST in digests or _digest(path) in digests
        except PermissionError:  # on Windows, another program may hold it open; then it can't be known to be unchanged
            return False

    def require_free(self, *names: str) -> None:
        """Refuse, before any work, if something of the user's has a name that is needed."""
        folders = {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}
        taken = [name for name in folders if os.path.lexists(self.root / name) and not (self.root / name).is_dir()]
        editable = self._digests.keys() & EDITABLE
        taken += [name for name in names if name not in editable and not self._is_free(name)]
        if taken:
            listed = ", ".join(sorted(taken)[:10]) + (f" and {len(taken) - 10} more" if len(taken) > 10 else "")
            raise UsageError(
                f"{self.root} holds {listed}, which edgepipe did not write or which was changed since. "
                "The name is needed: move that away, or choose another folder"
            )

    def actual_name(self, name: str) -> str:
        """Return the name that our file has: that one or, if a file of the user's has it, one with .new in it."""
        stem, suffix = os.path.splitext(name)
        alternatives = (f"{stem}.new{number or ''}{suffix}" for number in itertools.count())
        return next(filter(self._is_free, itertools.chain([name], alternatives)))

    def _is_free(self, name: str) -> bool:
        return not os.path.lexists(self.root / name) or self.owns(name)

    def files_under(self, folder: str) -> list[str]:
        """Return the recorded names in a subfolder, at any depth, or all of them for ''."""
        return [name for name in self._digests if name.startswith(f"{folder}/") or not folder]

    # Reading and writing.

    def read(self, name: str) -> bytes:
        """Return the content of our file of that name, which is empty if there is none."""
        path = self.root / self.actual_name(name)
        return path.read_bytes() if os.path.isfile(path) else b""

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name) or "{}")

    def write(self, name: str, content: str | bytes | Iterable[str]) -> str:
        """Write a file atomically, and return the name that it got."""
        actual = self.actual_name(name)
        if actual != name and actual not in self._digests:
            log.warning(f"{self.root / name} is yours, or was changed, so it stays; ours is {actual}")
        digest = hashlib.sha256()
        with atomic_write(self.root / actual) as file:
            for piece in [content] if isinstance(content, str | bytes) else content:
                data = piece.encode("utf-8", "backslashreplace") if isinstance(piece, str) else piece
                file.write(data)
                digest.update(data)
            self.record(actual, ANY_DIGEST if name.endswith(".pth") else digest.hexdigest()[:16])  # before the rename
        return actual

    def write_json(self, name: str, value: object) -> None:
        self.write(name, as_json(value, indent=1) + "\n")

    def write_all(self, files: dict[str, Path]) -> None:
        """Copy files that belong together. All are written before the first takes its place."""
        self.require_free(*files)
        with ExitStack() as renames:
            for name, source in files.items():
                file = renames.enter_context(atomic_write(self.root / name))
                file.write(source.read_bytes())
                file.flush()
                self.record(name, _digest(source))

    @contextmanager
    def growing(self, name: str) -> Iterator[Path]:
        """Yield the path of a file that is written bit by bit, and is worth keeping however the block ends."""
        actual = self.actual_name(name)
        path = self.root / actual
        path.parent.mkdir(parents=True, exist_ok=True)
        self.record(actual)
        try:
            yield path
        finally:
            with suppress(RunError):  # on a full disk, it only stays ours whatever is changed in it
                self.record(actual, None)
                if path.is_file():
                    self.record(actual, _digest(path))

    @contextmanager
    def staging(self, folder: str) -> Iterator[Path]:
        """Yield an empty folder to fill. What it holds at the end goes into `folder`."""
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
            for path in sorted(filter(Path.is_file, Path(scratch).rglob("*"))):
                self.write(f"{folder}/{path.relative_to(scratch).as_posix()}", path.read_bytes())

    def move(self, name: str, target: str) -> None:
        (self.root / target).parent.mkdir(parents=True, exist_ok=True)
        self.record(target, ANY_DIGEST)
        (self.root / name).rename(self.root / target)
        self.record(name, None)

    def remove(self, names: Iterable[str]) -> None:
        """Remove those of the files that are ours, and the folders that this leaves empty."""
        for name in filter(self.owns, list(names)):
            try:
                (self.root / name).unlink()
            except OSError as error:
                raise RunError(f"could not remove {self.root / name}: {error.strerror}") from None
            self.record(name, None)
            with suppress(OSError):
                for folder in PurePosixPath(name).parents[:-1]:
                    (self.root / folder).rmdir()

    def clear(self, folder: str, keep: Collection[str] = ()) -> None:
        """Remove our files in a subfolder."""
        self.remove(name for name in self.files_under(folder) if name not in keep)

    def remove_all(self) -> None:
        """Remove all that is ours, and the folder too unless the user has something in it."""
        self.clear("")
        with suppress(OSError):
            if not any(os.path.lexists(self.root / name) for name in self._digests):
                (self.root / LEDGER).unlink(missing_ok=True)
            self.root.rmdir()

    # The ledger: a line of name and digest for each file written, and of name and null for each removed.

    @property
    def _digests(self) -> dict[str, list[str]]:
        if self._ledger is None:
            self._ledger = _read_ledger(self.root)
        return self._ledger

    def record(self, name: str, digest: str | None = ANY_DIGEST) -> None:
        """Note a file as ours or, with None, as gone."""
        known, ledger = self._digests, self.root / LEDGER
        if digest in known.get(name, ())[-1:]:
            return
        unrecorded = [] if ledger.exists() else [(other, digests[-1]) for other, digests in known.items()]
        try:
            with ledger.open("a", encoding="ascii") as file:
                file.write("".join(f"\n{json.dumps(entry)}" for entry in [*unrecorded, (name, digest)]))
        except OSError as error:
            raise RunError(f"could not write {ledger}: {error.strerror}") from None
        _apply_entry(known, name, digest)


def _read_ledger(root: Path) -> dict[str, list[str]]:
    """Return the digests that each file of ours may have."""
    if not os.path.isfile(root / LEDGER):
        return {name: [ANY_DIGEST if grows else _digest(root / name)] for name, grows in find_result_files(root)}
    digests: dict[str, list[str]] = {}
    for line in (root / LEDGER).read_bytes().splitlines():
        with suppress(ValueError, TypeError):  # a line that a killed run left unfinished
            name, digest = json.loads(line)
            if is_inside(name):
                _apply_entry(digests, name, digest)
    return digests


def _apply_entry(digests: dict[str, list[str]], name: str, digest: str | None) -> None:
    if digest is None:
        digests.pop(name, None)
    else:  # a run that is killed between the record and the rename leaves the earlier file
        digests[name] = [*digests.get(name, ()), digest]


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):  # a camera's video may not fit in memory
            digest.update(block)
    return digest.hexdigest()[:16]
