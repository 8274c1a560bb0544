"""The built-in segmenter: the pyramid's finest level, sharpened by the backbone's features at stride 4."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from pipeline.networks.blocks import Exact, conv
from pipeline.networks.trunk import STRIDES, Trunk

__all__ = ["Segmenter"]


class Segmenter(Trunk):
    """Returns a logit for each class, of shape (batch, classes, height / 4, width / 4)."""

    class_layers = ("out",)
    strides = (4, *STRIDES)

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        width = self.width * 2 // 3
        self.coarse = conv(self.width, width, relu=False)
        self.fine = conv(self.channels[0], width, 1, relu=False)
        self.blend = conv(width, width)
        self.out = Exact(width, cfg.NUM_CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        fine, levels = self.features(images)
        coarse = F.interpolate(self.coarse(levels[0]), scale_factor=2.0)
        return self.out(self.blend(F.relu(coarse + self.fine(fine), inplace=True)))
