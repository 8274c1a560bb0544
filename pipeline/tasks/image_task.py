"""What the built-in tasks share: one image in, classes that come from the data, and answers through a decoder."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from easydict import EasyDict

from pipeline.base import Pipeline
from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess, load_pixels
from pipeline.log import log
from pipeline.scripts import model_class
from pipeline.tasks.decoder import Decoder, unbatch_outputs
from pipeline.tasks.spec import TaskSpec
from pipeline.types import Answer, Prediction, Survey, Truth

if TYPE_CHECKING:
    from torch import Tensor

UNSET: Sequence[object] = ("", [], -1)  # the values of a DATA key that leave it to the task


class ImageTask(Pipeline):
    """A subclass writes `loss`, `decoder` and `truths`, and has NUM_CLASSES among its MODEL keys."""

    spec: ClassVar[TaskSpec]
    has_classes = True
    can_tile = False  # whether its decoder acts on DATA.TILE
    data_defaults: ClassVar[Mapping[str, object]] = {}  # PIPELINE.DATA keys, where neither config nor model gives them

    @property
    def classes(self) -> list[str]:
        """The names that answers use."""
        return self.pipe_cfg.DATA.CLASSES

    def logit_classes(self, cfg: EasyDict) -> list[str]:
        """Return the classes that a model with that config has a logit for."""
        return list(cfg.PIPELINE.DATA.CLASSES)

    def truths(self, data: Any) -> list[Truth]:
        """Return the ground truth in a batch's targets, for a dataset whose meta is no Truth."""
        raise NotImplementedError

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        model, data = model_class(cfg.PIPELINE), cfg.PIPELINE.DATA
        if data.TILE and not self.can_tile:
            raise UsageError("PIPELINE.DATA.TILE is for detection alone")
        defaults = dict(self.data_defaults)
        if hasattr(model, "data_defaults"):
            defaults.update(model.data_defaults(cfg.MODEL))
        data.update({key: value for key, value in defaults.items() if data[key] in UNSET})
        # A user's subclass may expect its batches on the host, and a hub detector's have never been made on a card.
        is_proven = type(self).__module__.startswith("pipeline.") and not cfg.MODEL.get("ARCHITECTURE")
        if self.device.type == "cuda" and is_proven:
            apply_recipe(cfg, {"TRAIN.ON_DEVICE": True}, given)
        if data.CLASSES:
            count = len(self.logit_classes(cfg))
            if "MODEL.NUM_CLASSES" in given and cfg.MODEL.NUM_CLASSES not in (0, count):
                raise UsageError(f"MODEL.NUM_CLASSES is {cfg.MODEL.NUM_CLASSES}, but the classes are {data.CLASSES}")
            cfg.MODEL.NUM_CLASSES = count

    def at_input_sizes(
        self, models: Sequence[Mapping[str, object]], scales: Sequence[float]
    ) -> list[dict[str, object]]:
        """Return a `ladder` of each model at those multiples of the input size, rounded to 32 pixels."""
        size = tuple(self.pipe_cfg.DATA.INPUT_SIZE)
        sizes = {
            size if scale == 1 else tuple(max(round(side * scale / 32), 1) * 32 for side in size) for scale in scales
        }
        return [{**model, "PIPELINE.DATA.INPUT_SIZE": list(size)} for model in models for size in sorted(sizes)]

    def eval_step(self, data: Any, output: Any) -> None:
        has_truths = len(data) > 2 and isinstance(data[2], list) and isinstance(data[2][0], Truth)
        truths = data[2] if has_truths else self.truths(data)
        decoder, preprocess = type(self).decoder(self), Preprocess.from_config(self.cfg)
        if hasattr(decoder, "at_threshold"):  # a subclass's decoder may be any object with `decode`
            decoder = decoder.at_threshold(self.pipe_cfg.TEST.MIN_SCORE)
        for truth, outputs in zip(truths, unbatch_outputs(output), strict=True):
            answer = decoder.decode(outputs, preprocess.frame(truth.size))
            if truth.source is not None:
                answer = self.__add_tiles(decoder, answer, load_pixels(truth.source))
            if hasattr(decoder, "scores"):
                answer |= {"all_scores": decoder.scores(outputs)}
            self.eval_answer(truth, answer)

    def predict_step(self, image: np.ndarray, output: Any) -> Answer | None:
        answer = super().predict_step(image, output)
        if answer is None or not self.pipe_cfg.DATA.TILE:
            return answer
        return self.__add_tiles(type(self).decoder(self), answer, image)

    def __add_tiles(self, decoder: object, answer: Answer, image: np.ndarray) -> Answer:
        if not isinstance(decoder, Decoder):
            name = type(decoder).__name__
            raise UsageError(f"PIPELINE.DATA.TILE needs a built-in decoder to merge the tiles' boxes, not {name}")
        preprocess = Preprocess.from_config(self.cfg)

        def predict(tile: np.ndarray) -> Answer:
            output = self.run_network(preprocess(tile)[None])
            return decoder.decode(next(unbatch_outputs(output)), preprocess.frame(tile.shape))

        return decoder.merge_tile_predictions(answer, image, predict)

    def eval_answer(self, truth: Truth, answer: Answer) -> None:
        object_fields = getattr(type(self).decoder(self), "object_fields", ())
        prediction = Prediction.from_json({"file": truth.file, **answer}, object_fields)
        self.add_eval({"truth": truth, "prediction": prediction})

    def carry_over(self, weights: dict[str, Tensor], old_cfg: EasyDict | None) -> dict[str, Tensor]:
        """Give each class the rows that it had in the old model, by name."""
        if old_cfg is None:
            return weights
        old, new = self.logit_classes(old_cfg), self.logit_classes(self.cfg)
        added = [name for name in new if name not in old]
        removed = [name for name in old if name not in new]
        if added and self.mode != "train":
            raise UsageError(f"the checkpoint has no output for {', '.join(added)}; it has {', '.join(old)}")
        if old != new:
            log.info(f"Classes are carried over by name. Added: {_list_names(added)}; removed: {_list_names(removed)}")
        carried = dict(weights)
        for key, initial in self.matching_parameters("class_layers", weights).items():
            rows = self.init_class_rows(key, initial)
            carried[key] = _copy_class_rows(weights[key].to(rows), old, rows, new)
        return carried

    def matching_parameters(self, member: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return copies of the parameters that `weights` has with other rows, of the layers that `member` names."""
        state = self.model.state_dict()
        keys = [f"{layer}.{part}" for layer in getattr(self.model, member, ()) for part in ("weight", "bias")]
        return {
            key: state[key].cpu().clone()
            for key in keys
            if key in state and key in weights and state[key].shape[1:] == weights[key].shape[1:]
        }

    def init_class_rows(self, key: str, initial: Tensor) -> Tensor:
        """Return what a class layer's weight or bias starts as, for the classes that fine-tuning adds."""
        return initial


class ClassifierTask(ImageTask):
    """What the tasks `classes` and `tags` share. Their MODEL keys include INPUT_SIZE and FROZEN_STRIDE."""

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        cfg.MODEL.INPUT_SIZE = cfg.PIPELINE.DATA.INPUT_SIZE

    def prepare_model(self) -> Sequence[str]:
        if self.pipe_cfg.TRAIN.PRETRAINED and hasattr(self.model, "early_parameter_names"):
            return self.model.early_parameter_names(self.model_cfg.FROZEN_STRIDE)
        return []


def apply_recipe(cfg: EasyDict, recipe: Mapping[str, object], given: Collection[str]) -> None:
    """Set the keys under PIPELINE that a model recommends, but for those that the user has set."""
    for key, value in recipe.items():
        section, name = key.split(".")
        if f"PIPELINE.{key}" not in given:
            cfg.PIPELINE[section][name] = value


def _copy_class_rows(old_rows: Tensor, old: list[str], rows: Tensor, new: list[str]) -> Tensor:
    """Copy the rows by class name. Any before the classes' rows, such as a box's, are copied as they are."""
    first, old_first = len(rows) - len(new), len(old_rows) - len(old)
    if first == old_first >= 0:
        shared = [name for name in new if name in old]
        rows[:first] = old_rows[:first]
        rows[[first + new.index(name) for name in shared]] = old_rows[[first + old.index(name) for name in shared]]
    return rows


def _list_names(names: list[str]) -> str:
    return (", ".join(names[:10]) or "none") + (f" and {len(names) - 10} more" if len(names) > 10 else "")
