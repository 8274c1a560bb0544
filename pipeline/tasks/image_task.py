"""What the built-in tasks share: one image in, classes that come from the data, and answers through a decoder."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pipeline.base import Pipeline
from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess, read_image
from pipeline.log import log
from pipeline.scripts import load_object
from pipeline.tasks.decoder import each_sample
from pipeline.tasks.spec import TaskSpec
from pipeline.types import Prediction, Survey, Truth

if TYPE_CHECKING:
    from torch import Tensor


class ImageTask(Pipeline):
    """A subclass writes `loss`, `decoder` and `truths`, and has NUM_CLASSES among its MODEL keys."""

    spec: ClassVar[TaskSpec]
    has_classes = True
    can_tile = False  # whether its decoder acts on DATA.TILE
    data_defaults: ClassVar[Mapping[str, Any]] = {}  # PIPELINE.DATA keys, where neither config nor model gives them

    @property
    def classes(self) -> list[str]:
        """The names that answers use."""
        return self.pipe_cfg.DATA.CLASSES

    def output_names(self, cfg: Any) -> Sequence[str]:
        """The classes that a model with that config has a logit for."""
        return cfg.PIPELINE.DATA.CLASSES

    def truths(self, data: Any) -> list[Truth]:
        """What a batch's targets say, for a dataset that gives no records as its meta."""
        raise NotImplementedError

    @staticmethod
    def model_class(cfg: Any) -> Any:
        names = cfg.PIPELINE.MODEL
        return load_object(f"model.{names.TASK}.{names.SCRIPT}", names.NAME, "PIPELINE.MODEL.SCRIPT and NAME")

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None:
        kind, data = self.model_class(cfg), cfg.PIPELINE.DATA
        if data.TILE and not self.can_tile:
            raise UsageError("PIPELINE.DATA.TILE is for detection alone")
        own = kind.data_defaults(cfg.MODEL) if hasattr(kind, "data_defaults") else {}
        data.update({key: value for key, value in {**self.data_defaults, **own}.items() if data[key] in ("", [], -1)})
        if data.CLASSES:
            count = len(self.output_names(cfg))
            if "MODEL.NUM_CLASSES" in given and cfg.MODEL.NUM_CLASSES not in (0, count):
                raise UsageError(f"MODEL.NUM_CLASSES is {cfg.MODEL.NUM_CLASSES}, but the classes are {data.CLASSES}")
            cfg.MODEL.NUM_CLASSES = count

    def at_input_sizes(self, models: Sequence[Mapping[str, Any]], scales: Sequence[float]) -> list[dict[str, Any]]:
        """For `ladder`: each model at those multiples of the input size, the others rounded to 32 pixels."""
        own = self.pipe_cfg.DATA.INPUT_SIZE
        sizes = {
            tuple(max(round(side * scale / 32), 1) * 32 if scale != 1 else side for side in own) for scale in scales
        }
        return [{**model, "PIPELINE.DATA.INPUT_SIZE": list(size)} for model in models for size in sorted(sizes)]

    def eval_step(self, data: Any, output: Any) -> None:
        has_records = len(data) > 2 and isinstance(data[2], list) and isinstance(data[2][0], Truth)
        decoder, preprocess = type(self).decoder(self), Preprocess.from_config(self.cfg)
        decoder = decoder.at_threshold(self.pipe_cfg.TEST.MIN_SCORE) if hasattr(decoder, "at_threshold") else decoder
        for truth, outputs in zip(data[2] if has_records else self.truths(data), each_sample(output), strict=True):
            answer = decoder.decode(outputs, preprocess.frame(truth.size))
            if (photo := truth.source) is not None:
                answer = self.__closer(decoder, answer, photo if isinstance(photo, np.ndarray) else read_image(photo))
            if hasattr(decoder, "scores"):
                answer |= {"all_scores": decoder.scores(outputs)}
            self.eval_answer(truth, answer)

    def predict_step(self, image: np.ndarray, output: Any) -> Mapping[str, Any] | None:
        answer = super().predict_step(image, output)
        return self.__closer(type(self).decoder(self), answer, image) if self.pipe_cfg.DATA.TILE else answer

    def __closer(self, decoder: Any, answer: Any, image: np.ndarray) -> dict[str, Any]:
        preprocess = Preprocess.from_config(self.cfg)

        def look(part: np.ndarray) -> dict[str, Any]:
            output = self.run_network(preprocess(part)[None])
            return decoder.decode(next(each_sample(output)), preprocess.frame(part.shape))

        return decoder.look_closer(answer, image, look)

    def eval_answer(self, truth: Truth, answer: Mapping[str, Any]) -> None:
        object_fields = getattr(type(self).decoder(self), "object_fields", ())
        prediction = Prediction.from_json({"file": truth.file, **answer}, object_fields)
        self.add_eval({"truth": truth, "prediction": prediction})

    def carry_over(self, weights: dict[str, Tensor], old_cfg: Any) -> dict[str, Tensor]:
        """Give each class the rows that it had in the old model, by name."""
        if old_cfg is None:
            return weights
        old, new = list(self.output_names(old_cfg)), list(self.output_names(self.cfg))
        added, gone = [name for name in new if name not in old], [name for name in old if name not in new]
        if added and self.mode != "train":
            raise UsageError(f"the checkpoint has no output for {', '.join(added)}; it has {', '.join(old)}")
        if old != new:
            log.info(f"Classes are carried over by name. Added: {_some(added)}; removed: {_some(gone)}")
        own, carried = self.model.state_dict(), dict(weights)
        for layer in getattr(self.model, "class_layers", ()):
            for key in (f"{layer}.weight", f"{layer}.bias"):
                if key in own and key in weights and own[key].shape[1:] == weights[key].shape[1:]:
                    fresh = self.fresh_rows(key, own[key].cpu().clone())
                    carried[key] = _by_name(weights[key].to(fresh), old, fresh, new)
        return carried

    def fresh_rows(self, key: str, initial: Tensor) -> Tensor:
        """What a class layer's weight or bias starts as, for the classes that fine-tuning adds."""
        return initial


def _by_name(old_rows: Tensor, old: list[str], rows: Tensor, new: list[str]) -> Tensor:
    """A class layer ends with a row for each class. Any rows before those, such as a box's, are carried as they are."""
    first, old_first = len(rows) - len(new), len(old_rows) - len(old)
    if first == old_first >= 0:
        shared = [name for name in new if name in old]
        rows[:first] = old_rows[:first]
        rows[[first + new.index(name) for name in shared]] = old_rows[[first + old.index(name) for name in shared]]
    return rows


def _some(names: list[str]) -> str:
    return (", ".join(names[:10]) or "none") + (f" and {len(names) - 10} more" if len(names) > 10 else "")
