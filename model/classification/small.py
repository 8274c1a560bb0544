"""A small network for tiny images, such as MNIST's."""

from typing import Any

from torch import nn

__all__ = ["SmallNet"]


def _conv(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class SmallNet(nn.Module):
    class_layers = ("fc",)
    capturable = True

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_conv(3, 32), nn.MaxPool2d(2), *_conv(32, 64), *_conv(64, 64), nn.MaxPool2d(2),
            *_conv(64, 128), *_conv(128, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(cfg.DROPOUT),
        )  # fmt: skip
        self.fc = nn.Linear(128, cfg.NUM_CLASSES)

    def forward(self, images: Any) -> Any:
        return self.fc(self.features(images))

    @staticmethod
    def data_defaults(cfg: Any) -> dict[str, Any]:
        return {"INPUT_SIZE": [28, 28], "MEAN": [0.3] * 3, "STD": [0.35] * 3}
