"""Any of torchvision's classifiers, named in MODEL.ARCH as torchvision/<name>."""

import torch
from easydict import EasyDict
from torch import Tensor, nn
from torchvision import models

from pipeline import UsageError
from pipeline.errors import suggest


class TorchvisionClassifier(nn.Module):
    capturable = True
    preprocessing_note = "The crop is that of torchvision's default weights; its older ones keep 0.875."

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        self.name = _model_name(cfg)
        self.net = models.get_model(self.name, num_classes=cfg.NUM_CLASSES)
        layers = [name for name, layer in self.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        self.class_layers = layers[-1:]

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    @staticmethod
    def data_defaults(cfg: EasyDict) -> dict[str, object]:
        preset = models.get_model_weights(_model_name(cfg)).DEFAULT.transforms()
        side, crop = preset.crop_size[0], min(preset.crop_size[0] / preset.resize_size[0], 1.0)
        return {"INPUT_SIZE": [side, side], "MEAN": list(preset.mean), "STD": list(preset.std), "CROP": crop}

    def load_pretrained(self, file: str) -> None:
        try:
            default = models.get_model_weights(self.name).DEFAULT
            weights = torch.load(file, "cpu", weights_only=True) if file else default.get_state_dict()
        except Exception as error:  # the download and each file format have errors of their own
            raise UsageError(f"the weights of {self.name} could not be loaded: {error}; give --weights FILE") from None
        head = self.class_layers[0].removeprefix("net.")
        body_weights = {key: value for key, value in weights.items() if not key.startswith(f"{head}.")}
        self.net.load_state_dict(body_weights, strict=False)


def _model_name(cfg: EasyDict) -> str:
    name, available = cfg.ARCH.removeprefix("torchvision/"), models.list_models(models)
    if name not in available:
        raise UsageError(f"MODEL.ARCH: torchvision has no classifier {name!r}{suggest(name, available)}")
    return name
