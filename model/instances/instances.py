"""The built-in instance segmenter: a detector, with prototypes at stride 4 that each box weighs into its mask."""

from easydict import EasyDict
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.networks.blocks import Fp32Conv, conv_bn, regression_head
from pipeline.networks.fpn_model import STRIDES, FpnDetector
from pipeline.networks.pretrained import long_ema_recipe

PROTOTYPES = 16
SHAPE_TERMS = 6  # a quadratic in the place within the box, which tells a slanted object from its neighbour


class InstanceSegmenter(FpnDetector):
    """Returns the detector's maps, a map of mask coefficients for each stride, and the prototypes."""

    strides = (4, *STRIDES)
    fine_tuning = staticmethod(long_ema_recipe)

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        width, mask_width, coefficients = self.width, self.width * 2 // 3, PROTOTYPES + SHAPE_TERMS
        self.weight_heads = nn.ModuleList(
            regression_head(level, width, coefficients, std=0.05) for level in self.level_widths
        )
        self.coarse = conv_bn(self.level_widths[0], mask_width, relu=False)
        self.fine = conv_bn(self.channels[0], mask_width, kernel=1, relu=False)
        self.blend = conv_bn(mask_width, mask_width)
        self.prototypes = Fp32Conv(mask_width, PROTOTYPES)

    def forward(self, images: Tensor) -> list[Tensor]:
        fine, levels = self.features(images)
        maps = [head(level) for head, level in zip([*self.heads, *self.weight_heads], levels * 2, strict=True)]
        coarse = F.interpolate(self.coarse(levels[0]), scale_factor=2.0)
        return [*maps, self.prototypes(self.blend(F.relu(coarse + self.fine(fine), inplace=True)))]
