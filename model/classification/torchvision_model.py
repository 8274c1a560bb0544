"""Any of torchvision's classifiers, named in MODEL.ARCH as torchvision/<name>."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from pipeline import UsageError
from pipeline.errors import suggest

__all__ = ["TorchvisionClassifier"]


class TorchvisionClassifier(nn.Module):
    capturable = True
    preprocessing_note = "The crop is that of torchvision's default weights; its older ones keep 0.875."

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        self.name = _name(cfg)
        self.net = models.get_model(self.name, num_classes=cfg.NUM_CLASSES)
        self.class_layers = [name for name, layer in self.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][
            -1:
        ]

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    @staticmethod
    def data_defaults(cfg: Any) -> dict[str, Any]:
        known = models.get_model_weights(_name(cfg)).DEFAULT.transforms()
        side, crop = known.crop_size[0], known.crop_size[0] / known.resize_size[0]
        return {"INPUT_SIZE": [side, side], "MEAN": list(known.mean), "STD": list(known.std), "CROP": min(crop, 1.0)}

    def load_pretrained(self, file: str) -> None:
        try:
            default = models.get_model_weights(self.name).DEFAULT
            weights = torch.load(file, "cpu", weights_only=True) if file else default.get_state_dict()
        except Exception as error:  # the download and each file format have errors of their own
            raise UsageError(f"the weights of {self.name} could not be loaded: {error}; give --weights FILE") from None
        last = self.class_layers[0].removeprefix("net.")
        self.net.load_state_dict(
            {k: value for k, value in weights.items() if not k.startswith(f"{last}.")}, strict=False
        )


def _name(cfg: Any) -> str:
    name, known = cfg.ARCH.removeprefix("torchvision/"), models.list_models(models)
    if name not in known:
        raise UsageError(f"MODEL.ARCH: torchvision has no classifier {name!r}{suggest(name, known)}")
    return name
