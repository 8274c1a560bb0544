"""The tasks that learn from rods resume exactly, on one process and on two."""

import pytest
from helpers import REPOSITORY, SMALL_DETECTOR, assert_same, opts, python, snapshot
from rods import write_rods

KEYS = {"instances": {}, "rotated": {}, "tags": {"MODEL__ARCH": "test_resnet", "PRETRAINED": False}}


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.matrix)])
@pytest.mark.parametrize("task", KEYS)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path, task, processes):
    data = write_rods(tmp_path / "data", {"train": 8, "val": 2})
    keys = opts(**SMALL_DETECTOR, **KEYS[task], BATCH_SIZE=2, LR_SCHEDULE="step", AFTER_TRAIN=False, EVAL_INTERVAL=-1)
    train = REPOSITORY / "run.py", "--mode", "train", "--task", task, "--data", data, "--nproc", processes, "--resume"
    for folder, epochs in (("whole", 2), ("parts", 1), ("parts", 2)):
        python(*train, "--output", folder, "--epochs", epochs, *keys, cwd=tmp_path, check=0)
    assert_same(snapshot(tmp_path / "parts", 2)["model"], snapshot(tmp_path / "whole", 2)["model"])
