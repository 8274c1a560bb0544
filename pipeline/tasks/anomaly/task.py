"""The Pipeline subclass of the task `anomaly`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.config.retired import names_first_inspector
from pipeline.data.protocol import get_examples, get_grouping, image_files
from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess
from pipeline.log import log
from pipeline.tasks.anomaly.changes import TOLERANCE, describe_tolerance
from pipeline.tasks.anomaly.decoder import Heat
from pipeline.tasks.anomaly.metrics import heat_histograms
from pipeline.tasks.anomaly.region import region_in_input
from pipeline.tasks.anomaly.spec import SPEC
from pipeline.tasks.anomaly.threshold import fit_threshold, min_held_out, threshold_for_recall
from pipeline.tasks.image_task import ImageTask, apply_recipe
from pipeline.types import Answer, Prediction, Survey, Truth

SIDE_STEP, MAX_SIDE, MIN_PIXELS = 16, 8192, 192 * 192  # of the input
UNFITTED_THRESHOLD = 8.0  # for timing a model that has seen no images
METERED_PHOTOS = 32  # from which the usual brightness is taken
COSTLY_SHARE = 0.2  # of good parts that are flagged
FEW_LEVELS = 16  # all that is left of 12 bits
GROUPS_RAISE_THRESHOLD = (
    "Each group is held out whole, which raises the threshold. If all are different parts, set DATA.GROUP to '(.*)'."
)
NO_EXAMPLES = (
    "PREDICT.RECALL needs a model that was trained with examples of defects: photos in train/defect/ beside a test "
    "split that has defects too, or 8 faulty parts in a plain defect/ folder"
)

_cached_threshold = cache(fit_threshold)  # `decoder` is called for every batch


class Anomaly(ImageTask):
    """Finding defects after seeing good parts, and perhaps a few faulty ones: `--task anomaly`.

    The model is fitted in one go. It returns one map of anomaly scores, and an image's score is its highest.
    """

    best_metric = "AUROC"
    spec = SPEC
    default_model = SPEC.model_folder, "inspector", "Inspector"
    data_defaults: ClassVar = {"INPUT_SIZE": [256, 256], "RESIZE": "stretch"}
    __fitted: Mapping[str, Any] = {}

    def load_default_model_cfg(self) -> dict[str, Key]:
        pixels_help = "Unless DATA.INPUT_SIZE is set, the input has the photos' own size, up to this many pixels."
        return {
            "ARCH": Key("resnet18.a1_in1k", "The timm model whose features are compared."),
            "MOST_PIXELS": Key(512 * 512, pixels_help, low=MIN_PIXELS, high=4096 * 4096, inherit=False),
            "REGION": Key(None, "A mask's file, a polygon or a box, outside which nothing counts."),
            "THRESHOLD": Key(0.0, "The oddness that is a defect. 0: from PREDICT's keys.", low=0, inherit=False),
            "NUM_CLASSES": Key(0, "Set from the classes.", low=0, inherit=False),
            "INPUT_SIZE": Key([], "Set from PIPELINE.DATA.INPUT_SIZE.", item=Key(1), inherit=False),
        }

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        pipe = cfg.PIPELINE
        if self.mode == "train" and not pipe.TRAIN.RESUME and names_first_inspector(pipe):
            _, pipe.MODEL.SCRIPT, pipe.MODEL.NAME = self.default_model
        apply_recipe(cfg, {f"AUGMENT.{key}": value for key, value in TOLERANCE.items()}, given)
        if survey and all(survey.photo_size) and not pipe.DATA.INPUT_SIZE:
            pipe.DATA.INPUT_SIZE = choose_input_size(survey.photo_size, cfg.MODEL.MOST_PIXELS)
        super().complete_config(cfg, survey, given)
        cfg.MODEL.INPUT_SIZE = pipe.DATA.INPUT_SIZE

    def ladder(self) -> Sequence[Mapping[str, object]]:
        return self.at_input_sizes([{}], (0.75, 1, 1.5, 2))

    def fit(self, batches: Iterable[Any]) -> None:
        import torch

        from pipeline.tasks.anomaly.fitting import FOLDS, Relations, fit_inspector
        from pipeline.tasks.anomaly.photos import Viewer, unbatch

        data, examples = self.training_data(), get_examples(self.training_data())
        if not hasattr(self.model, "fit_good"):
            raise UsageError(
                f"{type(self.model).__name__} can't be fitted; leave out --resume and PIPELINE.MODEL.SCRIPT"
            )
        if len(data) < FOLDS:
            raise UsageError(f"fitting needs {FOLDS} photos of good parts, and there are {len(data)}")
        if self.pipe_cfg.PREDICT.RECALL and not examples:
            raise UsageError(NO_EXAMPLES)
        tolerance = describe_tolerance(self.pipe_cfg.AUGMENT)
        log.info(f"The input is {self.pipe_cfg.DATA.INPUT_SIZE}. The AUGMENT keys allow for {tolerance}.")
        if examples:
            log.info(f"{len(examples)} photos of defects serve as examples, and are never tested on.")
        if (grouping := get_grouping(data)).count < len(data):
            log.info(f"{grouping.describe(image_files(data))} {GROUPS_RAISE_THRESHOLD}")

        preprocess, first = Preprocess.from_config(self.cfg), list(islice(unbatch(batches), METERED_PHOTOS))
        if max(preprocess.denormalize(photo.inputs).max() for photo in first) <= FEW_LEVELS:
            log.warning(
                "the photos are nearly black, which hides defects. If they have 10 or 12 bits in 16-bit files, scale "
                "them to the full range"
            )
        photo_size = np.median([photo.size for photo in first], 0).astype(int).tolist()
        region = region_in_input(self.model_cfg.REGION, photo_size, preprocess)
        if not region.all():
            log.info(f"MODEL.REGION covers {region.mean():.0%} of the picture.")
        self.model.prepare(preprocess, torch.from_numpy(region), [photo.inputs for photo in first])
        del first

        viewer = Viewer(
            self.model, self.device, preprocess, self.pipe_cfg.AUGMENT, np.random.default_rng(self.pipe_cfg.SEED)
        )
        faulty = unbatch(self.__batches_of(examples))
        scores = fit_inspector(viewer, unbatch(batches), len(data), Relations.of(data), faulty, Relations.of(examples))
        self.__fitted = {**scores, "region": repr(self.model_cfg.REGION or None)}

    def __batches_of(self, examples: Any) -> Iterator[Any]:
        """Yield the photos one at a time, in a seeded order, since there may be no room for all."""
        for index in np.random.default_rng(self.pipe_cfg.SEED).permutation(len(examples or ())).tolist():
            yield self.prepare_batch(examples.collate_fn([examples[index]]))

    def state_dict(self) -> dict[str, Any]:
        return dict(self.__fitted)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.__fitted = state
        if repr(self.model_cfg.REGION or None) != state.get("region", "None"):
            raise UsageError(
                "MODEL.REGION is fitted into the model, so another one needs training again, into a new --output"
            )
        if state.get("held_out") and not self.model_cfg.THRESHOLD:
            self.__explain_threshold(state["held_out"], state.get("defects", []))

    def __explain_threshold(self, good: Sequence[float], defects: Sequence[float]) -> None:
        false_alarms, recall = self.pipe_cfg.PREDICT.FALSE_ALARMS, self.pipe_cfg.PREDICT.RECALL
        if recall and not defects:
            raise UsageError(NO_EXAMPLES)
        if recall and len(defects) < (needed := min_held_out(1 - recall)):
            log.warning(
                f"{len(defects)} faulty parts are too few for PREDICT.RECALL {recall:g}, which takes {needed} as "
                "examples. So the threshold is an estimate"
            )
        if not recall and len(good) < (needed := min_held_out(false_alarms)):
            log.warning(
                f"{len(good)} good parts are too few for PREDICT.FALSE_ALARMS {false_alarms:g}, which takes {needed}. "
                "So the threshold is an estimate"
            )
        if defects and self.mode != "predict":
            flagged, found = (int((np.array(scores) >= self.__threshold()).sum()) for scores in (good, defects))
            outcome = f"finds {found} of {len(defects)} faulty parts, and flags {flagged} of {len(good)} good ones"
            if recall and flagged > COSTLY_SHARE * len(good):
                log.warning(f"PREDICT.RECALL {recall:g} is costly: in cross-validation, the threshold {outcome}")
            else:
                log.info(f"In cross-validation, the threshold {outcome}.")

    def __threshold(self) -> float:
        predict, good = self.pipe_cfg.PREDICT, tuple(self.__fitted.get("held_out", ()))
        if self.model_cfg.THRESHOLD or not good:
            return self.model_cfg.THRESHOLD or UNFITTED_THRESHOLD
        threshold = _cached_threshold(good, predict.FALSE_ALARMS)
        return (
            threshold_for_recall(self.__fitted["defects"], predict.RECALL, threshold) if predict.RECALL else threshold
        )

    def decoder(self) -> Heat:
        return Heat(self.__threshold(), oddest=self.__fitted.get("oddest", ()))

    def truths(self, data: Any) -> list[Truth]:
        return [Truth("", ["defect" if label else "good"], size=tuple(data[0].shape[2:])) for label in data[1]]

    def eval_answer(self, truth: Truth, answer: Answer) -> None:
        """Add a row that keeps only histograms of the heat, since a test set's maps would not fit in memory."""
        prediction = Prediction.from_json({"file": truth.file, **answer})
        levels = heat_histograms(prediction.per_image.pop("heat", None), truth)
        self.add_eval({"truth": replace(truth, mask=None), "prediction": prediction, "levels": levels})


def choose_input_size(image_size: Sequence[int], max_pixels: int) -> list[int]:
    """Return an input size with the images' own aspect ratio, however long they are."""
    pixels = image_size[0] * image_size[1]
    scale = (min(max(pixels, MIN_PIXELS), max_pixels) / pixels) ** 0.5
    return [min(max(round(side * scale / SIDE_STEP), 2) * SIDE_STEP, MAX_SIDE) for side in image_size]
