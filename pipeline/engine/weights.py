"""Where a model's weights come from: initialisation, a pretrained backbone, fine-tuning, or a checkpoint."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.config.check import flatten_keys
from pipeline.config.resolve import PREPROCESSING, StoredConfig
from pipeline.engine import outside
from pipeline.engine.provenance import read_provenance
from pipeline.engine.seeding import seed_everything
from pipeline.engine.snapshots import Snapshots
from pipeline.errors import RunError, UsageError, suggest
from pipeline.log import COLUMNS, log, log_briefly
from pipeline.results.checkpoint import Checkpoint, find_best_snapshot, is_onnx
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides

Weights = Mapping[str, object]  # a state dict, which may hold more than tensors

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
INITIALISERS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "normal": lambda weight, gain: nn.init.normal_(weight, std=0.02 * gain),
    "xavier": nn.init.xavier_normal_,
    "kaiming": lambda weight, gain: nn.init.kaiming_normal_(weight).mul_(gain),
    "orthogonal": nn.init.orthogonal_,
}


def ensure_model(run: Run) -> None:
    """Make the model of a run whose config is resolved, unless it has one."""
    if run.models.main is None:
        seed_everything(run.pipe.SEED)
        run.models.main = run.task.build_model().to(run.task.device)
        run.task.setup()


def resolve_and_build_model(run: Run) -> None:
    run.resolve_config(run.stored)
    ensure_model(run)


def stored_config(file: Checkpoint | None, use: Literal["evaluate", "resume", "fine_tune"]) -> StoredConfig | None:
    """Return what a checkpoint of ours says of its config, or None for bare weights."""
    return StoredConfig(use, file.config, file.state["labels"], is_onnx(file.path)) if file and file.config else None


def initialise_weights(model: nn.Module, train: EasyDict) -> None:
    """Apply TRAIN.INIT, except to modules that say `pretrained = True`. Weights from files are loaded afterwards."""
    if getattr(model, "pretrained", False) is True:
        return
    if isinstance(model, (nn.Linear, *CONVOLUTIONS)):
        INITIALISERS[train.INIT](model.weight.data, train.INIT_GAIN)
    for child in model.children():
        initialise_weights(child, train)


def load_pretrained(model: Any, file: str, classes: Sequence[str]) -> None:
    path = Path(file).expanduser()
    if file and not path.is_file():
        raise UsageError(f"PIPELINE.TRAIN.PRETRAINED_WEIGHT: there is no file {path}")
    if hasattr(model, "load_pretrained"):
        keywords = {"classes": classes} if "classes" in inspect.signature(model.load_pretrained).parameters else {}
        model.load_pretrained(str(path) if file else "", **keywords)
    elif not file:
        raise UsageError("TRAIN.PRETRAINED needs TRAIN.PRETRAINED_WEIGHT, or a model with load_pretrained(file)")
    else:
        weights = Checkpoint.load(path).weights
        is_whole_model = not hasattr(model, "backbone") or any(name.startswith("backbone.") for name in weights)
        load_matching_weights(model if is_whole_model else model.backbone, weights, path)
    log.info(f"Loaded pretrained weights{f' from {file}' if file else ''}; TRAIN.PRETRAINED false starts from scratch")
    if note := getattr(model, "preprocessing_note", ""):
        log.info(note)


def load_matching_weights(model: nn.Module, weights: Weights, path: Path, strict: bool = False) -> None:
    """Load the keys that fit, and warn of those that don't. With `strict`, refuse unless all do."""
    state = model.state_dict()
    if not state.keys() & weights.keys():  # the file may be of a model that ours wraps, as timm's are in `net`
        prefixes = (f"{name}." for name, _ in model.named_children())
        prefix = next((prefix for prefix in prefixes if any(prefix + name in state for name in weights)), "")
        weights = {prefix + name: value for name, value in weights.items()}
    counters = {name: value for name, value in state.items() if name.endswith(".num_batches_tracked")}
    weights = {**counters, **weights}  # old files lack them
    shapes = _shapes(weights)
    matching = {name: weights[name] for name, shape in _shapes(state).items() if (name, shape) in shapes.items()}
    mismatches = {
        "not in the file": [name for name in state if name not in weights],
        "not in the model": [name for name in weights if name not in state],
        "of another shape": [name for name in state if name in weights and name not in matching],
    }
    mismatches = {reason: names for reason, names in mismatches.items() if names}
    if state and (matching.keys() <= counters.keys() or (strict and mismatches)):
        listed = "".join(f"\n  {reason}: {_first_names(names)}" for reason, names in mismatches.items())
        raise UsageError(
            f"{path} doesn't fit this model; is the config (or MODEL.ARCH) the one that it was trained with?{listed}"
        )
    if broken := [name for name, value in matching.items() if isinstance(value, Tensor) and value.isnan().any()]:
        raise RunError(
            f"{path} has weights that are not finite (NaN), in {_first_names(broken)}; use an earlier snapshot"
        )
    model.load_state_dict(matching, strict=False)
    for reason, names in mismatches.items():
        log.warning(f"{path}: keys that did not load, {reason}: {', '.join(names)}")


