from torch import nn

from ..detection.tiny import trunk


class Segmenter(nn.Module):
    class_layers = ("out",)

    def __init__(self, cfg):
        super().__init__()
        self.trunk = trunk()
        self.out = nn.Conv2d(8, cfg.NUM_CLASSES, 1)

    def forward(self, images):
        return self.out(self.trunk(images))
