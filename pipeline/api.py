"""The Python interface beside the Pipeline class: `train`, `load`, and finding the class that a config calls for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pipeline import tasks
from pipeline.base import Pipeline
from pipeline.engine.bundle_model import BundleModel
from pipeline.engine.model import Model
from pipeline.errors import DataError, RunError, UsageError, suggest
from pipeline.log import log, logging_to
from pipeline.results.checkpoint import PRETRAINED_DETECTOR, find_best_snapshot, is_onnx, refuse_folds, resolve_weights
from pipeline.results.names import BUNDLE_DIRS, DEPLOY, FOLD, KFOLD_SUMMARY, PROOF
from pipeline.run.choose_config import RAW, choose_config
from pipeline.run.options import ConfigSource, Options, Opts
from pipeline.run.read_config import read_config
from pipeline.runtime import model as runtime
from pipeline.runtime.manifest import BundleError
from pipeline.scripts import load_object
from pipeline.tasks.registry import TASKS
from pipeline.tasks.spec import TaskSpec


def train(
    data: str | Path | None = None,
    *,
    task: str | type[Pipeline] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    input_size: int | str | Sequence[int] | None = None,
    classes: str | Sequence[str] | Mapping[str, str | None] | None = None,
    weights: str | Path | None = None,
    resume: bool | str | Path = False,
    unlabelled: str | Path | None = None,
    teacher: str | Path | None = None,
    threshold: float | None = None,
    target: str | Sequence[str] | None = None,
    precision: str | None = None,
    cuda: bool = False,
    nproc: int = 1,
    output: str | Path | None = None,
    cfg: ConfigSource | Sequence[ConfigSource] | None = None,
    opts: Opts | None = None,
    verbose: bool = False,
) -> Model:
    """Train a model on labelled photos, then test and deploy it, as the train command does.

    Args:
        data: The folder of labelled photos. `cfg`, or the run to `resume`, may name it instead.
        task: What to learn, where the labels allow several: a name such as "boxes", or your own Pipeline subclass.
        epochs: How many times to go through the training photos.
        batch_size: Photos in a training batch.
        input_size: The network's input: one side, or its height and width. By default, what suits the photos.
        classes: A dict of old names and new ones, where None drops a class; or a list of the only ones to keep.
        weights: A model to fine-tune: a run's folder, a checkpoint, a detector's ONNX file or hf://OWNER/NAME.
        resume: Whether to go on with the run in `output`, if there is one; or the checkpoint to go on from.
        unlabelled: A folder of photos without labels, to learn from as well.
        teacher: A stronger model to label those, named as `weights` is.
        threshold: The least score to report, in place of the thresholds that would be fitted.
        target: The runtime to deploy to, or a list of them. By default, "ncnn".
        precision: The bundle's: "fp32", "fp16" or "int8".
        cuda: Whether to train on a GPU. The model then runs there too.
        nproc: How many processes to train on, each with a GPU of its own if `cuda`. With more than one, a script
            must keep this call under `if __name__ == "__main__"`.
        output: The run's folder, by default results/. One that holds a run already is refused, unless to `resume`.
        cfg: A config's path, its content as a dict, or a list of those. By default, the data picks one.
        opts: Any keys of the config, as in {"TRAIN.LEARNING_RATE": 0.001}.
        verbose: Whether to show all that goes to log.txt.

    Returns:
        The trained model, as `load(output)` gives it. With TRAIN.KFOLD, that of the first fold.

    Raises:
        UsageError: Something is wrong with the arguments, the config or the data.
        RunError: Training itself failed, or the export failed its proof.

    Example:
        >>> model = train("my_export", epochs=1, input_size=96, output="results/quick")
        >>> model.metrics["AP"]
    """
    options = Options(
        cfg,
        data=data,
        epochs=epochs,
        batch_size=batch_size,
        input_size=input_size,
        classes=classes,
        weights=weights,
        resume=resume or None,
        unlabelled=unlabelled,
        teacher=teacher,
        threshold=threshold,
        target=target,
        precision=precision,
        cuda=cuda,
        nproc=nproc,
        output=output,
        opts=opts,
        verbose=verbose,
    )
    with _explaining_flags():
        options = choose_config(replace(options, task=_task_name(task, has_cfg=cfg is not None)))
        own_class = task if isinstance(task, type) else task_class(options)
        folder = _train(own_class, options)
    if not find_best_snapshot(folder):
        first_fold = folder / FOLD.format(1)
        with logging_to(None):
            log.info(f"The model is that of {first_fold}. The figures of all folds are in {folder / KFOLD_SUMMARY}")
        folder = first_fold
    return load(folder, task=own_class, cuda=cuda)


def _task_name(task: object, has_cfg: bool) -> str | None:
    """Return the built-in task whose config is to be picked for the data, if `task` says."""
    if isinstance(task, type) and issubclass(task, Pipeline):
        return task.spec.name if hasattr(task, "spec") and not has_cfg else None
    if task is None:
        return None
    if not isinstance(task, str) or task not in TASKS:
        known = f"one of {', '.join(TASKS)}, or a subclass of Pipeline"
        raise UsageError(f"the task must be {known}, not {task!r}{suggest(str(task), TASKS)}")
    if has_cfg:
        raise UsageError("a task's name picks a config, so give either it or cfg")
    return task


def _train(own_class: type[Pipeline], options: Options) -> Path:
    """Train, and return the run's folder."""
    if options.nproc == 1:
        trained = own_class.from_config(**vars(options))
        trained.train()
    else:
        try:
            trained = own_class(options)  # as on the command line, where each process prints its own failure
        except SystemExit as stop:
            if stop.code not in (1, 2):  # a signal
                raise
            raise (UsageError if stop.code == 2 else RunError)("training failed, for the reason given above") from None
    return Path(trained.pipe_cfg.TRAIN.RESULTS_ROOT).expanduser()


