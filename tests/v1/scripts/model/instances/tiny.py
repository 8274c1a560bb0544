from torch import nn

from ..detection.tiny import Detector

PROTOTYPES = 3


class Outliner(Detector):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.weights = nn.Conv2d(8, PROTOTYPES + 6, 1)
        self.prototypes = nn.Conv2d(8, PROTOTYPES, 1)

    def forward(self, images):
        fine = self.trunk[:6](images)
        features = self.trunk[6:](fine)
        return [self.out(features), self.weights(features), self.prototypes(fine)]
