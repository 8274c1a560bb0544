"""The built-in model of instances: the detector, with prototypes at stride 4 that each box weighs into its mask."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.networks.blocks import Exact, conv, side_head
from pipeline.networks.trunk import STRIDES

from ..detection.detector import Detector

__all__ = ["InstanceSegmenter"]

PROTOTYPES = 16
SHAPE_TERMS = 6  # a quadratic in the place within the box, which tells a slanted object from its neighbour


class InstanceSegmenter(Detector):
    """Returns the detector's maps, a map of weights for each stride, and the prototypes."""

    strides = (4, *STRIDES)

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        width = self.width * 2 // 3
        weights = PROTOTYPES + SHAPE_TERMS
        self.weight_heads = nn.ModuleList(side_head(self.width, self.width, 1, weights, 0.05) for _ in STRIDES)
        self.coarse = conv(self.width, width, relu=False)
        self.fine = conv(self.channels[0], width, 1, relu=False)
        self.blend = conv(width, width)
        self.prototypes = Exact(width, PROTOTYPES)

    def forward(self, images: Tensor) -> list[Tensor]:
        fine, levels = self.features(images)
        maps = [head(level) for head, level in zip([*self.heads, *self.weight_heads], levels * 2, strict=True)]
        coarse = F.interpolate(self.coarse(levels[0]), scale_factor=2.0)
        return [*maps, self.prototypes(self.blend(F.relu(coarse + self.fine(fine), inplace=True)))]
