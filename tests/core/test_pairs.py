"""Features together. CI runs them all at once; make test-matrix runs every pair."""

import shutil
from contextlib import nullcontext
from itertools import combinations

import pytest
from helpers import SMALL_CLASSIFIER, assert_same, hook, opts, python, read_json, write, write_classes

from pipeline import main
from pipeline._checkpoint import Checkpoint

FEATURES = {
    "resume": {},
    "processes": {},
    "accumulation": {"ACCUMULATE": 2},
    "bf16": {"AMP": "bf16"},
    "ema": {"EMA": True},
    "steps": {"MAX_STEPS": 7, "EVAL_STEPS": 4},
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
# Spawned workers take seconds to start, many times over in a k-fold run, so CI has those two apart.
TOGETHER = [[name for name in FEATURES if name != "spawn"], ["spawn", "zip", "cache"]]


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
            python("-m", "pipeline", *command, cwd=tmp_path, check=status)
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
