"""The checkpoint format, and finding weights. torch is imported only to open a file, since some modes need none."""

import argparse
import copy
import json
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.config.retired import migrate_stored
from pipeline.errors import UsageError
from pipeline.results.folder import ResultsDir
from pipeline.results.names import DEPLOY, FOLD, PROOF, SNAPSHOTS
from pipeline.scripts import BUILT_IN

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
PRETRAINED_DETECTOR = BUILT_IN / "model/detection/small.safetensors"
PRETRAINED_DESCRIPTION = "the pretrained detector, which knows COCO's 80 classes"  # also identifies its bundles
YOLOX_FILE = "yolox_nano.onnx"  # the public start that we recommend
BUNDLE_SUFFIXES = (".json", ".param", ".xml", ".tflite")  # an ONNX file is opened as weights
RUN_SPECIFIC_KEYS = ("RESUME", "RESUME_EPOCH", "START_EPOCH", "FINE_TUNE", "FINE_TUNE_MODEL", "RESULTS_ROOT", "KFOLD")
MODEL_FILES = ("*.onnx", "*.param", *(f"{DEPLOY}*/*.{suffix}" for suffix in ("onnx", "param", "xml", "tflite")))


class CorruptCheckpointError(UsageError):
    """The file is cut short or damaged."""


@dataclass
class Checkpoint:
    """A snapshot of ours, or any file of weights (which then has only `model`)."""

    path: Path
    state: dict[str, Any]

    @classmethod
    def load(cls, file: str | Path) -> "Checkpoint":
        """Read a .pth or .safetensors file, without running any code that it holds."""
        path = Path(file).expanduser()
        if path.is_dir():
            refuse_folds(path)
            way = "a bundle is run by its own infer.py, or by edgepipe.load" if (path / PROOF).is_file() else ""
            raise UsageError(f"{path} is a folder with no snapshots; {way or 'give a run, or a checkpoint'}")
        if not path.is_file():
            raise UsageError(f"there is no checkpoint {path}")
        if is_onnx(path):
            raise UsageError(f"{path} is an ONNX model, not a checkpoint; to train from it, give it as --weights")
        try:
            state = _read_safetensors(path) if path.suffix == ".safetensors" else _read_pth(path)
        except Exception as error:  # a damaged file can fail anywhere in the unpickler
            if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
                message = f"{path} holds Python objects, which are never loaded; save model.state_dict() instead"
                raise UsageError(message) from None
            raise CorruptCheckpointError(f"{path} is cut short, damaged or not a checkpoint") from None
        if not isinstance(state, Mapping):
            raise UsageError(f"{path} is neither a checkpoint nor a state dict")
        if (version := state.get("format_version", 0)) > FORMAT_VERSION:
            raise UsageError(f"{path} has the newer checkpoint format {version}; upgrade edgepipe to open it")
        if version:
            migrate_stored(state["config"])
            return cls(path, dict(state))
        for key in ("model", "state_dict"):
            if isinstance(state.get(key), Mapping):
                return cls(path, {**state, "model": _strip_wrapper_prefixes(state[key])})
        return cls(path, {"model": _strip_wrapper_prefixes(state)})

    @property
    def chosen(self) -> str:
        """Which weights to use: `model`, or `ema`."""
        return self.state.get("chosen", "model")

    @property
    def weights(self) -> dict[str, "Tensor"]:
        return self.state[self.chosen]

    @property
    def config(self) -> dict[str, Any] | None:
        return self.state["config"] if "format_version" in self.state else None

    def portable_config(self) -> dict[str, Any]:
        """Return its config without the keys that belonged to that one run."""
        if self.config is None:
            raise UsageError(f"{self.path} holds only weights; give --cfg too")
        config = copy.deepcopy(self.config)
        pipe, labels = config["PIPELINE"], self.state["labels"]
        for key in RUN_SPECIFIC_KEYS:
            del pipe["TRAIN"][key]
        if Counter(pipe["DATA"]["CLASSES"]) == Counter(labels):
            pipe["DATA"]["CLASSES"] = []  # they came from the data, as new data's will
        if labels:
            config["MODEL"].pop("NUM_CLASSES", None)
        # Opening a checkpoint must not start a program or a hook that it names.
        del pipe["DEPLOY"]["ONNX2NCNN"], pipe["HOOKS"]
        return config

    def __str__(self) -> str:
        if self.path == PRETRAINED_DETECTOR:
            return PRETRAINED_DESCRIPTION
        if "origin" in self.state and self.config:
            return self.state["origin"]
        epoch = f", after epoch {self.state['epoch']}" if "epoch" in self.state else ""
        return f"{self.path} ({'EMA' if self.chosen == 'ema' else 'raw'} weights{epoch})"


