"""The model that --mode predict and deploy use when they are given none."""

from contextlib import suppress
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.results.checkpoint import PRETRAINED_DESCRIPTION, PRETRAINED_DETECTOR, find_best_snapshot
from pipeline.results.folder import ResultsDir
from pipeline.results.names import DEPLOY, PROOF

MODEL_FILES = ("*.onnx", "*.param", *(f"{DEPLOY}*/*.{suffix}" for suffix in ("onnx", "param", "xml", "tflite")))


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
