"""Pretrain the detector. README.md has the commands."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pipeline import parse_args
from pipeline.tasks import Detection

VOC_CLASSES = {"person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "boat", "bird", "cat", "dog",
               "horse", "sheep", "cow", "bottle", "chair", "couch", "potted plant", "dining table", "tv"}  # fmt: skip
FROM_VOC = -3  # as dataset/photos.py marks a sample
UNKNOWN_SHIFT = -15.0


class Pretraining(Detection):
    capturable = True

    @cached_property
    def voc_shifts(self) -> Tensor:
        """What to add to each channel of a VOC photo's maps. The first four are the box."""
        shifts = [0.0] * 4 + [0.0 if name in VOC_CLASSES else UNKNOWN_SHIFT for name in self.classes]
        return torch.tensor(shifts, device=self.device)[:, None, None]

    def loss(self, data: Any, output: Any) -> None:
        # A class that a photo was not labelled for is neither there nor absent: so low a logit has no loss.
        from_voc = (data[1].to(self.device)[..., 0] == FROM_VOC).any(1)[:, None, None, None]
        super().loss(data, [level + from_voc * self.voc_shifts for level in output])


if __name__ == "__main__":
    Pretraining(parse_args())
