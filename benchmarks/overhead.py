"""What the framework adds to a step of a tiny model, its memory over 10,000 steps, and the time of --help."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from statistics import median
from typing import Any

import psutil
import torch
from common import print_table
from dataset.noise import Noise
from torch import nn
from torch.utils.data import DataLoader

from pipeline import Pipeline

STEPS, BATCH = 10_000, 4


def tiny() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 2))


class Tiny(Pipeline):
    def build_model(self) -> nn.Module:
        self.marks = []
        return tiny()

    def loss(self, data: Any, output: Any) -> None:
        if self.global_step % 1000 == 999:
            self.marks.append((time.perf_counter(), psutil.Process().memory_info().rss / 2**20))
        self.add_loss("ce", nn.functional.cross_entropy(output, data[1]))


def plain_ms() -> float:
    model, times = tiny(), []
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(STEPS // 1000):
        start = time.perf_counter()
        for inputs, labels in DataLoader(Noise("", True), BATCH, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        times.append(time.perf_counter() - start)
    return median(times)


def main() -> None:
    torch.set_num_threads(1)
    opts = {"PIPELINE.DATA.NUM_WORKERS": 0, "PIPELINE.TRAIN.MAX_STEPS": STEPS, "PIPELINE.DEPLOY.AFTER_TRAIN": False}
    opts |= {"PIPELINE.DATA.SCRIPT": "noise", "PIPELINE.DATA.LOADER": "Noise"}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        task = Tiny.from_config({}, opts, output=folder, batch_size=BATCH)
        task.train()
    ours, plain = (task.marks[-1][0] - task.marks[0][0]) / (len(task.marks) - 1), plain_ms()
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pipeline", "--help"], check=True, capture_output=True)
    rows = [["a plain loop's step, ms", plain], ["edgepipe's step, ms", ours], ["added, ms", ours - plain]]
    rows += [["memory at step 10,000 less that at 2,000, MB", task.marks[-1][1] - task.marks[1][1]]]
    print_table(["", "measured"], [*rows, ["--help, s", time.perf_counter() - start]])


if __name__ == "__main__":
    main()
