"""The built-in detector: an anchor-free head on each level of the pyramid."""

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.networks.blocks import DetectionHead
from pipeline.networks.fpn_model import HEAD_CLASS_LAYERS, STRIDES, FpnModel
from pipeline.networks.pretrained import long_ema_recipe


class Detector(FpnModel):
    """Returns one map of shape (batch, 4 + classes, height, width) for each stride."""

    class_layers = HEAD_CLASS_LAYERS
    fine_tuning = staticmethod(long_ema_recipe)

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        self.heads = nn.ModuleList(DetectionHead(self.width, cfg.NUM_CLASSES) for _ in STRIDES)

    def forward(self, images: Tensor) -> list[Tensor]:
        _, levels = self.features(images)
        return [head(level) for head, level in zip(self.heads, levels, strict=True)]
