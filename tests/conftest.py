import os

# Before torch is imported: tests run side by side, and threads that wait for a busy core slow them tenfold.
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

import pytest
from helpers import ODD_NAMES, PROJECT, SMALL_CLASSIFIER, SMALL_DETECTOR, dotted, scenes, write_classes, write_labelled
from hypothesis import HealthCheck, settings

from pipeline.tasks import Classification, Detection

settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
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
    task = Detection.from_config("voc.yml", keys, data=data, output=root / "run", epochs=30)
    task.train()
    return task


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
