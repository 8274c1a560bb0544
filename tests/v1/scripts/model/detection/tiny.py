"""The samples' models. The built-in ones would make each checkpoint several megabytes."""

from torch import nn


def trunk():
    layers = []
    for inputs, outputs, stride in ((3, 6, 2), (6, 8, 2), (8, 8, 2), (8, 8, 1)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class Detector(nn.Module):
    class_layers = ("out",)

    def __init__(self, cfg):
        super().__init__()
        self.trunk = trunk()
        self.out = nn.Conv2d(8, 4 + cfg.NUM_CLASSES, 1)
        nn.init.constant_(self.out.bias[:4], 1.0)

    def forward(self, images):
        return [self.out(self.trunk(images))]
