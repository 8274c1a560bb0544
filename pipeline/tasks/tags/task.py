"""The Pipeline subclass of the task `tags`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pipeline.config.key import Key
from pipeline.tasks.image_task import ClassifierTask
from pipeline.tasks.metrics import thresholds_by_class
from pipeline.tasks.tags.decoder import TagScores
from pipeline.tasks.tags.spec import SPEC
from pipeline.types import Truth


class Tags(ClassifierTask):
    """Multi-label classification: `--task tags`.

    The model returns a logit for each tag, and a target is 0 or 1 for each.
    """

    best_metric = "mAP"
    spec = SPEC
    default_model = SPEC.model_folder, "timm_model", "TimmTagger"
    data_defaults: ClassVar = {"INPUT_SIZE": [224, 224], "RESIZE": "stretch"}  # a crop could cut a tag's object off
    capturable = True

    def load_default_model_cfg(self) -> dict[str, Key]:
        frozen_help = "With PRETRAINED, the model's layers up to this stride are not trained."
        return {
            "ARCH": Key("resnet18.a1_in1k", "Any timm model, with its weights' tag if wanted."),
            "FROZEN_STRIDE": Key(0, frozen_help, low=0, inherit=False),
            "DROPOUT": Key(0.0, "Dropout before the last layer.", low=0, high=0.9, inherit=False),
            "NUM_CLASSES": Key(0, "Set from the tags.", low=0, inherit=False),
            "INPUT_SIZE": Key([], "Set from PIPELINE.DATA.INPUT_SIZE.", item=Key(1), inherit=False),
        }

    def ladder(self) -> Sequence[Mapping[str, object]]:
        return self.at_input_sizes([{}], (0.57, 0.72, 1, 1.43))

    def loss(self, data: Any, output: Any) -> None:
        from torch.nn.functional import binary_cross_entropy_with_logits

        targets = data[1].to(self.device, non_blocking=True).float()
        self.add_loss("bce", binary_cross_entropy_with_logits(output.float(), targets, reduction="none").sum(1))

    def decoder(self) -> TagScores:
        predict, fitted = self.pipe_cfg.PREDICT, self.checkpoint_metrics()
        if not predict.FIT_THRESHOLD and "mAP" in fitted:  # an ONNX file's own thresholds come with no metrics
            fitted = {}
        return TagScores(
            self.classes, list(thresholds_by_class(fitted, self.classes, predict.SCORE_THRESHOLD).values())
        )

    def truths(self, data: Any) -> list[Truth]:
        return [Truth("", [tag for tag, is_set in zip(self.classes, row, strict=True) if is_set]) for row in data[1]]
