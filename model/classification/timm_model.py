"""Any of timm's classifiers."""

from typing import Any

from torch import Tensor, nn

from pipeline.networks.timm_models import create, pretrained_cfg

__all__ = ["TimmClassifier"]


class TimmClassifier(nn.Module):
    capturable = True

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        known = pretrained_cfg(cfg.ARCH, "MODEL.ARCH")
        self.arch, self.options = cfg.ARCH, {"num_classes": cfg.NUM_CLASSES, "drop_rate": cfg.DROPOUT or None}
        if known.fixed_input_size:  # a transformer's position table follows the input size
            self.options["img_size"] = tuple(cfg.INPUT_SIZE)
        self.net = create(self.arch, **self.options)
        layers = [known.classifier] if isinstance(known.classifier, str) else known.classifier or ()
        self.class_layers = [f"net.{layer}" for layer in layers]
        crop = f", and crops in its `{known.crop_mode}` mode" * (known.crop_mode != "center")
        self.preprocessing_note = (
            f"timm resizes for this model with a {known.interpolation} filter{crop}. Here, as on the device, it is an "
            "area filter and a centre crop, so figures may differ a little from timm's."
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    @staticmethod
    def data_defaults(cfg: Any) -> dict[str, Any]:
        known = pretrained_cfg(cfg.ARCH, "MODEL.ARCH")
        size = list(known.input_size[1:])
        return {"INPUT_SIZE": size, "MEAN": list(known.mean), "STD": list(known.std), "CROP": min(known.crop_pct, 1.0)}

    def early_parameters(self, stride: int) -> list[str]:
        """The names of those up to the last stage whose features have at most that stride."""
        stages = [stage["module"] for stage in getattr(self.net, "feature_info", ()) if stage["reduction"] <= stride]
        names = []
        for name, module in self.net.named_modules() if stages else ():
            names += [f"net.{key}" for key, _ in module.named_parameters(name, recurse=name == stages[-1])]
            if name == stages[-1]:
                return names
        return []

    def load_pretrained(self, file: str) -> None:
        self.net.load_state_dict(create(self.arch, pretrained=True, file=file, **self.options).state_dict())
