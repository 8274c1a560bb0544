import functools
import os

# Before torch is imported: tests run side by side, and threads that wait for a busy core slow them tenfold.
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from formats import write_labelled, write_masks, write_poses
from helpers import (
    ODD_NAMES,
    PROJECT,
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    SMALL_INSPECTOR,
    dotted,
    from_checkpoint,
    require_target,
    results,
    scenes,
    write_classes,
)
from hypothesis import HealthCheck, Phase, settings
from parts import write_parts
from rods import write_rods
from stand_ins import write_yolo

from pipeline.tasks import Anomaly, Classification, Detection, Instances, Keypoints, RotatedBoxes, Segmentation, Tags

CONFIGS = {RotatedBoxes: "rotated.yml", Instances: "instances.yml", Tags: "tags.yml"}
EXAMPLES = {"max_examples": 25, "derandomize": True, "database": None, "phases": [Phase.explicit, Phase.generate]}
settings.register_profile("quick", deadline=None, suppress_health_check=list(HealthCheck), **EXAMPLES)
settings.load_profile("quick")


@pytest.fixture
def toy_class(monkeypatch):
    monkeypatch.chdir(PROJECT)
    monkeypatch.syspath_prepend(PROJECT)
    from toy_task import Toy

    return Toy


@pytest.fixture
def toy(toy_class, tmp_path, monkeypatch):
    """Builds the toy task: lower-case arguments are flags, and upper-case ones config keys."""
    for module in ("pipeline._report.plots.training", "pipeline._report.plots.testing"):
        monkeypatch.setattr(module, lambda *_: {})  # most of a toy run's time, and tested with the report

    def build(name="run", kind=toy_class, **settings):
        flags = {key: settings.pop(key) for key in list(settings) if key.islower()}
        return kind.from_config("toy.yml", dotted(settings), output=tmp_path / name, **flags)

    return build


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """A trained and deployed detector, whose class names would break anything that doesn't keep them text."""
    root = tmp_path_factory.mktemp("detector")
    splits = {name: scenes(count, ODD_NAMES, seed=count) for name, count in (("train", 37), ("val", 7), ("test", 11))}
    data, keys = write_labelled(root / "data", "voc", splits), dotted(SMALL_DETECTOR | {"EVAL_INTERVAL": 10})
    task = Detection.from_config("voc.yml", keys, data=data, output=root / "run", epochs=20)
    task.train()
    return task


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory):
    root = tmp_path_factory.mktemp("segmenter")
    data = write_masks(root / "data", {"train": 24, "val": 3, "test": 5})
    task = Segmentation.from_config(None, dotted(SMALL_DETECTOR), data=data, output=root / "run", epochs=10)
    task.train()
    return task


@pytest.fixture(scope="session")
def poser(tmp_path_factory):
    root = tmp_path_factory.mktemp("poser")
    data, keys = write_poses(root / "data", {"train": 32, "val": 4, "test": 6}), SMALL_DETECTOR | {"EVAL_INTERVAL": 15}
    task = Keypoints.from_config(None, dotted(keys), data=data, output=root / "run", epochs=15)
    task.train()
    return task


def _on_rods(kind, root, epochs, **keys):
    data = write_rods(root / "data", {"train": 32, "val": 8, "test": 8})
    task = kind.from_config(
        CONFIGS[kind], dotted(keys | {"EVAL_INTERVAL": epochs}), data=data, output=root / "run", epochs=epochs
    )
    task.train()
    return task


@pytest.fixture(scope="session")
def turner(tmp_path_factory):
    return _on_rods(RotatedBoxes, tmp_path_factory.mktemp("turner"), 30, **SMALL_DETECTOR)


@pytest.fixture(scope="session")
def outliner(tmp_path_factory):
    return _on_rods(Instances, tmp_path_factory.mktemp("outliner"), 20, **SMALL_DETECTOR)


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    keys = {"MODEL__ARCH": "test_resnet", "PRETRAINED": False, "INPUT_SIZE": [32, 48], "BATCH_SIZE": 8, "AMP": "off"}
    return _on_rods(Tags, tmp_path_factory.mktemp("tagger"), 25, **keys, WARMUP_STEPS=2, LEARNING_RATE=0.01)


@pytest.fixture(scope="session")
def inspector(tmp_path_factory):
    root = tmp_path_factory.mktemp("inspector")
    task = Anomaly.from_config(None, dotted(SMALL_INSPECTOR), data=write_parts(root / "data"), output=root / "run")
    task.train()
    return task


@pytest.fixture(scope="session")
def yolo_file(detector, tmp_path_factory):
    return write_yolo(tmp_path_factory.mktemp("yolo") / "best.onnx", detector)


@pytest.fixture(scope="session")
def bundle_of(request, tmp_path_factory):
    """The bundle of each kind of answer: a fixture's name, that after `tiled_`, `tiled` or `yolo`."""

    @functools.cache
    def bundle(kind, precision="fp32", target="ncnn"):
        require_target(target)
        task = request.getfixturevalue("detector" if kind in ("tiled", "yolo") else kind.removeprefix("tiled_"))
        folder, keys = tmp_path_factory.mktemp(kind), {"PRECISION": precision, "TARGETS": [target]}
        if kind == "yolo":
            flags = {"weights": request.getfixturevalue("yolo_file"), "data": task.pipe_cfg.DATA.ROOT, "mode": "deploy"}
            Detection.from_config(None, dotted(keys), output=folder, **flags).deploy()
        elif "tiled" in kind:
            from_checkpoint(task, folder, TILE=[60, 100], **keys).deploy()
        elif (precision, target) != ("fp32", "ncnn"):
            from_checkpoint(task, folder, **keys).deploy()
        else:
            folder = results(task)
        return folder / ("deploy" if target == "ncnn" else f"deploy_{target}")

    return bundle


def _classifier(root, cfg, **keys):
    data = write_classes(root / "data", {"train": 11, "val": 3, "test": 4})
    task = Classification.from_config(cfg, dotted(SMALL_CLASSIFIER | keys), data=data, output=root / "run")
    task.train()
    return task


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return _classifier(tmp_path_factory.mktemp("classifier"), "imagefolder.yml", CROP=0.8)


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    return _classifier(tmp_path_factory.mktemp("binary"), "binary.yml", MODEL__POSITIVE_CLASS="green")
