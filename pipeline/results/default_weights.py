"""The model that --mode predict and deploy use when they are given none."""

from contextlib import suppress
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.results.checkpoint import PACKAGED, PACKAGED_IN_WORDS, trained_in
from pipeline.results.folder import Results
from pipeline.results.names import DEPLOY, PROOF

MODEL_FILES = ("*.onnx", "*.param", *(f"{DEPLOY}*/*.{suffix}" for suffix in ("onnx", "param", "xml", "tflite")))


def default_weights(folder: Path) -> Path:
    """The results folder's own snapshot or, if it holds no model at all, the pretrained detector."""
    if snapshot := trained_in(folder):
        return snapshot
    models = [file for pattern in MODEL_FILES for file in sorted(folder.glob(pattern))]
    if own := [file for file in models if not _is_pretrained(file, Results(folder))]:
        way = f"--weights {own[0]}" if own[0].suffix == ".onnx" else f"the infer.py beside {own[0]}"
        raise UsageError(
            f"{folder} holds a model of your own, but no snapshots. Use {way}, or give a checkpoint with --weights; "
            "for the pretrained detector, choose another --output"
        )
    return PACKAGED


def _is_pretrained(file: Path, results: Results) -> bool:
    """Whether deploying the pretrained detector wrote that file."""
    name = file.relative_to(results.root).as_posix()
    proof = f"{name.partition('/')[0] if '/' in name else DEPLOY}/{PROOF}"
    with suppress(OSError, ValueError, AttributeError):
        return results.owns(name) and results.read_json(proof).get("weights") == PACKAGED_IN_WORDS
    return False
