"""The built-in detector of rotated boxes: a detector, with a second head on each level."""

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.networks.blocks import DetectionHead, regression_head
from pipeline.networks.fpn_model import HEAD_CLASS_LAYERS, STRIDES, FpnModel
from pipeline.networks.pretrained import long_ema_recipe


class RotatedDetector(FpnModel):
    """Returns the detector's maps, then one of (batch, 5, height, width) for each stride."""

    class_layers = HEAD_CLASS_LAYERS
    fine_tuning = staticmethod(long_ema_recipe)

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        self.heads = nn.ModuleList(DetectionHead(self.width, cfg.NUM_CLASSES) for _ in STRIDES)
        self.turn_heads = nn.ModuleList(regression_head(self.width, self.width, out_channels=5) for _ in STRIDES)

    def forward(self, images: Tensor) -> list[Tensor]:
        _, levels = self.features(images)
        return [head(level) for head, level in zip([*self.heads, *self.turn_heads], levels * 2, strict=True)]
