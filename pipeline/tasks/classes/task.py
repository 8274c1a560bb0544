"""The Pipeline subclass of the task `classes`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.errors import UsageError, suggest
from pipeline.tasks.classes.decoder import Binary, Classes
from pipeline.tasks.classes.spec import SPEC
from pipeline.tasks.image_task import ClassifierTask
from pipeline.types import Answer, Prediction, Survey, Truth

if TYPE_CHECKING:
    from torch import Tensor

LADDER_ARCHS = ("mobilenetv3_small_100", "mobilenetv3_large_100")  # timed beside the configured model
ARCH_KEY = Key(
    "mobilenetv3_large_100.ra_in1k", "Any timm model, with its weights' tag if wanted; or torchvision/<name>."
)
RUN_KEYS = {  # which a run doesn't inherit from a checkpoint that it fine-tunes
    "FROZEN_STRIDE": Key(0, "With PRETRAINED, a timm model's layers up to this stride are not trained.", low=0),
    "DROPOUT": Key(0.0, "Dropout before the last layer.", low=0, high=0.9),
    "LOSS": Key(
        "cross_entropy", "The loss. A binary task's cross_entropy is BCE.", choices=("cross_entropy", "bce", "focal")
    ),
    "LABEL_SMOOTHING": Key(0.0, "The share of each target that is spread over all classes.", low=0, high=0.9),
    "CLASS_WEIGHTS": Key([], "A weight for each class (binary: negative, positive).", item=Key(1.0, low=0)),
    "BALANCE_CLASSES": Key(False, "Weigh each class by the inverse of its share of the training split."),
    "BINARY": Key(False, "One logit, for a positive against a negative side."),
    "POSITIVE_CLASS": Key("", "Binary: this class against all others. Of two, the second by default."),
    "NEGATIVE_CLASS": Key("", "Binary: all other classes against this one."),
    "NUM_CLASSES": Key(0, "Set from the classes.", low=0),
    "INPUT_SIZE": Key([], "Set from PIPELINE.DATA.INPUT_SIZE, which is the one to change.", item=Key(1)),
}


class Classification(ClassifierTask):
    """Image classification: `--task classes`.

    The model returns a logit for each class or, with MODEL.BINARY, one in all. A target is a class index.
    """

    spec = SPEC
    default_model = SPEC.model_folder, "timm_model", "TimmClassifier"
    data_defaults: ClassVar = {"INPUT_SIZE": [224, 224], "RESIZE": "crop"}
    capturable = True
    __best_metric = ""
    __loss_tables: tuple[Tensor, Tensor] | None = None

    def load_default_model_cfg(self) -> dict[str, Key]:
        return {"ARCH": ARCH_KEY} | {name: replace(key, inherit=False) for name, key in RUN_KEYS.items()}

    @property
    def best_metric(self) -> str:
        return self.__best_metric or ("AP" if self.model_cfg.get("BINARY") else "top1")

    @best_metric.setter
    def best_metric(self, name: str) -> None:
        self.__best_metric = name

    @property
    def classes(self) -> list[str]:
        """The names that answers use. A binary task has two: the negative side, then the positive."""
        names = self.pipe_cfg.DATA.CLASSES
        return _binary_sides(names, self.model_cfg) if self.model_cfg.get("BINARY") else names

    def logit_classes(self, cfg: EasyDict) -> list[str]:
        names = cfg.PIPELINE.DATA.CLASSES
        return _binary_sides(names, cfg.MODEL)[1:] if cfg.MODEL.get("BINARY") else list(names)

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        if "MODEL.INPUT_SIZE" in given and cfg.MODEL.INPUT_SIZE and not cfg.PIPELINE.DATA.INPUT_SIZE:
            raise UsageError("MODEL.INPUT_SIZE is only a copy; set PIPELINE.DATA.INPUT_SIZE")
        if cfg.MODEL.get("ARCH", "").startswith("torchvision/") and cfg.PIPELINE.MODEL.SCRIPT == "timm_model":
            cfg.PIPELINE.MODEL.update(SCRIPT="torchvision_model", NAME="TorchvisionClassifier")
        super().complete_config(cfg, survey, given)

    def ladder(self) -> Sequence[Mapping[str, object]]:
        models: list[dict[str, str]] = [{}]
        if self.pipe_cfg.MODEL.SCRIPT == "timm_model":
            models = [{"MODEL.ARCH": name} for name in dict.fromkeys([*LADDER_ARCHS, self.model_cfg.ARCH])]
        return self.at_input_sizes(models, (0.57, 0.72, 1))

    def prepare_model(self) -> Sequence[str]:
        self.__loss_tables = None  # another fold has other class counts
        return super().prepare_model()

    def loss(self, data: Any, output: Any) -> None:
        from pipeline.tasks.classes.loss import classification_loss

        targets = data[1].to(self.device, non_blocking=True)
        self.__loss_tables = self.__loss_tables or self.__make_loss_tables(output)
        self.add_loss(self.model_cfg.LOSS, classification_loss(output, targets, *self.__loss_tables, self.model_cfg))

    def decoder(self) -> Classes:
        if not self.model_cfg.get("BINARY"):
            return Classes(self.classes)
        # Validation always runs at 0.5, so the threshold that it chooses is a plain probability.
        return Binary(self.classes, self.checkpoint_metrics().get("best_threshold", 0.5))

    def truths(self, data: Any) -> list[Truth]:
        return [Truth("", [self.pipe_cfg.DATA.CLASSES[label]]) for label in data[1].tolist()]

    def eval_answer(self, truth: Truth, answer: Answer) -> None:
        prediction = Prediction.from_json({"file": truth.file, **answer})
        truth = replace(truth, labels=[self.__right_answer(truth.labels[0])])
        scores = prediction.per_image.pop("all_scores", None)  # they go into scores.npz, not predictions.json
        self.add_eval({"truth": truth, "prediction": prediction, "classes": self.classes, "scores": scores})

    def __make_loss_tables(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the index of the right answer for each class of the data, and each answer's weight."""
        class_map = np.array([self.classes.index(self.__right_answer(name)) for name in self.pipe_cfg.DATA.CLASSES])
        weights = np.array(self.model_cfg.CLASS_WEIGHTS or [1.0] * len(self.classes))
        if len(weights) != len(self.classes):
            raise UsageError(f"MODEL.CLASS_WEIGHTS needs a weight for each of {', '.join(self.classes)}")
        if self.model_cfg.BALANCE_CLASSES:
            if not hasattr(self.training_data(), "targets"):
                raise UsageError("MODEL.BALANCE_CLASSES needs a dataset with `targets`; give CLASS_WEIGHTS instead")
            counts = np.bincount(class_map[np.asarray(self.training_data().targets)], minlength=len(weights))
            weights = weights * counts.mean() / counts.clip(1)
        return like.new_tensor(class_map).long(), like.new_tensor(weights)

    def __right_answer(self, label: str) -> str:
        """Return the label itself or, in a binary task, the side that it is on."""
        if not self.model_cfg.get("BINARY") or label in self.classes:
            return label
        negative, positive = self.classes
        return positive if self.model_cfg.NEGATIVE_CLASS else negative


def _binary_sides(classes: Sequence[str], model_cfg: EasyDict) -> list[str]:
    """Return a binary task's negative and positive name."""
    positive, negative = model_cfg["POSITIVE_CLASS"], model_cfg["NEGATIVE_CLASS"]
    for name in (positive, negative):
        if name and name not in classes:
            raise UsageError(f"MODEL: there is no class {name}{suggest(name, classes) or f'; there are {classes}'}")
    if len(classes) == 2 and not (positive and positive == negative):
        first, second = classes
        return [second, first] if positive == first or negative == second else [first, second]
    if bool(positive) == bool(negative):
        raise UsageError(f"a binary task on {', '.join(classes)} needs one of MODEL.POSITIVE_CLASS and NEGATIVE_CLASS")
    return [f"not {positive}", positive] if positive else [negative, f"not {negative}"]
