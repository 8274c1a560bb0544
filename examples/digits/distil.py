"""Teaches a narrow network from the one that task.py trained: python distil.py train --cfg distil.yml"""

from pathlib import Path
from typing import Any

import torch
from easydict import EasyDict
from task import Digits
from torch.nn import functional as F

from pipeline import UsageError, parse_args


class Distil(Digits):
    def load_default_model_cfg(self) -> EasyDict:
        return EasyDict(super().load_default_model_cfg(), TEACHER="", TEMPERATURE=4.0)

    def prepare_model(self) -> None:
        """Only training needs the teacher."""
        if not Path(self.model_cfg.TEACHER).is_file():
            raise UsageError(f"there is no teacher {self.model_cfg.TEACHER}; train it first, with task.py")
        checkpoint = torch.load(self.model_cfg.TEACHER, map_location="cpu", weights_only=True)
        teacher = type(self.model)(EasyDict(checkpoint["config"]["MODEL"]))
        teacher.load_state_dict(checkpoint["model"])
        self.teacher = teacher.to(self.device).requires_grad_(False).eval()

    def loss(self, data: Any, output: Any) -> None:
        super().loss(data, output)
        heat = self.model_cfg.TEMPERATURE
        wanted = (self.teacher(data[0].to(self.device)) / heat).softmax(1)
        self.add_loss("teacher", heat**2 * F.kl_div((output / heat).log_softmax(1), wanted, reduction="batchmean"))


if __name__ == "__main__":
    Distil(parse_args())
