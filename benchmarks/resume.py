"""Kills a run with SIGKILL at 50 random moments, resuming each time, and compares its end with an unbroken run's.

The run has random augmentation, dropout, EMA and accumulation, and the number of loader workers keeps changing.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from common import HERE

KILLS, EPOCHS = 50, 80
SETTINGS = {
    "EMA": "true",
    "ACCUMULATE": 2,
    "BATCH_SIZE": 2,
    "SNAPSHOT_INTERVAL": 2,
    "KEEP_SNAPSHOTS": 3,
    "DISP_INTERVAL": 1,
}


def start(folder: Path, workers: int) -> subprocess.Popen[bytes]:
    opts = [word for key, value in SETTINGS.items() for word in (f"PIPELINE.TRAIN.{key}", value)]
    flags = ["train", "--cfg", "toy.yml", "--verbose", "--resume", "--output", folder, "--epochs", EPOCHS]
    command = map(str, [sys.executable, "toy_task.py", *flags, "--opts", *opts, "PIPELINE.DATA.NUM_WORKERS", workers])
    return subprocess.Popen(
        list(command), cwd=HERE.parent / "tests/project", stdout=subprocess.PIPE, start_new_session=True
    )


def kill_once(folder: Path, while_saving: bool) -> bool:
    """Returns whether the kill left a half-written snapshot."""
    with start(folder, random.randrange(3)) as process:
        assert process.stdout
        for _ in range(random.randint(1, 6)):
            assert any(line.startswith(b"epoch") for line in process.stdout), "the run ended before it was killed"
        deadline = time.monotonic() + (0.2 if while_saving else random.uniform(0, 0.01))
        while time.monotonic() < deadline and not (while_saving and any(folder.glob("snapshots/.*.partial"))):
            pass
        os.killpg(process.pid, signal.SIGKILL)
    return any(folder.glob("snapshots/.*.partial"))


def main() -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        torn = sum(kill_once(broken, while_saving=number % 3 == 0) for number in range(KILLS))
        for folder in (whole, broken):
            start(folder, 1).communicate()
        ends = [torch.load(folder / f"snapshots/toy_{EPOCHS}.pth", weights_only=True) for folder in (whole, broken)]
        torch.testing.assert_close(
            *([end["model"], end["ema"], end["optimizer"]["state"]] for end in ends), rtol=0, atol=0
        )
        assert all(
            (whole / name).read_text() == (broken / name).read_text() for name in ("summary.csv", "metrics.jsonl")
        )
    print(f"Bit-identical after {KILLS} kills, {torn} of them while a snapshot was being written.")


if __name__ == "__main__":
    main()
