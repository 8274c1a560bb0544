"""Models that were trained elsewhere: an ONNX file, or bare weights. What a checkpoint would say must be worked out."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.config.choices import NCNN
from pipeline.config.resolve import Stored
from pipeline.errors import UsageError
from pipeline.exporting.onnx.outside import OutsideModel
from pipeline.exporting.onnx.refusals import require_table
from pipeline.exporting.onnx_reference import OnnxModule
from pipeline.log import log
from pipeline.results.checkpoint import Checkpoint
from pipeline.run.choose_config import UNLABELLED
from pipeline.run.run import Run
from pipeline.scripts import is_overridden
from pipeline.tasks.registry import TASKS, spec_for_manifest
from pipeline.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from pipeline.base import Pipeline

IMAGENET = 1000  # classes


def load_onnx(run: Run, task: Pipeline, path: Path) -> str:
    """Settle the run for that model, and make it the run's."""
    outside = OutsideModel(path)
    if outside.description.get("preprocessing"):
        shape = _settle_as_described(run, task, outside)
    else:
        shape = _settle_by_guessing(run, task, outside, path)
    run.models.main, run.models.input_shape = OnnxModule(outside), shape
    task.setup()
    say_preprocessing(run)
    return str(path)


def _settle_as_described(run: Run, task: Pipeline, outside: OutsideModel) -> list[int]:
    """For a file of our own. Returns the input's shape."""
    description, decoding = outside.description, outside.description["decoding"]
    keys = _preprocessing_keys(description)
    classes = outside.classes
    if task.has_classes and (spec := spec_for_manifest(decoding)):
        if task.default_model and _spec_of(task) is not spec:
            raise UsageError(f"the ONNX file gives {spec.name}, which this task doesn't; leave out --cfg and --task")
        settings = spec.manifest_settings(decoding)
        keys |= settings.keys
        run.models.validation = dict(settings.thresholds)
        if _has_data(run) and not settings.names_all_classes:
            classes = []
    run.settle(task, _stored(run, task, {}, keys, classes))
    *size, channels = run.preprocess().spec["shape"]
    outside.fix([[channels, *size]], for_decoder=False, keeps_tail=True)
    return [channels, *size]


def _settle_by_guessing(run: Run, task: Pipeline, outside: OutsideModel, path: Path) -> list[int]:
    """From its shapes, and from what other tools put into the metadata. Returns the input's shape."""
    data: dict[str, Any] = {"INPUT_SIZE": outside.image_size} if outside.image_size else {}
    run.settle(task, _stored(run, task, data, {}, []), open_data=False)
    if not run.pipe.DATA.INPUT_SIZE:
        raise UsageError(f"{path} has dynamic axes; set PIPELINE.DATA.INPUT_SIZE to the [height, width] to deploy at")
    is_grey = outside.input_shapes[0][3 if outside.channels_last else 1 :][:1] == [1]
    shape = [1 if is_grey else 3, *run.pipe.DATA.INPUT_SIZE]
    outside.fix([shape], for_decoder=task.has_classes, keeps_tail=NCNN not in run.pipe.DEPLOY.TARGETS)
    data |= {"COLOR_ORDER": "GRAY"} if is_grey else {}
    first = outside.output_shapes[0]
    spec = _spec_of(task)
    kind = spec.name if spec and spec.has_boxes else ""
    is_table = len(first) == 3 and bool(kind)
    if is_table or "Ultralytics" in outside.metadata.get("author", ""):
        data |= {"MEAN": [0.0] * 3, "STD": [1.0] * 3, "CROP": 1.0}
    if is_table:
        _settle_for_table(run, task, outside, path, kind, data)
    else:
        count = first[1] - 4 * ("OUTPUT" in run.cfg.MODEL) if len(first) > 1 else 0
        _settle(run, task, data, {}, outside.classes, count)
    return shape


def _settle_for_table(
    run: Run, task: Pipeline, outside: OutsideModel, path: Path, kind: str, data: dict[str, Any]
) -> None:
    """The number of classes tells many layouts apart, so it comes first."""
    named = run.written.cfg.PIPELINE.DATA.CLASSES or outside.classes or _classes_of_data(run, task, data, {})
    count, keys = outside.adapt(kind, len(named))
    if not count:
        require_table(outside, path, named, kind)
        count, keys = outside.output_shapes[0][1] - 4, keys | {"MODEL.OUTPUT": "yolo"}
    _settle(run, task, data, keys, outside.classes, count)


def settle_for_weights(run: Run, task: Pipeline, checkpoint: Checkpoint) -> None:
    matrices = [value for value in checkpoint.weights.values() if getattr(value, "ndim", 0) == 2]
    architecture = _architecture(checkpoint) if "ARCH" in run.cfg.MODEL else ""
    _settle(
        run, task, {}, {"MODEL.ARCH": architecture} if architecture else {}, [], len(matrices[-1]) if matrices else 0
    )