def weights_fit(model: nn.Module, weights: Weights) -> bool:
    """Return whether the weights have exactly the model's keys and shapes."""
    return _shapes(model.state_dict()) == _shapes(weights)


def _shapes(weights: Weights) -> dict[str, object]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def _first_names(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def freeze(models: Mapping[str, nn.Module], patterns: Sequence[str]) -> list[nn.Module]:
    """Stop training what the patterns name. Return the frozen norms, whose running statistics must stay too."""
    parameters: dict[str, nn.Parameter] = {}
    for name, model in models.items():
        parameters.update(model.named_parameters(prefix="" if name == "model" else name))
    frozen = []
    for pattern in patterns:
        names = [name for name in parameters if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not names:
            modules = {name.rsplit(".", cut)[0] for name in parameters for cut in range(name.count(".") + 1)}
            raise UsageError(f"PIPELINE.TRAIN.FREEZE: nothing is named {pattern}{suggest(pattern, modules)}")
        frozen += names
    for name in frozen:
        parameters[name].requires_grad_(False)
    if frozen:
        sentence = f"Frozen: {_first_names(list(dict.fromkeys(frozen)))}"
        log_briefly(sentence, shorten(sentence, COLUMNS))
    frozen_ids = {id(parameters[name]) for name in frozen}
    norms = [m for model in models.values() for m in model.modules() if isinstance(m, BATCH_NORMS)]
    return [norm for norm in norms if id(norm.weight) in frozen_ids]


def find_trained(run: Run) -> Checkpoint:
    """Return the checkpoint that testing, deploying and predicting all use."""
    if run.options.weights:
        return outside.open_weights(run, run.options.weights)
    snapshots = Snapshots(run.results, run.pipe.TRAIN.SNAPSHOT_PREFIX)
    if run.pipe.TEST.TEST_EPOCH >= 0:
        return snapshots.load_epoch(run.pipe.TEST.TEST_EPOCH)
    if checkpoint := snapshots.load_first_intact([snapshots.best(), *snapshots.positions()]):
        return checkpoint
    if other := find_best_snapshot(run.results.root):
        raise UsageError(
            f"there is no whole snapshot {snapshots.prefix}_*.pth in {snapshots.folder}, which holds {other.name}. "
            "If that is the model, leave out --cfg and --task, or give it as --weights"
        )
    raise UsageError(
        f"there is no snapshot {snapshots.prefix}_*.pth in {snapshots.folder}; "
        "run `train` first, or give that run's --output DIR, or --weights FILE"
        + (". Without --cfg and --data, the pretrained detector is used" if run.mode in ("predict", "deploy") else "")
    )


def load_trained_model(run: Run) -> str:
    """Load the weights to test, deploy or predict with. Return which they are, in words."""
    task = run.task
    if overrides(task, "load_own_weights"):
        run.resolve_config()
        return task.load_own_weights(str(run.options.weights or ""))
    if is_onnx(run.options.weights):
        path = Path(run.options.weights or "").expanduser()
        outside.load_onnx(run, path)
        return str(path)
    checkpoint = run.world.on_main(lambda: find_trained(run))  # other machines may not see the file
    if checkpoint.config is None:
        outside.configure_from_weights(run, checkpoint)
    else:
        run.resolve_config(stored_config(checkpoint, "evaluate"))
    ensure_model(run)
    weights = checkpoint.weights
    if checkpoint.config is None and task.has_classes:
        outside.log_preprocessing(run)
    elif checkpoint.config and run.stored:
        _warn_of_other_preprocessing(run, dict(flatten_keys(run.stored.config)))
        if task.has_classes and run.stored.classes != run.pipe.DATA.CLASSES:
            weights = task.carry_over(weights, EasyDict(checkpoint.config))
    restore_checkpoint(run, checkpoint, weights)
    run.models.validation = checkpoint.state.get("validation", {})
    run.models.provenance = read_provenance(checkpoint.state)
    return str(checkpoint)


def _warn_of_other_preprocessing(run: Run, trained_with: Mapping[str, object]) -> None:
    resolved = dict(flatten_keys(run.cfg))
    asked = resolved if run.task.has_classes else dict(flatten_keys(run.written.cfg))
    for key in PREPROCESSING:
        if key in trained_with and asked[key] != trained_with[key]:
            note = ", which is used" if resolved[key] == trained_with[key] else ""
            name = key.removeprefix("PIPELINE.")
            log.warning(f"{name} is {asked[key]!r}, but the model was trained with {trained_with[key]!r}{note}")


def restore_checkpoint(run: Run, checkpoint: Checkpoint, weights: Weights) -> None:
    """Load those weights into the main model, and the checkpoint's extra models and task state."""
    state = checkpoint.state
    load_matching_weights(run.task.model, weights, checkpoint.path, strict=True)
    if checkpoint.config is None:
        return
    for name, extra in run.models.extra.items():
        if name in state["models"]:
            load_matching_weights(extra.model, state["models"][name], checkpoint.path, strict=True)
        else:
            log.warning(f"{checkpoint.path} has no weights for the further model {name}")
    run.task.load_state_dict(state["task"])
    run.models.step, run.models.input_shape = state["step"], state["input_shape"]
