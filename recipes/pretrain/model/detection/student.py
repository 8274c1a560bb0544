"""The built-in detector, with a head that guesses the teacher's features while it trains."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.model.detection.detector import Detector

HIDDEN, COMPONENTS = 192, 96


class Student(Detector):
    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        inputs = sum(self.backbone.channels[1:])
        self.imitator = nn.Sequential(
            nn.Conv2d(inputs, HIDDEN, 1, bias=False),
            nn.BatchNorm2d(HIDDEN),
            nn.ReLU(),
            nn.Conv2d(HIDDEN, COMPONENTS, 1),
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """The detector's maps and, in training, the guess after them."""
        stages = self.backbone(images)
        maps = [head(level) for head, level in zip(self.heads, self.pyramid(stages), strict=True)]
        if not self.training:
            return maps
        return [*maps, self.imitator(torch.cat([stages[1], F.interpolate(stages[2], scale_factor=2.0)], 1))]
