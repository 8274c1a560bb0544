"""The built-in detector: a small residual backbone (or any of timm's), a feature pyramid and a head for each stride."""

from typing import Any

from torch import Tensor, nn

from pipeline import UsageError

from ._blocks import Head, Pyramid, Residual, conv

__all__ = ["Detector"]

STRIDES = (8, 16, 32)
# The stem's width; (width, hidden width, residual blocks) at strides 4, 8, 16 and 32; the pyramid's width.
SIZES = {
    "small": (16, [(32, 0, 0), (48, 48, 1), (96, 96, 1), (128, 128, 2)], 48),
    "large": (24, [(48, 32, 1), (96, 96, 2), (160, 160, 2), (256, 256, 2)], 96),
}


class Backbone(nn.Module):
    def __init__(self, stem: int, stages: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.stem = conv(3, stem, stride=2)
        self.stages = nn.ModuleList()
        inputs = stem
        for width, hidden, depth in stages:
            blocks = [Residual(width, hidden) for _ in range(depth)]
            self.stages.append(nn.Sequential(conv(inputs, width, stride=2), *blocks))
            inputs = width
        self.channels = [width for width, _, _ in stages[1:]]

    def forward(self, x: Tensor) -> list[Tensor]:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[-len(STRIDES) :]


class Detector(nn.Module):
    """Returns one map of shape (batch, 4 + classes, height, width) for each stride."""

    class_layers = tuple(f"heads.{level}.out" for level in range(len(STRIDES)))

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        stem, stages, width = SIZES[cfg.SIZE]
        self.timm_name = cfg.BACKBONE
        if cfg.BACKBONE:
            self.backbone = _timm_backbone(cfg.BACKBONE)
            channels = self.backbone.feature_info.channels()
        else:
            self.backbone = Backbone(stem, stages)
            channels = self.backbone.channels
        self.pyramid = Pyramid(channels, width)
        self.heads = nn.ModuleList(Head(width, cfg.NUM_CLASSES) for _ in STRIDES)

    def forward(self, images: Tensor) -> list[Tensor]:
        if images.shape[2] % STRIDES[-1] or images.shape[3] % STRIDES[-1]:
            near = [max(1, round(side / STRIDES[-1])) * STRIDES[-1] for side in images.shape[2:]]
            raise UsageError(f"PIPELINE.DATA.INPUT_SIZE must be multiples of {STRIDES[-1]}, such as {near}")
        levels = self.pyramid(self.backbone(images))
        return [head(level) for head, level in zip(self.heads, levels, strict=True)]

    @staticmethod
    def data_defaults(cfg: Any) -> dict[str, Any]:
        """The PIPELINE.DATA keys that the model has its own values for."""
        if not cfg.BACKBONE:
            return {"MEAN": [0.45] * 3, "STD": [0.25] * 3}
        from .._timm import pretrained_cfg

        known = pretrained_cfg(cfg.BACKBONE, "MODEL.BACKBONE")
        return {"MEAN": list(known.mean), "STD": list(known.std)}

    def load_pretrained(self, file: str) -> None:
        if not self.timm_name:
            raise UsageError("the built-in backbone has no pretrained weights; name a timm one in MODEL.BACKBONE")
        self.backbone.load_state_dict(_timm_backbone(self.timm_name, pretrained=True, file=file).state_dict())


def _timm_backbone(name: str, **weights: Any) -> Any:
    from .._timm import create

    reductions = create(name, features_only=True).feature_info.reduction()
    if not set(STRIDES) <= set(reductions):
        raise UsageError(f"MODEL.BACKBONE: {name} has features at strides {reductions}, but {STRIDES} are needed")
    return create(name, features_only=True, out_indices=[reductions.index(s) for s in STRIDES], **weights)
