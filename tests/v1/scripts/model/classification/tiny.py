from torch import nn

from ..detection.tiny import trunk


class Classifier(nn.Sequential):
    def __init__(self, cfg):
        super().__init__(trunk(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, cfg.NUM_CLASSES))
