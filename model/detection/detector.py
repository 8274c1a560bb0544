"""The built-in detector: a head on each level of the pyramid."""

from typing import Any

from torch import Tensor, nn

from pipeline.networks.blocks import Head
from pipeline.networks.fine_tuning import long_average
from pipeline.networks.trunk import STRIDES, Trunk

__all__ = ["Detector"]


class Detector(Trunk):
    """Returns one map of shape (batch, 4 + classes, height, width) for each stride."""

    class_layers = tuple(f"heads.{level}.out" for level in range(len(STRIDES)))
    fine_tuning = staticmethod(long_average)

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.heads = nn.ModuleList(Head(self.width, cfg.NUM_CLASSES) for _ in STRIDES)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [head(level) for head, level in zip(self.heads, self.features(images)[1], strict=True)]
