"""The built-in keypoint model: a detector, with a second head on each level."""

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.networks.blocks import regression_head
from pipeline.networks.fpn_model import FpnDetector


class PoseDetector(FpnDetector):
    """Returns the detector's maps, then one of (batch, 3 * points, height, width) for each stride.

    A point is an offset from the centre of its cell's box, in that box's width and height, and a logit.
    """

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        width, channels = self.width * 4 // 3, 3 * len(cfg.POINTS)
        # The finest level costs the most, and has the smallest objects.
        depths = [1 if stride == self.level_strides[0] else 2 for stride in self.level_strides]
        self.point_heads = nn.ModuleList(
            regression_head(level, width, channels, depth)
            for level, depth in zip(self.level_widths, depths, strict=True)
        )
        self.point_layers = [f"point_heads.{level}.{depth}" for level, depth in enumerate(depths)]

    def forward(self, images: Tensor) -> list[Tensor]:
        _, levels = self.features(images)
        return [head(level) for head, level in zip([*self.heads, *self.point_heads], levels * 2, strict=True)]
