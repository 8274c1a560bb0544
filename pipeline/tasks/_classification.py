"""Image classification, with a logit for each class or, as a binary task, one in all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._config.key import Key
from .._errors import UsageError, suggest
from .._files import replacing
from .._images import runtime
from .._records import Prediction, Truth
from .._scripts import load_builtin
from ._image_task import ImageTask

if TYPE_CHECKING:
    from torch import Tensor

    from .._engine.checkpoint import Checkpoint

TOP_K = 5


class Classification(ImageTask):
    _MODEL = "classification", "timm_model", "TimmClassifier"
    _DATA_DEFAULTS: ClassVar[dict[str, Any]] = {"INPUT_SIZE": [224, 224], "RESIZE": "crop"}
    _threshold = 0.5

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return {
            "ARCH": Key("resnet18.a1_in1k", "Any timm model, with its weights' tag if wanted."),
            "FROZEN_STRIDE": Key(0, "With PRETRAINED, a timm model's layers up to this stride are not trained.", low=0),
            "DROPOUT": Key(0.0, "Dropout before the last layer.", low=0, high=0.9),
            "LOSS": Key("cross_entropy", "The loss. A binary task's cross_entropy is BCE.",
                        choices=("cross_entropy", "bce", "focal")),
            "LABEL_SMOOTHING": Key(0.0, "The share of each target that is spread over all classes.", low=0, high=0.9),
            "CLASS_WEIGHTS": Key([], "A weight for each class (binary: negative, positive).", item=Key(1.0, low=0)),
            "BALANCE_CLASSES": Key(False, "Weigh each class by the inverse of its share of the training split."),
            "BINARY": Key(False, "One logit, for a positive against a negative side."),
            "POSITIVE_CLASS": Key("", "Binary: this class against all others. Of two, the second by default."),
            "NEGATIVE_CLASS": Key("", "Binary: all other classes against this one."),
            "NUM_CLASSES": Key(0, "Set from the classes.", low=0),
            "INPUT_SIZE": Key([], "Set from PIPELINE.DATA.INPUT_SIZE, which is the one to change.", item=Key(1)),
        }  # fmt: skip

    @property
    def best_metric(self) -> str:  # type: ignore[override]
        return "AP" if self.model_cfg.get("BINARY") else "top1"

    @property
    def classes(self) -> list[str]:
        """The names that answers use. A binary task has two: the negative side, then the positive."""
        names = self.pipe_cfg.DATA.CLASSES
        return sides(names, self.model_cfg) if self.model_cfg.get("BINARY") else names

    def loss(self, data: Any, output: Any) -> None:
        from ._classification_loss import classification_loss

        targets = data[1].to(self.device, non_blocking=True)
        self.add_loss(self.model_cfg.LOSS, classification_loss(output, targets, *self._loss_tables, self.model_cfg))

    @cached_property
    def _loss_tables(self) -> tuple[Tensor, Tensor]:
        """The answer that each class of the data should get, and each answer's weight."""
        import torch

        answers = np.array([self.classes.index(self._side(name)) for name in self.pipe_cfg.DATA.CLASSES])
        weights = np.array(self.model_cfg.CLASS_WEIGHTS or [1.0] * len(self.classes))
        if len(weights) != len(self.classes):
            raise UsageError(f"MODEL.CLASS_WEIGHTS needs a weight for each of {', '.join(self.classes)}")
        if self.model_cfg.BALANCE_CLASSES:
            if not hasattr(self._splits.train, "targets"):
                raise UsageError("MODEL.BALANCE_CLASSES needs a dataset with `targets`; give CLASS_WEIGHTS instead")
            counts = np.bincount(answers[np.asarray(self._splits.train.targets)], minlength=len(weights))
            weights = weights * counts.mean() / counts.clip(1)
        return torch.tensor(answers, device=self.device), torch.tensor(weights, dtype=torch.float32, device=self.device)

    def _side(self, label: str) -> str:
        """The answer that is right for a label of the data."""
        if not self.model_cfg.get("BINARY"):
            return label
        negative, positive = self.classes
        return label if label in (negative, positive) else positive if self.model_cfg.NEGATIVE_CLASS else negative

    def _settle_data(self) -> None:
        if self.model_cfg.get("INPUT_SIZE") and not self.pipe_cfg.DATA.INPUT_SIZE:
            raise UsageError("MODEL.INPUT_SIZE is only a copy; set PIPELINE.DATA.INPUT_SIZE")
        super()._settle_data()
        self.model_cfg.INPUT_SIZE = self.pipe_cfg.DATA.INPUT_SIZE

    def _frozen(self) -> list[str]:
        pretrained = self.pipe_cfg.TRAIN.PRETRAINED and hasattr(self.model, "early_parameters")
        return super()._frozen() + (self.model.early_parameters(self.model_cfg.FROZEN_STRIDE) if pretrained else [])

    def _outputs(self) -> Sequence[str]:
        return self.classes[1:] if self.model_cfg.get("BINARY") else self.classes

    def _old_outputs(self, stored: dict[str, Any]) -> Sequence[str]:
        names = stored["PIPELINE"]["DATA"]["CLASSES"]
        return sides(names, stored["MODEL"])[1:] if stored["MODEL"].get("BINARY") else names

    def _prepare(self, checkpoint: Checkpoint | None = None) -> None:
        super()._prepare(checkpoint)
        # Validation always runs at 0.5, so the threshold that it chooses is a plain probability.
        chosen = checkpoint.state.get("validation", {}) if checkpoint and self.mode != "train" else {}
        self._threshold = chosen.get("best_threshold", 0.5)

    def _postprocess(self) -> dict[str, Any]:
        post = {"task": "classification", "classes": self.classes, "top_k": TOP_K}
        return post | {"task": "binary", "threshold": self._threshold} if self.model_cfg.get("BINARY") else post

    def _row(self, truth: Truth, outputs: list[np.ndarray]) -> dict[str, Any]:
        post = self._postprocess()
        prediction = Prediction.from_json({"file": truth.file, **runtime.decode(outputs, truth.size, {}, post)})
        return self._scored_row(truth, prediction) | {"scores": runtime.class_scores(outputs[0], post).astype("f4")}

    def _scored_row(self, truth: Truth, prediction: Prediction) -> dict[str, Any]:
        truth = replace(truth, labels=[self._side(truth.labels[0])])
        return {"truth": truth, "prediction": prediction, "classes": self.classes, "scores": None}

    def _truths(self, data: Any) -> list[Truth]:
        if len(data) > 2 and isinstance(data[2], list) and isinstance(data[2][0], Truth):
            return data[2]
        return [Truth("", [self.pipe_cfg.DATA.CLASSES[label]]) for label in data[1].tolist()]

    def _details(self, truths: list[Truth], predictions: list[Prediction]) -> dict[str, Any]:
        return load_builtin("eval._details").class_details(truths, predictions, self.classes)

    def _write_results(self, folder: Path, dataset: Any) -> None:
        super()._write_results(folder, dataset)
        rows, numbers = list(self.eval_table()), {name: number for number, name in enumerate(self.classes)}
        if rows[0].get("scores") is not None:
            labels = [numbers[row["truth"].labels[0]] for row in rows]
            files, scores = [row["truth"].file for row in rows], [row["scores"] for row in rows]
            with replacing(folder / "scores.npz", "wb") as file:
                np.savez(file, scores=scores, labels=labels, files=files, classes=self.classes)


def sides(classes: Sequence[str], model: Mapping[str, Any]) -> list[str]:
    """A binary task's negative and positive name."""
    positive, negative = model["POSITIVE_CLASS"], model["NEGATIVE_CLASS"]
    for name in filter(None, (positive, negative)):
        if name not in classes:
            raise UsageError(f"MODEL: there is no class {name}{suggest(name, classes) or f'; there are {classes}'}")
    if len(classes) == 2 and not (positive and positive == negative):
        first, second = classes
        return [second, first] if positive == first or negative == second else [first, second]
    if bool(positive) == bool(negative):
        raise UsageError(f"a binary task on {', '.join(classes)} needs one of MODEL.POSITIVE_CLASS and NEGATIVE_CLASS")
    return [f"not {positive}", positive] if positive else [negative, f"not {negative}"]
