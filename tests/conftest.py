import functools
import os
import shutil
from pathlib import Path
from unittest import mock

# Before torch is imported: tests run side by side, and threads that wait for a busy core slow them tenfold.
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from filelock import FileLock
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

from pipeline.report import plots as report_plots
from pipeline.results.names import for_target
from pipeline.scripts import load_object
from pipeline.tasks import Anomaly, Classification, Detection, Instances, Keypoints, RotatedBoxes, Segmentation, Tags

CXX = os.environ.get("CXX", "")
PLOTS = {"training": report_plots.training, "testing": report_plots.testing}
CONFIGS = {RotatedBoxes: "rotated.yml", Instances: "instances.yml", Tags: "tags.yml"}
EXAMPLES = {"max_examples": 25, "derandomize": True, "database": None, "phases": [Phase.explicit, Phase.generate]}
settings.register_profile("quick", deadline=None, suppress_health_check=list(HealthCheck), **EXAMPLES)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--trained", metavar="DIR", help="keep the trained fixtures there, and reuse them in later runs")


@pytest.fixture(autouse=True)
def compiler(request, monkeypatch):
    """Compiling the C++ replay is nearly half of a small deploy, so only its own tests and the shared bundles do."""
    markers = {marker.name for marker in request.node.iter_markers()}
    if "compiler" in markers and not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    if not markers & {"compiler", "matrix", "device"}:
        monkeypatch.setenv("CXX", "none")


@pytest.fixture(autouse=True)
def plots(request, monkeypatch):
    """A report's plots are most of a small run's time, so only the report's own tests and the shared runs draw them."""
    if request.path.parent.name != "report" and not request.node.get_closest_marker("plots"):
        for name in PLOTS:
            monkeypatch.setattr(report_plots, name, lambda *_: {})


def with_plots():
    return mock.patch.multiple(report_plots, **PLOTS)


def with_compiler():
    return mock.patch.dict(os.environ, CXX=CXX)


@pytest.fixture
def toy_class(monkeypatch):
    monkeypatch.chdir(PROJECT)
    monkeypatch.syspath_prepend(PROJECT)
    return load_object("toy_task", "Toy", "")  # which puts aside any copy that an earlier test has imported


@pytest.fixture
def toy(toy_class, tmp_path):
    """Builds the toy task: lower-case arguments are flags, and upper-case ones config keys."""

    def build(name="run", kind=toy_class, **settings):
        flags = {key: settings.pop(key) for key in list(settings) if key.islower()}
        return kind.from_config("toy.yml", dotted(settings), output=tmp_path / name, **flags)

    return build


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id, pytestconfig):
    """A folder that all workers see."""
    base = tmp_path_factory.getbasetemp()
    return Path(pytestconfig.getoption("trained") or (base if worker_id == "master" else base.parent) / "trained")


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shared):
    """Trains a task once for all workers. Each other worker gets a copy of its results, and tests that."""

    def build(name, kind, write_data, cfg, keys, **flags):
        data, kept, own = shared / name / "data", shared / name / "run", tmp_path_factory.mktemp(name) / "run"
        with FileLock(shared / f"{name}.lock"), with_compiler(), with_plots():
            if not kept.exists():
                task = kind.from_config(cfg, dotted(keys), data=write_data(data), output=own, **flags)
                task.train()
                shutil.copytree(own, kept)
                return task
        task = kind.from_config(cfg, dotted(keys), data=data, output=shutil.copytree(kept, own), **flags)
        with with_plots():
            task.test()
        return task

    return build


@pytest.fixture(scope="session")
def detector(trained):
    """A trained and deployed detector, whose class names would break anything that doesn't keep them text."""
    splits = {name: scenes(count, ODD_NAMES, seed=count) for name, count in (("train", 37), ("val", 7), ("test", 11))}
    data = functools.partial(write_labelled, form="voc", splits=splits)
    return trained("detector", Detection, data, "voc.yml", SMALL_DETECTOR | {"EVAL_INTERVAL": 10}, epochs=20)


