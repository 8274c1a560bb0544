"""What the built-in detector, segmenter and keypoint model share: a backbone (ours or timm's) and a feature pyramid."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from pipeline.errors import UsageError
from pipeline.networks.blocks import Pyramid, Residual, conv
from pipeline.networks.fine_tuning import falling_rate
from pipeline.networks.pretrained import PACKAGED, load_shared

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
        self.channels = [width for width, _, _ in stages]

    def forward(self, x: Tensor) -> list[Tensor]:
        """At strides 4, 8, 16 and 32."""
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


class Trunk(nn.Module):
    strides: Sequence[int] = STRIDES  # of the backbone's features that the model reads
    capturable = True
    packaged_weights: ClassVar = {"small": PACKAGED}  # by MODEL.SIZE
    fine_tuning = staticmethod(falling_rate)

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        stem, stages, self.width = SIZES[cfg.SIZE]
        self.timm_name, self.size, self.class_count = cfg.BACKBONE, cfg.SIZE, cfg.NUM_CLASSES
        backbone: Any = self._timm_backbone() if cfg.BACKBONE else Backbone(stem, stages)
        self.backbone = backbone
        self.channels = backbone.feature_info.channels() if cfg.BACKBONE else backbone.channels
        self.pyramid = Pyramid(self.channels[-len(STRIDES) :], self.width)

    def features(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The backbone's finest features, and the pyramid's levels."""
        if images.shape[2] % STRIDES[-1] or images.shape[3] % STRIDES[-1]:
            near = [max(1, round(side / STRIDES[-1])) * STRIDES[-1] for side in images.shape[2:]]
            raise UsageError(f"PIPELINE.DATA.INPUT_SIZE must be multiples of {STRIDES[-1]}, such as {near}")
        features = self.backbone(images)
        return features[0], self.pyramid(features[-len(STRIDES) :])

    @staticmethod
    def data_defaults(cfg: Any) -> dict[str, Any]:
        """The PIPELINE.DATA keys that the model has its own values for."""
        if not cfg.BACKBONE:
            return {"MEAN": [0.45] * 3, "STD": [0.25] * 3}
        from pipeline.networks.timm_models import pretrained_cfg

        known = pretrained_cfg(cfg.BACKBONE, "MODEL.BACKBONE")
        return {"MEAN": list(known.mean), "STD": list(known.std)}

    def load_pretrained(self, file: str, classes: Sequence[str] = ()) -> None:
        """`classes` are the names of its outputs; those that the pretrained detector has too keep their rows."""
        if self.timm_name:
            self.backbone.load_state_dict(self._timm_backbone(pretrained=True, file=file).state_dict())
        elif self.size not in self.packaged_weights and not file:
            raise UsageError(f"the {self.size} detector has no pretrained weights; set PIPELINE.TRAIN.PRETRAINED false")
        else:
            path = Path(file or self.packaged_weights[self.size])
            load_shared(self, path, classes or [""] * self.class_count, must_fit=bool(file))

    def _timm_backbone(self, **weights: Any) -> Any:
        from pipeline.networks.timm_models import create

        name, strides = self.timm_name, self.strides
        plain = create(name, features_only=True)
        if "NHWC" in str(getattr(plain, "output_fmt", "")):
            raise UsageError(f"MODEL.BACKBONE: {name} gives channels-last features, which the pyramid can't take")
        reductions = plain.feature_info.reduction()
        if not set(strides) <= set(reductions):
            raise UsageError(f"MODEL.BACKBONE: {name} has features at strides {reductions}, but {strides} are needed")
        return create(name, features_only=True, out_indices=[reductions.index(s) for s in strides], **weights)
