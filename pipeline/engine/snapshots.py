"""The folder of snapshots."""

import glob
import io
import itertools
import pickle
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

from pipeline.errors import RunError, UsageError
from pipeline.log import log
from pipeline.results.checkpoint import FORMAT_VERSION, Checkpoint, CorruptCheckpointError
from pipeline.results.folder import ResultsDir
from pipeline.results.names import SNAPSHOTS


class Snapshots:
    """<PREFIX>_<epoch>.pth, <PREFIX>_<epoch>_step<step>.pth in the middle of an epoch, and <PREFIX>_best.pth."""

    def __init__(self, results: ResultsDir, prefix: str) -> None:
        self.results, self.folder, self.prefix = results, results.root / SNAPSHOTS, prefix

    def path(self, epoch: int, step: int = 0) -> Path:
        return self.folder / f"{self.prefix}_{epoch}{f'_step{step}' if step else ''}.pth"

    def best(self, model: str = "") -> Path:
        return self.folder / f"{self.prefix}_best{f'_{model}' if model else ''}.pth"

    def positions(self) -> dict[Path, tuple[int, int]]:
        """Return each snapshot's epoch and step, newest first."""
        pattern = re.compile(re.escape(self.prefix) + r"_(\d+)(?:_step(\d+))?\.pth")
        matches = {path: pattern.fullmatch(path.name) for path in self.folder.glob("*.pth")}
        keys = {path: (int(match[1]), int(match[2] or 0)) for path, match in matches.items() if match}
        return dict(sorted(keys.items(), key=lambda item: item[1], reverse=True))

    def load_first_intact(self, paths: Iterable[Path]) -> Checkpoint | None:
        for path in filter(Path.exists, paths):
            try:
                return Checkpoint.load(path)
            except CorruptCheckpointError as error:
                log.warning(f"{error}; passing over it")
        return None

    def load_epoch(self, epoch: int) -> Checkpoint:
        if not self.path(epoch).exists():
            epochs = sorted(number for number, step in self.positions().values() if not step)
            raise UsageError(f"there is no snapshot {self.path(epoch)}; the epochs there are: {epochs or 'none'}")
        return Checkpoint.load(self.path(epoch))

    def require_free(self, paths: Iterable[Path]) -> None:
        """Refuse if any of the paths is a file of the user's."""
        self.results.require_free(*_result_names(paths))

    def save(self, state: Mapping[str, object], paths: list[Path]) -> None:
        buffer = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **state}, buffer)
        for name in _result_names(paths):
            self.results.write(name, buffer.getvalue())

    def prune(self, keep: int) -> None:
        """Remove all but that many of the newest snapshots. A `keep` below 1 keeps them all."""
        for path in self.folder.glob(f".{glob.escape(self.prefix)}_*.pth.partial"):  # what a killed run was writing
            path.unlink()
        self.results.remove(_result_names(list(self.positions())[keep:] if keep > 0 else []))

    def set_aside(self, paths: list[Path]) -> None:
        """Move snapshots that a resumed run is about to write anew out of its way."""
        self.require_free(paths)
        folders = (f"superseded_{number}" for number in itertools.count(1))
        folder = next(folder for folder in folders if not (self.folder / folder).exists())
        for path in paths:
            self.results.move(f"{SNAPSHOTS}/{path.name}", f"{SNAPSHOTS}/{folder}/{path.name}")
        log.info(f"Moved {len(paths)} snapshots, which this run would mix with its own, to {self.folder / folder}")


def _result_names(paths: Iterable[Path]) -> list[str]:
    return [f"{SNAPSHOTS}/{path.name}" for path in paths]


def require_plain(state: object, owner: str) -> None:
    """Fail now, not when resuming, on state that safe loading would refuse."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    try:
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except pickle.UnpicklingError:
        raise RunError(f"{owner} may hold only tensors, Python numbers, text, and lists and dicts of those") from None