@pytest.fixture(scope="session")
def segmenter(trained):
    data = functools.partial(write_masks, counts={"train": 24, "val": 3, "test": 5})
    return trained("segmenter", Segmentation, data, "segment.yml", SMALL_DETECTOR, epochs=10)


@pytest.fixture(scope="session")
def poser(trained):
    data = functools.partial(write_poses, counts={"train": 32, "val": 4, "test": 6})
    return trained("poser", Keypoints, data, "pose.yml", SMALL_DETECTOR | {"EVAL_INTERVAL": 15}, epochs=15)


def _on_rods(trained, name, kind, epochs, held_out=8, **keys):
    data = functools.partial(write_rods, counts={"train": 32, "val": held_out, "test": held_out})
    return trained(name, kind, data, CONFIGS[kind], keys | {"EVAL_INTERVAL": epochs}, epochs=epochs)


@pytest.fixture(scope="session")
def turner(trained):
    """On 8 photos, one rod whose IoU crosses a threshold would move the AP by all that int8 may lose."""
    return _on_rods(trained, "turner", RotatedBoxes, 30, held_out=48, **SMALL_DETECTOR)


@pytest.fixture(scope="session")
def outliner(trained):
    return _on_rods(trained, "outliner", Instances, 20, **SMALL_DETECTOR)


@pytest.fixture(scope="session")
def tagger(trained):
    keys = {"MODEL__ARCH": "test_resnet", "PRETRAINED": False, "INPUT_SIZE": [32, 48], "BATCH_SIZE": 8, "AMP": "off"}
    return _on_rods(trained, "tagger", Tags, 25, **keys, WARMUP_STEPS=2, LEARNING_RATE=0.01)


@pytest.fixture(scope="session")
def inspector(trained):
    return trained("inspector", Anomaly, write_parts, "anomaly.yml", SMALL_INSPECTOR)


@pytest.fixture(scope="session")
def yolo_file(detector, tmp_path_factory):
    return write_yolo(tmp_path_factory.mktemp("yolo") / "best.onnx", detector)


def _many_scenes(folder):
    """Enough that one box whose IoU crosses a threshold moves the AP by less than fp16 may lose."""
    counts = {"train": 37, "val": 60, "test": 61}
    return write_labelled(Path(folder), "voc", {name: scenes(n, ODD_NAMES, seed=n) for name, n in counts.items()})


@pytest.fixture(scope="session")
def bundle_of(request, shared):
    """The bundle of each kind of answer: a fixture's name, that after `tiled_`, `tiled` or `yolo`."""

    @functools.cache
    def bundle(kind, precision="fp32", target="ncnn"):
        require_target(target)
        task = request.getfixturevalue("detector" if kind in ("tiled", "yolo") else kind.removeprefix("tiled_"))
        if (precision, target) == ("fp32", "ncnn") and kind != "yolo" and "tiled" not in kind:
            return results(task) / "deploy"
        run, keys = shared / f"{kind}_{precision}_{target}", {"PRECISION": precision, "TARGETS": [target]}
        folder = run / for_target("deploy", target)
        with FileLock(f"{run}.lock"), with_compiler():  # one worker deploys for all
            if folder.exists():
                return folder
            if kind == "yolo":
                flags = {"weights": request.getfixturevalue("yolo_file"), "data": _many_scenes(f"{run}_data")}
                Detection.from_config(None, dotted(keys), output=run, mode="deploy", **flags).deploy()
            else:
                from_checkpoint(task, run, **keys, **({"TILE": [60, 100]} if "tiled" in kind else {})).deploy()
        return folder

    return bundle


def _classifier(trained, name, cfg, **keys):
    data = functools.partial(write_classes, counts={"train": 11, "val": 3, "test": 4})
    return trained(name, Classification, data, cfg, SMALL_CLASSIFIER | keys)


@pytest.fixture(scope="session")
def classifier(trained):
    return _classifier(trained, "classifier", "imagefolder.yml", CROP=0.8)


@pytest.fixture(scope="session")
def binary(trained):
    return _classifier(trained, "binary", "binary.yml", MODEL__POSITIVE_CLASS="green")
