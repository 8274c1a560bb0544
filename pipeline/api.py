"""The Python interface beside the Pipeline class: `load`, and finding the class that a config calls for."""

from pathlib import Path

import numpy as np

from pipeline import tasks
from pipeline.base import Pipeline
from pipeline.config.schema import DATA
from pipeline.engine.predictor import AnswerFormat, Predictor
from pipeline.errors import UsageError, suggest
from pipeline.imaging.drawing import annotate
from pipeline.results.checkpoint import PRETRAINED_DETECTOR, is_onnx, resolve_weights
from pipeline.results.names import BUNDLE_DIRS, DEPLOY, PROOF
from pipeline.run.choose_config import RAW, choose_config
from pipeline.run.options import Options, Opts
from pipeline.run.read_config import read_config
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.model import Model
from pipeline.scripts import load_object
from pipeline.tasks.registry import spec_for_manifest
from pipeline.types import Answer


def load(
    path: str | Path = PRETRAINED_DETECTOR,
    *,
    task: type[Pipeline] | None = None,
    opts: Opts | None = None,
    cuda: bool = False,
) -> Predictor:
    """Load a trained model as a function, which stays in memory and writes nothing.

    Args:
        path: A checkpoint, a results folder, a bundle or an hf:// name. By default, the pretrained detector.
        task: Your own Pipeline subclass, for its checkpoints.
        opts: Dotted config keys and their values. A bundle takes none.
        cuda: Whether to run on the GPU. A bundle can't.

    Returns:
        A function that takes a path, a file's bytes, an RGB array or a PIL image and gives its answer, or takes a
        list of those and gives a list.

    Example:
        >>> model = load("results/first")
        >>> model("photo.jpg")["labels"]
    """
    weights, path = resolve_weights(path), Path(path).expanduser()
    if weights is None:
        if opts or cuda:
            raise UsageError(f"{path} is a bundle, which runs as it was proven: without opts, on the processor")
        return _load_bundle(path)
    try:
        task = task or task_class(choose_config(Options(weights=weights, mode="predict", opts=opts)))
    except UsageError as error:
        if _find_bundle(path) and not opts:  # a task of one's own needs no class there
            return _load_bundle(path)
        raise UsageError(f"{error}. For a task of your own, give its class as task=") from None
    return task.from_config(None, opts, weights=weights, mode="predict", cuda=cuda).predictor()


def task_class(options: Options) -> type[Pipeline]:
    """Return the class that the config names, by PIPELINE.CLASS or PIPELINE.MODEL.TASK."""
    # The task declares the MODEL section, so it is the one to report the config's faults, all together.
    pipe = read_config(options, {}, check=False).cfg.PIPELINE
    if pipe.MODEL.TASK == RAW and is_onnx(options.weights):
        from pipeline.raw_onnx import RawOnnx

        return RawOnnx
    if pipe.CLASS:
        return _import_task_class(pipe.CLASS)
    built_in = {task.default_model[0]: task for task in (getattr(tasks, name) for name in tasks.__all__)}
    if pipe.MODEL.TASK not in built_in:
        hint = suggest(pipe.MODEL.TASK, built_in) or "; for a task of your own, run its script or set PIPELINE.CLASS"
        raise UsageError(f"PIPELINE.MODEL.TASK: {pipe.MODEL.TASK!r} is not one of {', '.join(built_in)}{hint}")
    return built_in[pipe.MODEL.TASK]


def _import_task_class(setting: str) -> type[Pipeline]:
    script, _, name = setting.rpartition(":")
    if not script:
        raise UsageError(f"PIPELINE.CLASS: expected module:Class, got {setting!r}")
    task = load_object(script, name, "PIPELINE.CLASS")
    if not (isinstance(task, type) and issubclass(task, Pipeline)):
        raise UsageError(f"PIPELINE.CLASS: {setting} is not a subclass of Pipeline")
    return task


def _find_bundle(folder: Path) -> Path | None:
    """Return the first bundle among a folder's subfolders, unless it holds ncnn's itself, as export() leaves it."""
    inner = (folder / name for name in BUNDLE_DIRS)
    is_bundle = (folder / PROOF).is_file() and not (folder / DEPLOY).is_dir()
    return None if is_bundle else next(filter(Path.is_dir, inner), None)


def _load_bundle(path: Path) -> Predictor:
    place = _find_bundle(path) or (path if path.is_dir() else path.with_suffix(".json"))
    try:
        model = Model(place)
    except BundleError as error:
        raise UsageError(f"{path} is no checkpoint, results folder or whole bundle: {error}") from None

    spec = spec_for_manifest(model.post)

    def draw(image: np.ndarray, answer: Answer) -> np.ndarray | None:
        if model.decoder is not None and hasattr(model.decoder, "draw"):
            return model.decoder.draw(image.copy(), answer)
        return annotate(spec.decoder.paint, image, answer, model.post["classes"]) if spec else None

    answers = AnswerFormat(spec, model.post.get("classes", ()), model.post.get("points", ()))
    return Predictor(model, draw, DATA["MAX_MEGAPIXELS"].default, answers)
