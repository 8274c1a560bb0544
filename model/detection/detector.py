"""The built-in detector: an anchor-free head on each level of the pyramid."""

from torch import Tensor

from pipeline.networks.fpn_model import FpnDetector
from pipeline.networks.pretrained import long_ema_recipe


class Detector(FpnDetector):
    """Returns one map of shape (batch, 4 + classes, height, width) for each stride."""

    fine_tuning = staticmethod(long_ema_recipe)

    def forward(self, images: Tensor) -> list[Tensor]:
        _, levels = self.features(images)
        return [head(level) for head, level in zip(self.heads, levels, strict=True)]
