"""A small network for tiny images, such as MNIST's."""

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.networks.blocks import conv_bn


class SmallNet(nn.Module):
    class_layers = ("fc",)
    capturable = True

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *conv_bn(3, 32), nn.MaxPool2d(2), *conv_bn(32, 64), *conv_bn(64, 64), nn.MaxPool2d(2),
            *conv_bn(64, 128), *conv_bn(128, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(cfg.DROPOUT),
        )  # fmt: skip
        self.fc = nn.Linear(128, cfg.NUM_CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.features(images))

    @staticmethod
    def data_defaults(cfg: EasyDict) -> dict[str, object]:
        return {"INPUT_SIZE": [28, 28], "MEAN": [0.3] * 3, "STD": [0.35] * 3}
