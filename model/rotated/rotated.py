"""The built-in detector of rotated boxes: the detector, with a second head on each level."""

from typing import Any

from torch import Tensor, nn

from pipeline.networks.blocks import side_head

from ..detection.detector import Detector

__all__ = ["RotatedDetector"]


class RotatedDetector(Detector):
    """Returns the detector's maps, then one of (batch, 5, height, width) for each stride."""

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.turn_heads = nn.ModuleList(side_head(self.width, self.width, 1, 5) for _ in self.heads)

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = self.features(images)[1]
        return [head(level) for head, level in zip([*self.heads, *self.turn_heads], levels * 2, strict=True)]
