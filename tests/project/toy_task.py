"""A small task with everything that makes exact resume hard. The tests and benchmarks/resume.py run it."""

import multiprocessing
import os
import signal
import time
from itertools import pairwise

from torch import nn
from torch.nn import functional as F

from pipeline import Hook, Pipeline, parse_args


class Toy(Pipeline):
    def load_default_model_cfg(self):
        return {"WIDTH": 4, "NORM": True, "DROPOUT": 0.2, "SECOND": False, "UNUSED": False}

    def setup(self):
        if self.model_cfg.SECOND:
            self.second = self.add_model("second", nn.Linear(3, 3), best_metric="ce", best_mode="min")
        if self.model_cfg.UNUSED:
            self.add_model("unused", nn.Linear(1, 1))

    def loss(self, data, output):
        self.add_loss("ce", F.cross_entropy(output, data[1], reduction="none"))
        if self.model_cfg.SECOND:
            self.add_loss("second", F.cross_entropy(self.second(output), data[1]))

    def eval_step(self, data, output):
        losses = F.cross_entropy(output, data[1], reduction="none")
        for index, right, loss in zip(data[2]["index"], output.argmax(1) == data[1], losses, strict=True):
            self.add_eval({"index": int(index), "right": bool(right), "ce": float(loss)})

    def eval(self):
        rows = list(self.eval_table())
        self.add_metric("accuracy", sum(row["right"] for row in rows) / len(rows))
        self.add_metric("ce", sum(row["ce"] for row in rows) / len(rows))
        self.add_metric("rows", len(rows))
        self.add_metric("in_order", all(a["index"] < b["index"] for a, b in pairwise(rows)))


class Counter(Hook):
    def __init__(self, by=1):
        self.by, self.count = by, 0

    def after_step(self, task, figures):
        self.count += self.by

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Trouble(Hook):
    """After that step, on that rank: raises, or sends signals to itself or to its whole process group."""

    def __init__(self, step, signals=(), rank=0, group=False):
        self.step, self.signals, self.rank, self.group = step, signals, rank, group

    def after_step(self, task, figures):
        if (task.global_step, task.rank) == (self.step, self.rank):
            if not self.signals:
                raise ValueError("the hook's own trouble")
            for name in self.signals:
                os.kill(0 if self.group else os.getpid(), getattr(signal, name))
                time.sleep(0.2 * self.group)


class KillWorkers(Hook):
    def after_step(self, task, figures):
        for worker in multiprocessing.active_children():
            worker.kill()


if __name__ == "__main__":
    Toy(parse_args())
