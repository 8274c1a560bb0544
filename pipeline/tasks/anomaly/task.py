"""Finding defects after seeing only good parts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from pipeline.config.key import Key
from pipeline.log import log
from pipeline.tasks.anomaly.decoder import Heat
from pipeline.tasks.anomaly.spec import SPEC
from pipeline.tasks.anomaly.threshold import photos_needed, threshold_for
from pipeline.tasks.image_task import ImageTask
from pipeline.types import Prediction, Survey, Truth

SIDE_STEP, LEAST_PIXELS = 16, 192 * 192
UNFITTED = 8.0  # a threshold for timing a model that has seen no photos
LEVELS = 256  # of a heat map


class Anomaly(ImageTask):
    """The model returns one map of each place's oddness, and a photo's score is its highest."""

    best_metric = "AUROC"
    spec = SPEC
    default_model = SPEC.model_folder, "banks", "PatchBanks"
    data_defaults: ClassVar = {"INPUT_SIZE": [256, 256], "RESIZE": "stretch"}
    __fitted: Mapping[str, Any] = {}

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        most = "Unless DATA.INPUT_SIZE is set, the input has the photos' own size, up to this many pixels."
        return {
            "ARCH": Key("resnet18.a1_in1k", "The timm model whose features are compared."),
            "MOST_PIXELS": Key(512 * 512, most, low=LEAST_PIXELS, high=4096 * 4096, inherit=False),
            "THRESHOLD": Key(0.0, "The oddness that is a defect. 0: from PREDICT.FALSE_ALARMS.", low=0, inherit=False),
            "NUM_CLASSES": Key(0, "Set from the classes.", low=0, inherit=False),
            "INPUT_SIZE": Key([], "Set from PIPELINE.DATA.INPUT_SIZE.", item=Key(1), inherit=False),
        }

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None:
        if survey and all(survey.photo_size) and not cfg.PIPELINE.DATA.INPUT_SIZE:
            cfg.PIPELINE.DATA.INPUT_SIZE = input_size_for(survey.photo_size, cfg.MODEL.MOST_PIXELS)
        super().complete_config(cfg, survey, given)
        cfg.MODEL.INPUT_SIZE = cfg.PIPELINE.DATA.INPUT_SIZE

    def ladder(self) -> Sequence[Mapping[str, Any]]:
        return self.at_input_sizes([{}], (0.75, 1, 1.5, 2))

    def fit(self, batches: Iterable[Any]) -> None:
        from pipeline.tasks.anomaly.fitting import fit_inspector

        log.info(f"The input is {self.pipe_cfg.DATA.INPUT_SIZE}. Every fourth photo is kept for the threshold.")
        self.__fitted = fit_inspector(self.model, batches, self.device)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.__fitted)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.__fitted = state
        share, count = self.pipe_cfg.PREDICT.FALSE_ALARMS, len(state.get("held_out", ()))
        if count < photos_needed(share) and not self.model_cfg.THRESHOLD:
            log.warning(
                f"{count} good photos were kept for the threshold, too few for PREDICT.FALSE_ALARMS {share:g}, which "
                f"takes {photos_needed(share)}, or {4 * photos_needed(share)} to train on. So it is an estimate"
            )

    def decoder(self) -> Heat:
        scores, share = tuple(self.__fitted.get("held_out", ())), self.pipe_cfg.PREDICT.FALSE_ALARMS
        threshold = self.model_cfg.THRESHOLD or (_threshold(scores, share) if scores else UNFITTED)
        return Heat(threshold, oddest=self.__fitted.get("oddest", ()))

    def truths(self, data: Any) -> list[Truth]:
        return [Truth("", [Heat.classes[bool(label)]], size=tuple(data[0].shape[2:])) for label in data[1]]

    def eval_answer(self, truth: Truth, answer: Mapping[str, Any]) -> None:
        """A row keeps no map, only `levels`: how many pixels outside defects, and inside them, have each heat."""
        heat, levels = answer["heat"], np.zeros((2, LEVELS), np.int64)
        if truth.mask is not None or truth.labels == [Heat.classes[0]]:
            sides = 0 if truth.mask is None else (truth.mask > 0).astype(np.uint16) * LEVELS
            levels = np.bincount((heat.astype(np.uint16) + sides).ravel(), minlength=2 * LEVELS).reshape(2, LEVELS)
        plain = {name: value for name, value in answer.items() if name != "heat"}
        prediction = Prediction.from_json({"file": truth.file, **plain})
        self.add_eval({"truth": replace(truth, mask=None), "prediction": prediction, "levels": levels})


_threshold = cache(threshold_for)


def input_size_for(photo: Sequence[int], most_pixels: int) -> list[int]:
    """In the photo's own shape, however long that is."""
    pixels = photo[0] * photo[1]
    scale = (min(max(pixels, LEAST_PIXELS), most_pixels) / pixels) ** 0.5
    return [min(max(round(side * scale / SIDE_STEP), 2) * SIDE_STEP, 8192) for side in photo]
