from typing import Any

from torch import nn


class ConvNet(nn.Sequential):
    def __init__(self, cfg: Any) -> None:
        super().__init__(
            nn.Conv2d(1, cfg.WIDTH, 3, padding=1),
            nn.BatchNorm2d(cfg.WIDTH),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(cfg.WIDTH * 16, cfg.NUM_CLASSES),
        )
