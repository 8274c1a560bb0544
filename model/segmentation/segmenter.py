"""The built-in segmenter: the pyramid's finest level, sharpened by the backbone's features at stride 4."""

from easydict import EasyDict
from torch import Tensor
from torch.nn import functional as F

from pipeline.networks.blocks import Fp32Conv, conv_bn
from pipeline.networks.fpn_model import STRIDES, FpnModel


class Segmenter(FpnModel):
    """Returns a logit for each class, of shape (batch, classes, height / 4, width / 4)."""

    class_layers = ("out",)
    strides = (4, *STRIDES)
    reads_all_levels = False

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        width = self.width * 2 // 3
        self.coarse = conv_bn(self.level_widths[0], width, relu=False)
        self.fine = conv_bn(self.channels[0], width, kernel=1, relu=False)
        self.blend = conv_bn(width, width)
        self.out = Fp32Conv(width, cfg.NUM_CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        fine, levels = self.features(images)
        coarse = F.interpolate(self.coarse(levels[0]), scale_factor=2.0)
        return self.out(self.blend(F.relu(coarse + self.fine(fine), inplace=True)))
