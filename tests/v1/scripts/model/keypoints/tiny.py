from torch import nn

from ..detection.tiny import Detector


class Poser(Detector):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.points = nn.Conv2d(8, 3 * len(cfg.POINTS), 1)

    def forward(self, images):
        features = self.trunk(images)
        return [self.out(features), self.points(features)]
