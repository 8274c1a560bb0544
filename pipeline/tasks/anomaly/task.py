"""The Pipeline subclass of the task `anomaly`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.data.protocol import get_grouping, image_files
from pipeline.log import log
from pipeline.tasks.anomaly.decoder import Heat
from pipeline.tasks.anomaly.metrics import heat_histograms
from pipeline.tasks.anomaly.spec import SPEC
from pipeline.tasks.anomaly.threshold import fit_threshold, min_held_out
from pipeline.tasks.image_task import ImageTask
from pipeline.types import Answer, Prediction, Survey, Truth

SIDE_STEP, MAX_SIDE, MIN_PIXELS = 16, 8192, 192 * 192  # of the input
UNFITTED_THRESHOLD = 8.0  # for timing a model that has seen no images

_cached_threshold = cache(fit_threshold)  # `decoder` is called for every batch


class Anomaly(ImageTask):
    """Finding defects after seeing only good parts: `--task anomaly`.

    The model is fitted with no gradients. It returns one map of anomaly scores, and an image's score is its highest.
    """

    best_metric = "AUROC"
    spec = SPEC
    default_model = SPEC.model_folder, "banks", "PatchBanks"
    data_defaults: ClassVar = {"INPUT_SIZE": [256, 256], "RESIZE": "stretch"}
    __fitted: Mapping[str, list[Any]] = {}

    def load_default_model_cfg(self) -> dict[str, Key]:
        pixels_help = "Unless DATA.INPUT_SIZE is set, the input has the photos' own size, up to this many pixels."
        return {
            "ARCH": Key("resnet18.a1_in1k", "The timm model whose features are compared."),
            "MOST_PIXELS": Key(512 * 512, pixels_help, low=MIN_PIXELS, high=4096 * 4096, inherit=False),
            "THRESHOLD": Key(0.0, "The oddness that is a defect. 0: from PREDICT.FALSE_ALARMS.", low=0, inherit=False),
            "NUM_CLASSES": Key(0, "Set from the classes.", low=0, inherit=False),
            "INPUT_SIZE": Key([], "Set from PIPELINE.DATA.INPUT_SIZE.", item=Key(1), inherit=False),
        }

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        if survey and all(survey.photo_size) and not cfg.PIPELINE.DATA.INPUT_SIZE:
            cfg.PIPELINE.DATA.INPUT_SIZE = choose_input_size(survey.photo_size, cfg.MODEL.MOST_PIXELS)
        super().complete_config(cfg, survey, given)
        cfg.MODEL.INPUT_SIZE = cfg.PIPELINE.DATA.INPUT_SIZE

    def ladder(self) -> Sequence[Mapping[str, object]]:
        return self.at_input_sizes([{}], (0.75, 1, 1.5, 2))

    def fit(self, batches: Iterable[Any]) -> None:
        from pipeline.tasks.anomaly.fitting import HoldOut, fit_memory_banks

        log.info(f"The input is {self.pipe_cfg.DATA.INPUT_SIZE}. Every fourth part is kept for the threshold.")
        data, hold_out = self.training_data(), None
        if (grouping := get_grouping(data)).count < len(data):
            log.info(f"{grouping.describe(image_files(data))} Each group is fitted on, or kept, as a whole.")
            hold_out = HoldOut.by_group(image_files(data), grouping, self.pipe_cfg.SEED)
        self.__fitted = fit_memory_banks(self.model, batches, self.device, hold_out)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.__fitted)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.__fitted = state
        rate = self.pipe_cfg.PREDICT.FALSE_ALARMS
        count, needed = len(state.get("held_out", ())), min_held_out(rate)
        if count < needed and not self.model_cfg.THRESHOLD:
            log.warning(
                f"{count} good parts were kept for the threshold, too few for PREDICT.FALSE_ALARMS {rate:g}, which "
                f"takes {needed}, or {4 * needed} to train on. So it is an estimate"
            )

    def decoder(self) -> Heat:
        threshold, scores = self.model_cfg.THRESHOLD, tuple(self.__fitted.get("held_out", ()))
        if not threshold:
            threshold = _cached_threshold(scores, self.pipe_cfg.PREDICT.FALSE_ALARMS) if scores else UNFITTED_THRESHOLD
        return Heat(threshold, oddest=self.__fitted.get("oddest", ()))

    def truths(self, data: Any) -> list[Truth]:
        return [Truth("", ["defect" if label else "good"], size=tuple(data[0].shape[2:])) for label in data[1]]

    def eval_answer(self, truth: Truth, answer: Answer) -> None:
        """Add a row that keeps only histograms of the heat, since a test set's maps would not fit in memory."""
        prediction = Prediction.from_json({"file": truth.file, **answer})
        levels = heat_histograms(prediction.per_image.pop("heat"), truth)
        self.add_eval({"truth": replace(truth, mask=None), "prediction": prediction, "levels": levels})


def choose_input_size(image_size: Sequence[int], max_pixels: int) -> list[int]:
    """Return an input size with the images' own aspect ratio, however long they are."""
    pixels = image_size[0] * image_size[1]
    scale = (min(max(pixels, MIN_PIXELS), max_pixels) / pixels) ** 0.5
    return [min(max(round(side * scale / SIDE_STEP), 2) * SIDE_STEP, MAX_SIDE) for side in image_size]
