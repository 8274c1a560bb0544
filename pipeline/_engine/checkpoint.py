"""The checkpoint format, and the folder of snapshots."""

import io
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._errors import RunError, UsageError
from .._files import replacing
from .._log import log

FORMAT_VERSION = 1


class TornFileError(UsageError):
    """The file is cut short or damaged."""


@dataclass
class Checkpoint:
    """A snapshot of ours, or any file of weights (which then has only `model`)."""

    path: Path
    state: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            raise UsageError(f"there is no checkpoint {path}")
        try:
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:  # torch.load doesn't look at the checksums
                    if archive.testzip():
                        raise zipfile.BadZipFile
            if path.suffix == ".safetensors":
                from safetensors.torch import load_file

                state: Any = load_file(path)
            else:
                state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can fail anywhere in the unpickler
            if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
                message = f"{path} holds Python objects, which are never loaded; save model.state_dict() instead"
                raise UsageError(message) from None
            raise TornFileError(f"{path} is cut short, damaged or not a checkpoint") from None
        if not isinstance(state, Mapping):
            raise UsageError(f"{path} is neither a checkpoint nor a state dict")
        if (version := state.get("format_version", 0)) > FORMAT_VERSION:
            raise UsageError(f"{path} has the newer checkpoint format {version}; upgrade edgepipe to open it")
        if version:
            return cls(path, dict(state))
        key = next((key for key in ("model", "state_dict") if isinstance(state.get(key), Mapping)), None)
        weights = state[key] if key else state
        if all(str(name).startswith("module.") for name in weights):
            weights = {name.removeprefix("module."): value for name, value in weights.items()}
        return cls(path, {**(state if key else {}), "model": weights})

    @property
    def chosen(self) -> str:
        """Which weights to use: `model`, or `ema`."""
        return self.state.get("chosen", "model")

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.state[self.chosen]

    @property
    def config(self) -> dict[str, Any] | None:
        return self.state["config"] if "format_version" in self.state else None

    def __str__(self) -> str:
        epoch = f", after epoch {self.state['epoch']}" if "epoch" in self.state else ""
        return f"{self.path} ({'EMA' if self.chosen == 'ema' else 'raw'} weights{epoch})"


def stored_config(path: Path) -> dict[str, Any]:
    """A checkpoint's config, without what belonged to that one run."""
    checkpoint = Checkpoint.load(path)
    config = checkpoint.config
    if config is None:
        raise UsageError(f"{path} holds only weights; give --cfg too")
    for key in ("RESUME", "RESUME_EPOCH", "START_EPOCH", "FINE_TUNE", "FINE_TUNE_MODEL", "RESULTS_ROOT", "KFOLD"):
        del config["PIPELINE"]["TRAIN"][key]
    if Counter(config["PIPELINE"]["DATA"]["CLASSES"]) == Counter(checkpoint.state["labels"]):
        config["PIPELINE"]["DATA"]["CLASSES"] = []  # they came from the data, as new data's will
    if checkpoint.state["labels"]:
        config["MODEL"].pop("NUM_CLASSES", None)
    # Opening a checkpoint must not start a program or a hook that it names.
    del config["PIPELINE"]["DEPLOY"]["ONNX2NCNN"], config["PIPELINE"]["HOOKS"]
    return config


def save(state: dict[str, Any], paths: list[Path]) -> None:
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **state}, buffer)
    for path in paths:
        with replacing(path, "wb") as file:
            file.write(buffer.getbuffer())


def require_plain(state: Any, owner: str) -> None:
    """Fail now, not when resuming, on state that safe loading would refuse."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    try:
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except pickle.UnpicklingError:
        raise RunError(f"{owner} may hold only tensors, Python numbers, text, and lists and dicts of those") from None


class Snapshots:
    """<PREFIX>_<epoch>.pth, <PREFIX>_<epoch>_step<step>.pth in the middle of an epoch, and <PREFIX>_best.pth."""

    def __init__(self, results: Path, prefix: str) -> None:
        self.folder, self.prefix = results / "snapshots", prefix

    def path(self, epoch: int, step: int = 0) -> Path:
        return self.folder / f"{self.prefix}_{epoch}{f'_step{step}' if step else ''}.pth"

    def best(self, model: str = "") -> Path:
        return self.folder / f"{self.prefix}_best{f'_{model}' if model else ''}.pth"

    def places(self) -> dict[Path, tuple[int, int]]:
        """Each snapshot's epoch and step, newest first."""
        pattern = re.compile(re.escape(self.prefix) + r"_(\d+)(?:_step(\d+))?\.pth")
        matches = {path: pattern.fullmatch(path.name) for path in self.folder.glob("*.pth")}
        found = {path: (int(match[1]), int(match[2] or 0)) for path, match in matches.items() if match}
        return dict(sorted(found.items(), key=lambda item: item[1], reverse=True))

    def first_good(self, paths: list[Path]) -> Checkpoint | None:
        return next(self._good(paths), None)

    def _good(self, paths: list[Path]) -> Iterator[Checkpoint]:
        for path in filter(Path.exists, paths):
            try:
                yield Checkpoint.load(path)
            except TornFileError as error:
                log.warning(f"{error}; passing over it")

    def at_epoch(self, epoch: int) -> Checkpoint:
        if not self.path(epoch).exists():
            epochs = sorted(number for number, step in self.places().values() if not step)
            raise UsageError(f"there is no snapshot {self.path(epoch)}; the epochs there are: {epochs or 'none'}")
        return Checkpoint.load(self.path(epoch))

    def prune(self, keep: int) -> None:
        for path in self.folder.glob(".*.partial"):  # what a killed run was writing
            path.unlink()
        for path in list(self.places())[keep:] if keep > 0 else []:
            path.unlink()

    def set_aside(self, paths: list[Path]) -> None:
        """Move snapshots that a resumed run is about to write anew out of its way."""
        folder = self.folder / f"superseded_{len(list(self.folder.glob('superseded_*'))) + 1}"
        folder.mkdir()
        for path in paths:
            path.rename(folder / path.name)
        log.info(f"Moved {len(paths)} snapshots, which this run would mix with its own, to {folder}")
