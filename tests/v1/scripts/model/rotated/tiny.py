from torch import nn

from ..detection.tiny import Detector


class Turner(Detector):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.turns = nn.Conv2d(8, 5, 1)

    def forward(self, images):
        features = self.trunk(images)
        return [self.out(features), self.turns(features)]
