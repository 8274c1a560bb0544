"""Classifies scikit-learn's handwritten digits: python task.py train --cfg digits.yml"""

from typing import Any

from easydict import EasyDict
from torch.nn import functional as F

from pipeline import Pipeline, parse_args


class Digits(Pipeline):
    def load_default_model_cfg(self) -> EasyDict:
        return EasyDict(NUM_CLASSES=10, WIDTH=32)

    def loss(self, data: Any, output: Any) -> None:
        self.add_loss("ce", F.cross_entropy(output, data[1].to(self.device), reduction="none"))

    def eval_step(self, data: Any, output: Any) -> None:
        self.add_eval({"right": (output.argmax(1).cpu() == data[1]).sum().item(), "n": len(output)})

    def eval(self) -> None:
        rows = list(self.eval_table())
        self.add_metric("accuracy", sum(row["right"] for row in rows) / sum(row["n"] for row in rows))


if __name__ == "__main__":
    Digits(parse_args())