@contextmanager
def _explaining_flags() -> Iterator[None]:
    """Add to a message that names flags of the command what their keywords are."""
    try:
        yield
    except UsageError as error:
        named = (flag.replace("-", "_") for flag in re.findall(r"--([a-z-]+)", str(error)))
        keywords = [name for name in dict.fromkeys(named) if name in train.__annotations__]
        if keywords and not isinstance(error, DataError):
            spelt = (f"{name}={'True' if name in ('resume', 'cuda') else '...'}" for name in keywords)
            error.args = (f"{error}\nIn Python: {', '.join(spelt)}",)
        raise


def load(
    path: str | Path = PRETRAINED_DETECTOR,
    *,
    task: type[Pipeline] | None = None,
    opts: Opts | None = None,
    cuda: bool = False,
) -> Model:
    """Open a trained model. That writes nothing, and for a bundle it needs no torch.

    Args:
        path: A run's folder, a checkpoint, a bundle, an ONNX file or hf://OWNER/NAME. By default, the pretrained
            detector, which knows COCO's 80 classes.
        task: Your own Pipeline subclass, for its checkpoints. Without it, its run's bundle is opened.
        opts: Any keys of the config, as in {"DATA.TILE": [640, 640]}. A bundle takes none.
        cuda: Whether to run on the GPU. A bundle can't.

    Returns:
        The model.

    Raises:
        UsageError: There is no model there, or it is damaged.

    Example:
        >>> model = load("results/first")
        >>> model("photo.jpg")["labels"]
    """
    if task is not None and not (isinstance(task, type) and issubclass(task, Pipeline)):
        raise UsageError(f"a model knows its task; task= is only for your own subclass of Pipeline, not {task!r}")
    weights, path = resolve_weights(path), Path(path).expanduser()
    if weights is None:
        refuse_folds(path)
        if opts or cuda:
            raise UsageError(f"{path} is a bundle, which runs as it was proven: without opts, on the processor")
        return _load_bundle(path, "load the run or the checkpoint that it was made from")
    options = Options(weights=weights, mode="predict", opts=opts, cuda=cuda)
    try:
        opened = (task or task_class(choose_config(options))).from_config(**vars(options))
    except UsageError as error:
        if task or opts:  # then those may be at fault
            raise
        if _find_bundle(path):  # a task of one's own needs no class there
            return _load_bundle(path, f"load {path} with its task's class as task=")
        raise UsageError(f"{error}. For a task of your own, give its class as task=") from None
    return opened.predictor()


def task_class(options: Options) -> type[Pipeline]:
    """Return the class that the config names, by PIPELINE.CLASS or PIPELINE.MODEL.TASK."""
    # The task declares the MODEL section, so it is the one to report the config's faults, all together.
    pipe = read_config(options, {}, check=False).cfg.PIPELINE
    if pipe.MODEL.TASK == RAW and is_onnx(options.weights):
        from pipeline.raw_onnx import RawOnnx

        return RawOnnx
    if pipe.CLASS:
        return _import_task_class(pipe.CLASS)
    built_in = {task.default_model[0]: task for task in (getattr(tasks, name) for name in dir(tasks))}
    if pipe.MODEL.TASK not in built_in:
        own = f". A task of your own is run by its script, as in python task.py {options.mode}, or by PIPELINE.CLASS"
        hint = suggest(pipe.MODEL.TASK, built_in) or own
        raise UsageError(f"PIPELINE.MODEL.TASK: {pipe.MODEL.TASK!r} is not one of {', '.join(built_in)}{hint}")
    chosen = built_in[pipe.MODEL.TASK]
    if spec := getattr(chosen, "spec", None):
        _refuse_idle_flags(options, spec)
    return chosen


def _refuse_idle_flags(options: Options, spec: TaskSpec) -> None:
    if options.threshold is not None and spec.instead_of_threshold:
        raise UsageError(f"--threshold does nothing for the task {spec.name}: {spec.instead_of_threshold}")
    if options.drafts and not spec.to_shapes:
        raise UsageError(f"--drafts does nothing for the task {spec.name}, whose answers no label format holds")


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


def _load_bundle(path: Path, advice: str) -> Model:
    place = _find_bundle(path) or (path if path.is_dir() else path.with_suffix(".json"))
    try:
        return BundleModel(runtime.Model(place), advice)
    except BundleError as error:
        raise UsageError(f"{path} is no checkpoint, results folder or whole bundle: {error}") from None
