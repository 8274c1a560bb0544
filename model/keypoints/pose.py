"""The built-in keypoint model: the detector, with a second head on each level."""

from typing import Any

from torch import Tensor, nn

from pipeline.networks.blocks import side_head
from pipeline.networks.fine_tuning import falling_rate

from ..detection.detector import Detector

__all__ = ["PoseDetector"]


class PoseDetector(Detector):
    """Returns the detector's maps, then one of (batch, 3 * points, height, width) for each stride.

    A point is an offset from the centre of its cell's box, in that box's width and height, and a logit.
    """

    fine_tuning = staticmethod(falling_rate)

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        depths = (1, 2, 2)  # the finest level costs the most, and has the smallest objects
        heads = (side_head(self.width, self.width * 4 // 3, depth, 3 * len(cfg.POINTS)) for depth in depths)
        self.point_heads = nn.ModuleList(heads)
        self.point_layers = [f"point_heads.{level}.{depth}" for level, depth in enumerate(depths)]

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = self.features(images)[1]
        return [head(level) for head, level in zip([*self.heads, *self.point_heads], levels * 2, strict=True)]
