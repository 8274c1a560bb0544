"""timm's models, with messages for a wrong name and for weights that can't be had."""

from difflib import get_close_matches
from typing import Any

import timm
from easydict import EasyDict
from timm.models import PretrainedCfg
from torch import nn

from pipeline.errors import UsageError
from pipeline.networks.blocks import DepthwiseConv


def get_pretrained_cfg(name: str, key: str) -> PretrainedCfg:
    """Return timm's record of an architecture: its input size, mean, std and crop. Messages name the `key`."""
    if not timm.is_model(name):
        near = get_close_matches(name, timm.list_models(), n=3)
        raise UsageError(f"{key}: timm has no model {name!r}" + (f"; the nearest: {', '.join(near)}" if near else ""))
    try:
        return timm.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise UsageError(f"{key}: timm has no weights named {name!r}; it has {', '.join(tags) or 'none'}") from None


def create_model(name: str, pretrained: bool = False, file: str = "", **options: object) -> Any:
    """Return timm's model. If `pretrained`, its weights come from the file, or else from the hub."""
    overlay = {"file": file, "custom_load": False} if file else None
    try:
        model = timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub, its HTTP client and each file format have errors of their own
        cause = str(error).strip().partition("\n")[0][:300]
        if not pretrained:
            raise UsageError(f"timm could not build {name}: {cause}") from None
        raise UsageError(
            f"the pretrained weights of {name} could not be loaded from {file or 'the hub'}: {cause}\n"
            "  Give a file in PIPELINE.TRAIN.PRETRAINED_WEIGHT, or set PIPELINE.TRAIN.PRETRAINED false to train "
            "from scratch."
        ) from None
    for module in model.modules():
        if type(module) is nn.Conv2d and module.groups == module.in_channels > 1:
            module.__class__ = DepthwiseConv
    return model


class TimmModel(nn.Module):
    """The base of the classifier and the tagger: timm's MODEL.ARCH as `net`, with its weights and preprocessing."""

    capturable = True

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        timm_cfg = get_pretrained_cfg(cfg.ARCH, "MODEL.ARCH")
        self.arch, self.options = cfg.ARCH, {"num_classes": cfg.NUM_CLASSES, "drop_rate": cfg.DROPOUT or None}
        if timm_cfg.fixed_input_size:  # a transformer's position table follows the input size
            self.options["img_size"] = tuple(cfg.INPUT_SIZE)
        self.net = create_model(self.arch, **self.options)
        self.has_new_classes = timm_cfg.num_classes != cfg.NUM_CLASSES
        layers = [timm_cfg.classifier] if isinstance(timm_cfg.classifier, str) else timm_cfg.classifier or ()
        self.class_layers = [f"net.{layer}" for layer in layers]
        crop = "" if timm_cfg.crop_mode == "center" else f", and crops in its `{timm_cfg.crop_mode}` mode"
        self.preprocessing_note = (
            f"timm resizes for this model with a {timm_cfg.interpolation} filter{crop}. Here, as on the device, it is "
            "an area filter and a centre crop, so figures may differ a little from timm's."
        )

    @staticmethod
    def data_defaults(cfg: EasyDict) -> dict[str, object]:
        timm_cfg = get_pretrained_cfg(cfg.ARCH, "MODEL.ARCH")
        size, crop = list(timm_cfg.input_size[1:]), min(timm_cfg.crop_pct, 1.0)
        return {"INPUT_SIZE": size, "MEAN": list(timm_cfg.mean), "STD": list(timm_cfg.std), "CROP": crop}

    def early_parameter_names(self, stride: int) -> list[str]:
        """Return the names of the parameters up to the last stage whose features have at most that stride."""
        stages = [stage["module"] for stage in getattr(self.net, "feature_info", ()) if stage["reduction"] <= stride]
        if not stages:
            return []
        names = []
        for name, module in self.net.named_modules():
            names += [f"net.{key}" for key, _ in module.named_parameters(name, recurse=name == stages[-1])]
            if name == stages[-1]:
                return names
        return []

    def load_pretrained(self, file: str) -> None:
        self.net.load_state_dict(create_model(self.arch, pretrained=True, file=file, **self.options).state_dict())
        if self.has_new_classes:
            # timm draws a MobileNet's last layer the larger the fewer its classes, and the first steps then wreck it.
            for layer in self.class_layers:
                nn.init.zeros_(self.get_parameter(f"{layer}.weight"))