def say_preprocessing(run: Run) -> None:
    own = run.preprocess()
    crop = f", keeping {own.crop:g}" if own.resize == "crop" else ""
    log.info(
        f"Preprocessing: {own.resize} to {list(own.size)}{crop}, {own.color}, (pixel / 255 - {list(own.mean)}) / "
        f"{list(own.std)}. It must be what the model was trained with: see PIPELINE.DATA's INPUT_SIZE, RESIZE, CROP, "
        "COLOR_ORDER, MEAN and STD."
    )
    if note := getattr(run.models.main, "preprocessing_note", ""):
        log.info(note)


def warn_if_near_chance(run: Run, name: str, metrics: dict[str, float]) -> None:
    chance = 1 / max(len(run.pipe.DATA.CLASSES), 2) if name in ("top1", "mIoU") else 0.0
    if run.stored and run.stored.use == "outside" and metrics.get(name, 1) < 1.3 * chance + 0.05:
        log.warning(
            f"{name} is {metrics[name]:.3f}, near chance. The usual causes: the pixels' scale (DATA.MEAN and STD; for "
            "0..255, MEAN 0 and STD 0.00392), the colour order (DATA.COLOR_ORDER), the classes' order (DATA.CLASSES)"
        )


def _architecture(checkpoint: Checkpoint) -> str:
    """As timm's training script notes it, or the config.json that lies beside a download."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads(checkpoint.path.with_name("config.json").read_bytes())
        return ".".join(filter(None, [config["architecture"], config.get("pretrained_cfg", {}).get("tag")]))
    return str(checkpoint.state.get("arch", ""))


def _spec_of(task: Pipeline) -> TaskSpec | None:
    """Return the built-in task whose models that task takes."""
    folder = task.default_model[0] if task.default_model else None
    return next((spec for spec in TASKS.values() if spec.model_folder == folder), None)


def _has_data(run: Run) -> bool:
    data = run.written.cfg.PIPELINE.DATA
    is_ours = data.SCRIPT in (script for spec in TASKS.values() for script in spec.dataset_scripts)
    return bool(data.ROOT) or not is_ours or is_overridden(f"dataset.{data.SCRIPT}")


def _stored(run: Run, task: Pipeline, data: dict[str, Any], keys: dict[str, Any], classes: Sequence[str]) -> Stored:
    """`data` are keys of PIPELINE.DATA, and `keys` any others, with their dots."""
    if task.has_classes and not _has_data(run):  # photos are enough for the proof
        data = (
            data
            | UNLABELLED
            | {"ROOT": str(Path(run.options.source).expanduser().absolute()) if run.options.source else ""}
        )
    return Stored("outside", {"PIPELINE": {"DATA": data | {"CLASSES": list(classes)}}, "MODEL": {}, **keys}, [])


def _classes_of_data(run: Run, task: Pipeline, data: dict[str, Any], keys: dict[str, Any]) -> list[str]:
    if not _has_data(run):
        return []
    run.settle(task, _stored(run, task, data, keys, []))
    return list(run.pipe.DATA.CLASSES)


def _settle(run: Run, task: Pipeline, data: dict[str, Any], keys: dict[str, Any], names: list[str], count: int) -> None:
    """The classes are the user's, else the model's own names, else the data's, ImageNet's or plain numbers."""
    if task.has_classes and not (names or run.written.cfg.PIPELINE.DATA.CLASSES):
        found = _classes_of_data(run, task, data, keys)
        if count == IMAGENET != len(found):
            names = _imagenet_names(found)
        elif not found and not count:
            raise UsageError("the file doesn't name its classes; give --data, or PIPELINE.DATA.CLASSES")
        else:
            names = found or list(map(str, range(count)))
    run.settle(task, _stored(run, task, data, keys, names))


def _imagenet_names(found: list[str]) -> list[str]:
    """In the form that the data has them: words, WordNet ids or numbers."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    words = [text.partition(",")[0] for text in info.label_descriptions()]
    words = [f"{word} #2" if word in words[:number] else word for number, word in enumerate(words)]
    for names in (words, info.label_names(), list(map(str, range(IMAGENET)))):
        if set(found) <= set(names):
            return list(names)
    raise UsageError(
        f"the model has {IMAGENET} classes, and the data's {len(found)} are not among ImageNet's. Name the model's in "
        "PIPELINE.DATA.CLASSES, fine-tune with --mode train, or deploy with --source PHOTOS in place of --data"
    )


def _preprocessing_keys(description: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of Preprocess.from_config and Preprocess.spec."""
    spec = description["preprocessing"]
    try:
        order = -1 if spec["color"] == "BGR" else 1
        mean = [level / 255 for level in spec["mean"]][::order]
        std = [1 / (255 * scale) for scale in spec["scale"]][::order]
        keys = {"INPUT_SIZE": spec["shape"][:2], "RESIZE": spec["resize"], "CROP": spec["crop"]}
        keys |= {"COLOR_ORDER": spec["color"], "MEAN": (mean * 3)[:3], "STD": (std * 3)[:3]}
    except (LookupError, TypeError, ZeroDivisionError) as error:
        raise UsageError(f"the preprocessing in the ONNX file's metadata is damaged: {error!r}") from None
    return {f"PIPELINE.DATA.{key}": value for key, value in keys.items()}
