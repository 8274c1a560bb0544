"""The built-in keypoint model: a detector, with a second head on each level."""

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.networks.blocks import DetectionHead, regression_head
from pipeline.networks.fpn_model import HEAD_CLASS_LAYERS, STRIDES, FpnModel

DEPTHS = (1, 2, 2)  # of the point heads; the finest level costs the most, and has the smallest objects


class PoseDetector(FpnModel):
    """Returns the detector's maps, then one of (batch, 3 * points, height, width) for each stride.

    A point is an offset from the centre of its cell's box, in that box's width and height, and a logit.
    """

    class_layers = HEAD_CLASS_LAYERS

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        width, channels = self.width, 3 * len(cfg.POINTS)
        self.heads = nn.ModuleList(DetectionHead(width, cfg.NUM_CLASSES) for _ in STRIDES)
        self.point_heads = nn.ModuleList(regression_head(width, width * 4 // 3, channels, depth) for depth in DEPTHS)
        self.point_layers = [f"point_heads.{level}.{depth}" for level, depth in enumerate(DEPTHS)]

    def forward(self, images: Tensor) -> list[Tensor]:
        _, levels = self.features(images)
        return [head(level) for head, level in zip([*self.heads, *self.point_heads], levels * 2, strict=True)]
