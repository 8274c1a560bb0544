"""Tags: any number of labels for a photo."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from pipeline.config.key import Key
from pipeline.tasks.image_task import ImageTask
from pipeline.tasks.tags.decoder import TagScores
from pipeline.tasks.tags.spec import SPEC
from pipeline.types import Survey, Truth

THRESHOLD = "score_threshold"


class Tags(ImageTask):
    """The model returns a logit for each tag, and a target is 0 or 1 for each."""

    best_metric = "mAP"
    spec = SPEC
    default_model = SPEC.model_folder, "timm_model", "TimmTagger"
    data_defaults: ClassVar = {"INPUT_SIZE": [224, 224], "RESIZE": "stretch"}  # a crop could cut a tag's object off
    capturable = True

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        frozen = "With PRETRAINED, the model's layers up to this stride are not trained."
        return {
            "ARCH": Key("resnet18.a1_in1k", "Any timm model, with its weights' tag if wanted."),
            "FROZEN_STRIDE": Key(0, frozen, low=0, inherit=False),
            "DROPOUT": Key(0.0, "Dropout before the last layer.", low=0, high=0.9, inherit=False),
            "NUM_CLASSES": Key(0, "Set from the tags.", low=0, inherit=False),
            "INPUT_SIZE": Key([], "Set from PIPELINE.DATA.INPUT_SIZE.", item=Key(1), inherit=False),
        }

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        cfg.MODEL.INPUT_SIZE = cfg.PIPELINE.DATA.INPUT_SIZE

    def ladder(self) -> Sequence[Mapping[str, Any]]:
        return self.at_input_sizes([{}], (0.57, 0.72, 1, 1.43))

    def prepare_model(self) -> Sequence[str]:
        pretrained = self.pipe_cfg.TRAIN.PRETRAINED and hasattr(self.model, "early_parameters")
        return self.model.early_parameters(self.model_cfg.FROZEN_STRIDE) if pretrained else []

    def loss(self, data: Any, output: Any) -> None:
        from torch.nn.functional import binary_cross_entropy_with_logits

        targets = data[1].to(self.device, non_blocking=True).float()
        self.add_loss("bce", binary_cross_entropy_with_logits(output.float(), targets, reduction="none").sum(1))

    def decoder(self) -> TagScores:
        """A tag that is too rare to have a threshold of its own gets the one of all tags together."""
        predict, fitted = self.pipe_cfg.PREDICT, self.checkpoint_metrics()
        if not predict.FIT_THRESHOLD and "mAP" in fitted:  # an ONNX file's own thresholds come with no figures
            fitted = {}
        shared = fitted.get(THRESHOLD, predict.SCORE_THRESHOLD)
        thresholds = [fitted.get(f"{name}/{THRESHOLD}", shared) for name in self.classes]
        return TagScores(self.classes, thresholds)

    def truths(self, data: Any) -> list[Truth]:
        return [Truth("", [name for name, mark in zip(self.classes, row, strict=True) if mark]) for row in data[1]]
