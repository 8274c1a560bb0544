"""Models that were trained elsewhere: ONNX files, bare weights, the hub's. What a checkpoint would say is inferred."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.config.choices import NCNN
from pipeline.config.resolve import StoredConfig
from pipeline.errors import UsageError
from pipeline.exporting.onnx.external import COCO_CLASSES, ExternalOnnxModel, require_yolo_table
from pipeline.exporting.onnx_reference import OnnxModule
from pipeline.log import log
from pipeline.networks.hub import read_hub_detector
from pipeline.networks.pretrained import packaged_classes
from pipeline.results.checkpoint import FORMAT_VERSION, Checkpoint, hub_model_name
from pipeline.run.choose_config import UNLABELLED
from pipeline.run.run import Run
from pipeline.scripts import is_overridden
from pipeline.tasks.registry import TASKS, spec_for_manifest
from pipeline.tasks.spec import TaskSpec
from pipeline.types import ImageSpec, Metrics

IMAGENET_CLASSES = 1000
BOX_ROWS = 4  # in a detector's output, before the classes' rows


class InferredConfig:
    """The keys that are known so far of an outside model. They stand in for a checkpoint's config."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.data_keys: dict[str, object] = {}  # of PIPELINE.DATA
        self.dotted_keys: dict[str, object] = {}  # any others

    def apply(self, classes: Sequence[str] = (), open_data: bool = True) -> None:
        """Resolve the run's config with these keys."""
        data = self.data_keys | {"CLASSES": list(classes)}
        if self.run.task.has_classes and not _has_data(self.run):  # photos are enough for the proof
            source = self.run.options.source
            data |= UNLABELLED | {"ROOT": str(Path(source).expanduser().absolute()) if source else ""}
        config = {"PIPELINE": {"DATA": data}, "MODEL": {}, **self.dotted_keys}
        self.run.resolve_config(StoredConfig("outside", config, []), open_data=open_data)

    def user_classes(self) -> list[str]:
        return self.run.written.cfg.PIPELINE.DATA.CLASSES

    def read_data_classes(self) -> list[str]:
        if not _has_data(self.run):
            return []
        self.apply()
        return list(self.run.pipe.DATA.CLASSES)

    def choose_classes(self, model_classes: list[str], class_count: int) -> list[str]:
        """Return the model's own names, else the data's, ImageNet's or plain numbers. The user's will override them."""
        if model_classes or self.user_classes() or not self.run.task.has_classes:
            return model_classes
        data_classes = self.read_data_classes()
        if class_count == IMAGENET_CLASSES and len(data_classes) != IMAGENET_CLASSES:
            return _imagenet_names(data_classes)
        if not data_classes and not class_count:
            raise UsageError("the file doesn't name its classes; give --data, or PIPELINE.DATA.CLASSES")
        return data_classes or list(map(str, range(class_count)))


def load_onnx(run: Run, path: Path) -> None:
    """Resolve the config for an ONNX file, and make that the run's model."""
    model = ExternalOnnxModel(path)
    configure = _configure_from_manifest if model.description.get("preprocessing") else _configure_from_shapes
    input_shape = configure(run, model)
    run.models.main = OnnxModule(model)
    run.models.input_shape = input_shape
    run.task.setup()
    log_preprocessing(run)


def _configure_from_manifest(run: Run, model: ExternalOnnxModel) -> list[int]:
    """Resolve the config for a file that we exported, which describes itself. Return the input's shape."""
    config = InferredConfig(run)
    config.dotted_keys = _preprocessing_keys(model.description["preprocessing"])
    decoding, classes = model.description["decoding"], model.classes
    if run.task.has_classes and (spec := spec_for_manifest(decoding)):
        if run.task.default_model and _spec_of(run) is not spec:
            raise UsageError(f"the ONNX file gives {spec.name}, which this task doesn't; leave out --cfg and --task")
        settings = spec.manifest_settings(decoding)
        config.dotted_keys |= settings.keys
        run.models.validation = dict(settings.thresholds)
        if _has_data(run) and not settings.names_all_classes:
            classes = []
    config.apply(classes)
    *size, channels = run.preprocess().spec["shape"]
    model.make_static([[channels, *size]], for_decoder=False, keeps_tail=True)
    return [channels, *size]


