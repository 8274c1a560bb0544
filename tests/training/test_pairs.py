"""Features together. CI runs them all at once; make test-matrix runs every pair."""

import shutil
from contextlib import nullcontext
from itertools import combinations

import pytest
from formats import write_masks, write_poses
from helpers import (
    REPOSITORY,
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    assert_same,
    hook,
    opts,
    python,
    read_json,
    write,
    write_classes,
)

from pipeline import main
from pipeline.results.checkpoint import Checkpoint

FEATURES = {
    "resume": {},
    "processes": {},
    "accumulation": {"ACCUMULATE": 2},
    "bf16": {"AMP": "bf16"},
    "ema": {"EMA": True},
    "steps": {"MAX_STEPS": 13, "EVAL_STEPS": 4},
    "kfold": {"KFOLD": 2},
    "cache": {"CACHE": "part"},
    "zip": {},
    "further": {"CLASS": "further:Further"},
    "int8": {"AFTER_TRAIN": True, "PRECISION": "int8"},
    "spawn": {"NUM_WORKERS": 1, "WORKER_START": "spawn"},
}
FURTHER = """
import torch
from pipeline.tasks import Classification

class Further(Classification):
    def setup(self):
        self.second = self.add_model("second", torch.nn.Linear(3, 3))

    def loss(self, data, output):
        super().loss(data, output)
        self.add_loss("second", (self.second(output) - output).square())
"""
PAIRS = [pytest.param(pair, marks=pytest.mark.matrix, id="+".join(pair)) for pair in combinations(FEATURES, 2)]
# Workers and ranks take seconds to start, many times over in a k-fold run that resumes, so CI has those apart.
ALL_BUT_SPAWN = [name for name in FEATURES if name != "spawn"]
TOGETHER = [
    [name for name in ALL_BUT_SPAWN if name != "processes"],
    [name for name in ALL_BUT_SPAWN if name not in ("resume", "int8")],
    ["spawn", "zip", "cache"],
    pytest.param(ALL_BUT_SPAWN, marks=pytest.mark.matrix),
]


@pytest.mark.parametrize("names", [*TOGETHER, *PAIRS])
def test_features_work_together(toy_class, tmp_path, monkeypatch, names):
    data = write_classes(tmp_path / "data", {"train": 7, "val": 3})
    data = shutil.make_archive(data, "zip", data) if "zip" in names else data
    write(tmp_path / "further.py", FURTHER), shutil.copy("toy_task.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    keys = SMALL_CLASSIFIER | {"EMA": False, "CACHE": "off", "AFTER_TRAIN": False, "END_EPOCH": 2, "BATCH_SIZE": 3}
    keys |= {"WRITE_CACHE": False, "EVAL_INTERVAL": 2, "LEARNING_RATE": 0.01}
    keys |= {key: value for name in names for key, value in FEATURES[name].items()}

    def train(output, status=0, **more):
        flags = ["--data", data, "--output", output, "--resume", "--nproc", 1 + ("processes" in names)]
        command = ["--cfg", "imagefolder.yml", "--mode", "train", *flags, *opts(**keys | more)]
        if "processes" in names:
            python(REPOSITORY / "run.py", *command, cwd=tmp_path, check=status)
        else:
            with pytest.raises(SystemExit, match=str(status)) if status else nullcontext():
                main(list(map(str, command)))
        return [Checkpoint.load(path).weights for path in sorted(tmp_path.glob(f"{output}/**/*_best.pth"))]

    weights = train("run")
    assert len(weights) == 1 + ("kfold" in names) and read_json(tmp_path / "run/eval/metrics.json")["top1"] > 0
    if "int8" in names:
        assert [read_json(path)["precision"] for path in tmp_path.glob("run/**/verification.json")] == ["int8"] * len(
            weights
        )
    if "resume" in names:
        train("stopped", 143, HOOKS=[hook("Trouble", step=1, signals=["SIGTERM"])], AFTER_TRAIN=False)
        assert_same(train("stopped", AFTER_TRAIN=False), weights)


KINDS = {
    "masks": (write_masks, {}),
    "points": (write_poses, {}),
    "tiles": (write_poses, {"TILE": [40, 64]}),
}
OPTIONS = {name: FEATURES[name] for name in ("resume", "processes", "accumulation", "bf16", "kfold", "cache", "spawn")}
OPTIONS |= {
    "on device": {"ON_DEVICE": True},
    "class map": {"CLASS_MAP": {"red": "blue"}},
    "scratch": {"PRETRAINED": False},
}
OPTIONS |= {"fp16": {"AFTER_TRAIN": True, "PRECISION": "fp16"}}
OF_KINDS = [(kind, name) for kind in KINDS for name in OPTIONS] + [("masks", "on device", name) for name in OPTIONS]


@pytest.mark.parametrize(
    "names",
    [("masks", "resume", "class map"), *(pytest.param(names, marks=pytest.mark.matrix) for names in OF_KINDS)],
    ids="+".join,
)
def test_masks_points_and_tiles_work_with_each_feature(toy_class, tmp_path, names):
    (make, keys), options = KINDS[names[0]], names[1:]
    data = make(tmp_path / "data", {"train": 8, "val": 3})
    keys = SMALL_DETECTOR | {"AFTER_TRAIN": False, "END_EPOCH": 2, "BATCH_SIZE": 3, "WRITE_CACHE": False} | keys
    keys |= {key: value for name in options for key, value in OPTIONS[name].items()}

    def train(output, status=0, **more):
        flags = ["--data", data, "--output", tmp_path / output, "--resume", "--nproc", 1 + ("processes" in options)]
        flags += ["--cfg", "yolo.yml"] * ("TILE" in keys)
        python(REPOSITORY / "run.py", "--mode", "train", *flags, *opts(**keys | more), check=status)
        return [Checkpoint.load(path).weights for path in sorted(tmp_path.glob(f"{output}/**/*_best.pth"))]

    weights = train("run")
    assert len(weights) == 1 + ("kfold" in options) and read_json(tmp_path / "run/eval/metrics.json")
    assert ("fp16" in options) == (tmp_path / "run/deploy").exists()
    if "resume" in options:
        hooks = [hook("Trouble", step=1, signals=["SIGTERM"])]
        train("stopped", 143, HOOKS=hooks)
        assert_same(train("stopped"), weights, 1e-3 * ("on device" in options))  # with a hook, one step was eager
