"""The built-in detector of rotated boxes: a detector, with a second head on each level."""

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.networks.blocks import regression_head
from pipeline.networks.fpn_model import FpnDetector
from pipeline.networks.pretrained import long_ema_recipe


class RotatedDetector(FpnDetector):
    """Returns the detector's maps, then one of (batch, 5, height, width) for each stride."""

    fine_tuning = staticmethod(long_ema_recipe)

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        self.turn_heads = nn.ModuleList(
            regression_head(level, self.width, out_channels=5) for level in self.level_widths
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        _, levels = self.features(images)
        return [head(level) for head, level in zip([*self.heads, *self.turn_heads], levels * 2, strict=True)]