def _configure_from_shapes(run: Run, model: ExternalOnnxModel) -> list[int]:
    """Resolve the config from a file's shapes and from other tools' metadata. Return the input's shape."""
    config = InferredConfig(run)
    if model.image_size:
        config.data_keys["INPUT_SIZE"] = model.image_size
    config.apply(open_data=False)
    if not run.pipe.DATA.INPUT_SIZE:
        raise UsageError(
            f"{model.path} has dynamic axes; set PIPELINE.DATA.INPUT_SIZE to the [height, width] to deploy at"
        )
    channel_axis = 3 if model.channels_last else 1
    is_grey = model.input_shapes[0][channel_axis : channel_axis + 1] == [1]
    if is_grey:
        config.data_keys["COLOR_ORDER"] = "GRAY"
    input_shape = [1 if is_grey else 3, *run.pipe.DATA.INPUT_SIZE]
    model.make_static([input_shape], for_decoder=run.task.has_classes, keeps_tail=NCNN not in run.pipe.DEPLOY.TARGETS)

    output_shape, spec = model.output_shapes[0], _spec_of(run)
    detector_task = spec.name if spec and spec.has_boxes and len(output_shape) == 3 else ""
    if detector_task or "Ultralytics" in model.metadata.get("author", ""):
        config.data_keys |= {"MEAN": [0.0] * 3, "STD": [1.0] * 3, "CROP": 1.0}
    if detector_task:
        class_count = _adapt_detector(config, model, detector_task)
    elif len(output_shape) > 1:
        class_count = output_shape[1] - (BOX_ROWS if "OUTPUT" in run.cfg.MODEL else 0)
    else:
        class_count = 0
    config.apply(config.choose_classes(model.classes, class_count))
    return input_shape


def _adapt_detector(config: InferredConfig, model: ExternalOnnxModel, task_name: str) -> int:
    """Recognise the layout of a detector's output, and note the keys that decode it. Return its number of classes."""
    # The number of classes tells many layouts apart, so they come first.
    classes = config.user_classes() or model.classes or config.read_data_classes()
    # Data of about as many classes may be the very data that the model has learnt.
    if model.may_know_coco and task_name == "boxes" and not config.user_classes() and len(classes) < COCO_CLASSES:
        log.info(f"{model.path.name} doesn't name its {COCO_CLASSES} classes, so they are taken to be COCO's.")
        model.name_classes(classes := packaged_classes())
    class_count, keys = model.convert_layout(task_name, len(classes))
    config.dotted_keys |= keys
    if class_count:
        return class_count
    require_yolo_table(model, classes, task_name)
    config.dotted_keys["MODEL.OUTPUT"] = "yolo"
    return model.output_shapes[0][1] - BOX_ROWS


def configure_from_weights(run: Run, checkpoint: Checkpoint) -> None:
    """Resolve the config for a bare state dict, whose last matrix has a row for each class."""
    config = InferredConfig(run)
    if "ARCH" in run.cfg.MODEL and (architecture := _timm_architecture(checkpoint)):
        config.dotted_keys["MODEL.ARCH"] = architecture
    matrices = [value for value in checkpoint.weights.values() if getattr(value, "ndim", 0) == 2]
    config.apply(config.choose_classes([], len(matrices[-1]) if matrices else 0))


def log_preprocessing(run: Run) -> None:
    preprocess = run.preprocess()
    crop = f", keeping {preprocess.crop:g}" if preprocess.resize == "crop" else ""
    log.info(
        f"Preprocessing: {preprocess.resize} to {list(preprocess.size)}{crop}, {preprocess.color}, "
        f"(pixel / 255 - {list(preprocess.mean)}) / {list(preprocess.std)}. It must be what the model was trained "
        "with: see PIPELINE.DATA's INPUT_SIZE, RESIZE, CROP, COLOR_ORDER, MEAN and STD."
    )
    if note := getattr(run.models.main, "preprocessing_note", ""):
        log.info(note)


def warn_if_near_chance(run: Run, name: str, metrics: Metrics) -> None:
    chance = 1 / max(len(run.pipe.DATA.CLASSES), 2) if name in ("top1", "mIoU") else 0.0
    if run.stored and run.stored.use == "outside" and metrics.get(name, 1) < 1.3 * chance + 0.05:
        log.warning(
            f"{name} is {metrics[name]:.3f}, near chance. The usual causes: the pixels' scale (DATA.MEAN and STD; for "
            "0..255, MEAN 0 and STD 0.00392), the colour order (DATA.COLOR_ORDER), the classes' order (DATA.CLASSES)"
        )


