"""The base of the built-in detectors and the segmenter: a backbone and a feature pyramid, ours or a YOLO's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

from easydict import EasyDict
from torch import Tensor, nn

from pipeline.errors import UsageError
from pipeline.networks.blocks import DetectionHead, FeaturePyramid, ResidualBlock, conv_bn
from pipeline.networks.graph import Graph
from pipeline.networks.pretrained import (
    PACKAGED_WEIGHTS,
    keep_known_classes,
    load_matching_layers,
    log_known_classes,
    lr_decay_recipe,
)
from pipeline.networks.yolo import YoloArchitecture, YoloHead

STRIDES = (8, 16, 32)
MEAN, STD = 0.45, 0.25  # of the built-in backbone's pixels
# The stem's width; (width, hidden width, residual blocks) at strides 4, 8, 16 and 32; the pyramid's width.
SIZES = {
    "small": (16, [(32, 0, 0), (48, 48, 1), (96, 96, 1), (128, 128, 2)], 48),
    "large": (24, [(48, 32, 1), (96, 96, 2), (160, 160, 2), (256, 256, 2)], 96),  # for stored checkpoints
}


class Backbone(nn.Module):
    """A small ResNet, which returns its features at strides 4, 8, 16 and 32."""

    def __init__(self, stem_width: int, stages: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.stem = conv_bn(3, stem_width, stride=2)
        self.stages = nn.ModuleList()
        in_channels = stem_width
        for width, hidden_width, depth in stages:
            blocks = [ResidualBlock(width, hidden_width) for _ in range(depth)]
            self.stages.append(nn.Sequential(conv_bn(in_channels, width, stride=2), *blocks))
            in_channels = width
        self.channels = [width for width, _, _ in stages]

    def forward(self, x: Tensor) -> list[Tensor]:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


class FpnModel(nn.Module):
    """A subclass puts its heads on `features`. timm is slow to import, so that waits until a backbone needs it."""

    strides: Sequence[int] = STRIDES  # of the backbone's features that the model reads
    reads_all_levels = True  # or only the finest
    capturable = True
    packaged_weights: ClassVar = {"small": PACKAGED_WEIGHTS}  # by MODEL.SIZE
    fine_tuning = staticmethod(lr_decay_recipe)

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        stem_width, stages, self.width = SIZES[cfg.SIZE]
        self.timm_name, self.size, self.num_classes = cfg.BACKBONE, cfg.SIZE, cfg.NUM_CLASSES
        self.yolo = YoloArchitecture.from_json(cfg.GRAPH) if cfg.get("GRAPH") else None
        self.backbone: Any
        self.pyramid: nn.Module
        if self.yolo:
            heads = self.yolo.heads if self.reads_all_levels else self.yolo.heads[:1]
            features = [self.yolo.fine, *(head.level for head in heads)]
            self.strides = sorted({head.stride for head in self.yolo.heads})
            self.level_strides = [head.stride for head in heads]
            self.backbone = Graph(self.yolo.layers, [feature.tensor for feature in features])
            self.channels = [feature.channels for feature in features]
            self.pyramid, self.level_widths = nn.Identity(), self.channels[1:]  # the graph has its own
        else:
            self.backbone = self._create_timm_backbone() if cfg.BACKBONE else Backbone(stem_width, stages)
            self.channels = self.backbone.feature_info.channels() if cfg.BACKBONE else self.backbone.channels
            self.pyramid = FeaturePyramid(self.channels[-len(STRIDES) :], self.width)
            self.level_strides, self.level_widths = list(STRIDES), [self.width] * len(STRIDES)

    def features(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the backbone's finest features, and the pyramid's levels."""
        step = self.strides[-1]
        if images.shape[2] % step or images.shape[3] % step:
            nearest = [max(1, round(side / step)) * step for side in images.shape[2:]]
            raise UsageError(f"PIPELINE.DATA.INPUT_SIZE must be multiples of {step}, such as {nearest}")
        features = self.backbone(images)
        return features[0], self.pyramid(features[-len(self.level_widths) :])

    @staticmethod
    def input_step(cfg: EasyDict) -> int:
        """Return what the input's sides must be multiples of, given the MODEL section."""
        return YoloArchitecture.from_json(cfg.GRAPH).heads[-1].stride if cfg.get("GRAPH") else STRIDES[-1]

    @staticmethod
    def data_defaults(cfg: EasyDict) -> dict[str, object]:
        """Return the model's own values for keys of PIPELINE.DATA, given the MODEL section."""
        if not cfg.BACKBONE:
            return {"MEAN": [MEAN] * 3, "STD": [STD] * 3}
        from pipeline.networks.timm_models import get_pretrained_cfg

        pretrained_cfg = get_pretrained_cfg(cfg.BACKBONE, "MODEL.BACKBONE")
        return {"MEAN": list(pretrained_cfg.mean), "STD": list(pretrained_cfg.std)}

    def load_pretrained(self, file: str, classes: Sequence[str] = ()) -> None:
        """Load the weights that TRAIN.PRETRAINED asks for.

        Args:
            file: The weights' file, or '' for the packaged ones or timm's.
            classes: The names of the model's classes. Those that the pretrained detector has too keep their rows.
        """
        if self.yolo:
            raise UsageError("there are no pretrained weights for MODEL.GRAPH; give its ONNX file as --weights")
        if self.timm_name:
            self.backbone.load_state_dict(self._create_timm_backbone(pretrained=True, file=file).state_dict())
        elif self.size not in self.packaged_weights and not file:
            raise UsageError(f"the {self.size} detector has no pretrained weights; set PIPELINE.TRAIN.PRETRAINED false")
        else:
            path = Path(file or self.packaged_weights[self.size])
            load_matching_layers(self, path, classes or [""] * self.num_classes, strict=bool(file))

    def load_rebuilt(self, weights: Mapping[str, Tensor], old_classes: Sequence[str], classes: Sequence[str]) -> None:
        """Load the detector that MODEL.GRAPH was rebuilt from. What the model adds to it starts anew."""
        self.load_state_dict(weights, strict=False)

    def _create_timm_backbone(self, pretrained: bool = False, file: str = "") -> nn.Module:
        from pipeline.networks.timm_models import create_model

        name, strides = self.timm_name, self.strides
        probe = create_model(name, features_only=True)
        if "NHWC" in str(getattr(probe, "output_fmt", "")):
            raise UsageError(f"MODEL.BACKBONE: {name} gives channels-last features, which the pyramid can't take")
        available = probe.feature_info.reduction()
        if not set(strides) <= set(available):
            raise UsageError(f"MODEL.BACKBONE: {name} has features at strides {available}, but {strides} are needed")
        return create_model(name, pretrained, file, features_only=True, out_indices=list(map(available.index, strides)))


class FpnDetector(FpnModel):
    """Has a detection head on each level."""

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__(cfg)
        if self.yolo:
            self.heads = nn.ModuleList(YoloHead(self.yolo.layers, head, cfg.NUM_CLASSES) for head in self.yolo.heads)
        else:
            self.heads = nn.ModuleList(DetectionHead(width, cfg.NUM_CLASSES) for width in self.level_widths)
        if not hasattr(self, "class_layers"):  # a subclass may name its own
            self.class_layers = [f"heads.{level}.out" for level in range(len(self.heads))]

    def load_rebuilt(self, weights: Mapping[str, Tensor], old_classes: Sequence[str], classes: Sequence[str]) -> None:
        remapped = dict(weights)
        for level, head in enumerate(self.heads):
            for key in (f"heads.{level}.out.weight", f"heads.{level}.out.bias"):
                rows = cast(YoloHead, head).new_class_rows(weights[key], len(classes))
                remapped[key] = keep_known_classes(rows, classes, weights[key], old_classes)
        super().load_rebuilt(remapped, old_classes, classes)
        log_known_classes(classes, old_classes)