def is_onnx(file: str | Path | None) -> bool:
    return str(file).lower().endswith(".onnx")


def hub_model_name(file: str | Path | None) -> str:
    """Return the OWNER/NAME or the folder of a transformers model, and '' for any other weights."""
    text = str(file or "")
    if text.startswith("hf:/"):  # a Path keeps only one of the two slashes
        return text.removeprefix("hf:/").removeprefix("/")
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if text and "model_type" in json.loads((Path(text).expanduser() / "config.json").read_bytes()):
            return text
    return ""


def lasting_name(model: str | Path | None) -> str | Path | None:
    """Return a model's name in a form that still finds it when a run is resumed or repeated from another folder."""
    return Path(model).expanduser().absolute() if model and Path(model).expanduser().exists() else model


def list_snapshots(folder: Path) -> list[Path]:
    """Return a results folder's snapshots from the newest to the oldest, and then its best."""
    ranks = {}
    for path in folder.glob(f"{SNAPSHOTS}/*"):
        if match := re.search(r"_(?:(best)|(\d+)(?:_step(\d+))?)\.pth$", path.name):
            best, epoch, step = match.groups()
            ranks[path] = not best, int(epoch or 0), int(step or 0)
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def find_best_snapshot(folder: Path) -> Path | None:
    """Return a results folder's best snapshot or, if it has none, its newest."""
    return max(list_snapshots(folder), key=lambda path: path.stem.endswith("_best"), default=None)


def find_run_folder(weights: str | Path | None) -> Path | None:
    """Return the results folder among whose snapshots those weights lie."""
    folder = Path(weights or "").expanduser().parent
    return folder.parent if folder.name == SNAPSHOTS else None


def refuse_folds(folder: Path) -> None:
    """Refuse a cross-validated run where one model is needed."""
    if find_best_snapshot(first := folder / FOLD.format(1)) and not find_best_snapshot(folder):
        raise UsageError(f"{folder} holds a model for each fold; name one, as in --weights {first}")


def resolve_weights(given: str | Path) -> str | Path | None:
    """Return the --weights for a checkpoint, a results folder or a hub name, and None for a bundle."""
    if hub_model_name(given):
        return given
    path = Path(given).expanduser()
    if not path.exists():
        raise UsageError(f"there is no {path}")
    if path.is_dir():
        return find_best_snapshot(path)
    return None if path.suffix in BUNDLE_SUFFIXES else path


def _strip_wrapper_prefixes(weights: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Remove what torch.compile and DistributedDataParallel add to the names in a state dict."""
    weights = {str(name).replace("_orig_mod.", ""): value for name, value in weights.items()}
    while weights and all(name.startswith("module.") for name in weights):
        weights = {name.removeprefix("module."): value for name, value in weights.items()}
    return weights


def _read_pth(path: Path) -> object:
    import torch

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:  # torch.load doesn't look at the checksums
            if archive.testzip():
                raise zipfile.BadZipFile
    with torch.serialization.safe_globals([argparse.Namespace]):  # timm's and torchvision's scripts save their flags
        return torch.load(path, map_location="cpu", weights_only=True)


def _read_safetensors(path: Path) -> object:
    """Return the weights, with the rest of the checkpoint if the metadata holds it, as ours do."""
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
    return json.loads(metadata["edgepipe"]) | {"model": weights} if "edgepipe" in metadata else weights


def find_default_weights(folder: Path) -> Path:
    """Return the results folder's own snapshot or, if it holds no model at all, the pretrained detector."""
    if snapshot := find_best_snapshot(folder):
        return snapshot
    for model in (file for pattern in MODEL_FILES for file in sorted(folder.glob(pattern))):
        if not _is_pretrained(model, ResultsDir(folder)):
            way = f"--weights {model}" if model.suffix == ".onnx" else f"the infer.py beside {model}"
            raise UsageError(
                f"{folder} holds a model of your own, but no snapshots. Use {way}, or give a checkpoint with "
                "--weights; for the pretrained detector, choose another --output"
            )
    return PRETRAINED_DETECTOR


def _is_pretrained(file: Path, results: ResultsDir) -> bool:
    """Return whether deploying the pretrained detector wrote that file."""
    name = file.relative_to(results.root).as_posix()
    proof = f"{name.partition('/')[0] if '/' in name else DEPLOY}/{PROOF}"
    with suppress(OSError, ValueError, AttributeError):
        return results.owns(name) and results.read_json(proof).get("weights") == PRETRAINED_DESCRIPTION
    return False
