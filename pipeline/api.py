"""`load`: a trained model as a function."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline.choosing import task_class
from pipeline.config.options import Options
from pipeline.config.schema import DATA
from pipeline.engine.predictor import About, Predictor
from pipeline.errors import UsageError
from pipeline.imaging.drawing import annotate
from pipeline.results.checkpoint import PACKAGED, hub_name, trained_in
from pipeline.results.names import BUNDLES, DEPLOY, PROOF
from pipeline.tasks.decoder import runtime
from pipeline.tasks.painters import PAINTERS

BUNDLE_FILES = (".json", ".param", ".xml", ".tflite")  # an ONNX file is opened as weights


def load(path: str | Path = PACKAGED, *, task: Any = None, opts: Any = None, cuda: bool = False) -> Predictor:
    """A checkpoint, results folder, bundle or hf:// name, as a callable that stays in memory and writes nothing.

    It takes a path, a file's bytes, an RGB array or a PIL image and gives the answer, or a list for a list. `task` is
    your own Pipeline subclass, for its checkpoints; `opts` are config keys. By default, the pretrained detector.
    """
    weights, path = weights_at(path), Path(path).expanduser()
    if weights is None:
        if opts or cuda:
            raise UsageError(f"{path} is a bundle, which runs as it was proven: without opts, on the processor")
        return _bundle(path)
    try:
        task = task or task_class(Options(weights=weights, mode="predict", opts=opts))
    except UsageError as error:
        if _bundle_in(path) and not opts:  # a task of one's own needs no class there
            return _bundle(path)
        raise UsageError(f"{error}. For a task of your own, give its class as task=") from None
    return task.from_config(None, opts, weights=weights, mode="predict", cuda=cuda).predictor()


def weights_at(given: str | Path) -> str | Path | None:
    """What --weights would be for it. None for a bundle."""
    if hub_name(given):
        return given
    path = Path(given).expanduser()
    if not path.exists():
        raise UsageError(f"there is no {path}")
    return trained_in(path) if path.is_dir() else None if path.suffix in BUNDLE_FILES else path


def _bundle_in(folder: Path) -> Path | None:
    """The first bundle among a folder's subfolders, unless it holds ncnn's itself, as export() leaves it."""
    inner = (folder / name for name in BUNDLES)
    is_own_first = (folder / PROOF).is_file() and not (folder / DEPLOY).is_dir()
    return None if is_own_first else next(filter(Path.is_dir, inner), None)


def _bundle(path: Path) -> Predictor:
    place = _bundle_in(path) or (path if path.is_dir() else path.with_suffix(".json"))
    try:
        model = runtime.Model(place)
    except runtime.BundleError as error:
        raise UsageError(f"{path} is no checkpoint, results folder or whole bundle: {error}") from None

    def draw(image: np.ndarray, answer: Any) -> np.ndarray | None:
        if hasattr(model.decoder, "draw"):
            return model.decoder.draw(image.copy(), answer)
        paint = PAINTERS.get(model.kind.name)
        return annotate(paint, image, answer, model.post["classes"]) if paint else None

    about = About(model.kind.name, model.post.get("classes", ()), model.post.get("points", ()))
    return Predictor(model, draw, DATA["MAX_MEGAPIXELS"].default, about)