def _timm_architecture(checkpoint: Checkpoint) -> str:
    """Return the name in the config.json beside a download, or else the one that timm's training script noted."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads(checkpoint.path.with_name("config.json").read_bytes())
        return ".".join(filter(None, [config["architecture"], config.get("pretrained_cfg", {}).get("tag")]))
    return str(checkpoint.state.get("arch", ""))


def _spec_of(run: Run) -> TaskSpec | None:
    """Return the built-in task whose models the run's task takes."""
    folder = run.task.default_model[0] if run.task.default_model else None
    return next((spec for spec in TASKS.values() if spec.model_folder == folder), None)


def _has_data(run: Run) -> bool:
    data = run.written.cfg.PIPELINE.DATA
    is_built_in = any(data.SCRIPT in spec.dataset_scripts for spec in TASKS.values())
    return bool(data.ROOT) or not is_built_in or is_overridden(f"dataset.{data.SCRIPT}")


def _imagenet_names(data_classes: list[str]) -> list[str]:
    """Return ImageNet's classes in the form that the data has them: words, WordNet ids or numbers."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    words = [text.partition(",")[0] for text in info.label_descriptions()]
    words = [f"{word} #2" if word in words[:number] else word for number, word in enumerate(words)]
    for names in (words, info.label_names(), list(map(str, range(IMAGENET_CLASSES)))):
        if set(data_classes) <= set(names):
            return list(names)
    raise UsageError(
        f"the model has {IMAGENET_CLASSES} classes, and the data's {len(data_classes)} are not among ImageNet's. Name "
        "the model's in PIPELINE.DATA.CLASSES, fine-tune with `train`, or deploy with --source PHOTOS in place of "
        "--data"
    )


def _preprocessing_keys(spec: ImageSpec) -> dict[str, object]:
    """Return the config keys that give that preprocessing: the reverse of Preprocess.from_config."""
    try:
        order = -1 if spec["color"] == "BGR" else 1
        mean = [level / 255 for level in spec["mean"]][::order]
        std = [1 / (255 * scale) for scale in spec["scale"]][::order]
        keys = {"INPUT_SIZE": spec["shape"][:2], "RESIZE": spec["resize"], "CROP": spec["crop"]}
        keys |= {"COLOR_ORDER": spec["color"], "MEAN": (mean * 3)[:3], "STD": (std * 3)[:3]}  # grey has one of each
    except (LookupError, TypeError, ZeroDivisionError) as error:
        raise UsageError(f"the preprocessing in the ONNX file's metadata is damaged: {error!r}") from None
    return {f"PIPELINE.DATA.{key}": value for key, value in keys.items()}


def open_weights(run: Run, file: str | Path) -> Checkpoint:
    """Open what --weights names: a file, or a detector of transformers."""
    name = hub_model_name(file)
    return _from_hub(run, name) if name else Checkpoint.load(file)


def _from_hub(run: Run, name: str) -> Checkpoint:
    """Return a transformers detector as a checkpoint, which every mode then takes as it takes one of ours."""
    files = read_hub_detector(name)
    classes = files.classes
    if run.mode not in ("predict", "deploy"):  # which rename the answers instead
        classes = _rename_classes(classes, run.written.cfg.PIPELINE.DATA.CLASS_MAP)
    given = run.written.given
    preprocessing = {key: value for key, value in files.preprocessing.items() if f"PIPELINE.DATA.{key}" not in given}
    config = {
        "PIPELINE": {
            "MODEL": {"TASK": "detection", "SCRIPT": "hub", "NAME": "HubDetector"},
            "DATA": {**preprocessing, "CLASSES": classes},
        },
        "MODEL": {
            "OUTPUT": "exclusive_queries" if files.is_exclusive else "queries",
            "ARCHITECTURE": files.architecture,
            "HEAD_CLASSES": classes,
        },
    }
    origin = Path(name).name if Path(name).expanduser().is_dir() else name
    state = {"format_version": FORMAT_VERSION, "config": config, "labels": classes, "model": files.weights}
    state |= {"models": {}, "task": {}, "step": 0, "input_shape": [], "origin": f"the transformers detector {origin}"}
    return Checkpoint(Path(name), state)


def _rename_classes(classes: list[str], class_map: Mapping[str, str | None]) -> list[str]:
    """Apply the class map to the model's names as to the data's, wherever that merges no two of them."""
    renames = [(old, class_map.get(old) or old) for old in classes]
    uses = Counter(classes + [new for old, new in renames if new != old])
    return [new if uses[new] == 1 else old for old, new in renames]
