"""The Pipeline subclass of the task `keypoints`. Points are matched by name, and only unnamed ones by their order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.data.protocol import LabelledDataset
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.tasks.boxes.task import DetectionWithBranch
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.keypoints.metrics import COCO_SIGMAS, oks_sigmas
from pipeline.tasks.keypoints.spec import SPEC
from pipeline.types import Answer, Survey, Truth

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.tasks.boxes.loss import Assignment


class Keypoints(DetectionWithBranch):
    """Detection of objects with their keypoints: `--task keypoints`.

    The model returns a detector's maps, then a map for each stride with two offsets and a logit for each point. A
    target's row goes on with x, y and a visibility for each point.
    """

    best_metric = "keypoint_AP"
    spec = SPEC
    default_model = SPEC.model_folder, "pose", "PoseDetector"
    can_tile = False
    __sigmas: Tensor | None = None

    def load_default_model_cfg(self) -> dict[str, Key]:
        sigmas_help = "OKS's tolerance for each point. Empty: COCO's for 17 points, else 1 / points."
        return super().load_default_model_cfg() | {
            "POINTS": Key([], "The keypoints' names. Set from the data.", item=Key(""), inherit=False),
            "SIGMAS": Key([], sigmas_help, item=Key(0.05, low=1e-4), inherit=False),
        }

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        if survey:
            if not (survey.points or cfg.MODEL.POINTS):
                raise UsageError("the dataset doesn't name its keypoints; name them in MODEL.POINTS")
            is_other_skeleton = len(survey.points) != len(cfg.MODEL.POINTS) or cfg.PIPELINE.TRAIN.FINE_TUNE
            if survey.points and (is_other_skeleton or _are_unnamed(cfg.MODEL.POINTS)):
                cfg.MODEL.POINTS = survey.points
        elif self.mode == "latency" and not cfg.MODEL.POINTS:  # with no data, time as many points as COCO has
            cfg.MODEL.POINTS = [str(index) for index in range(len(COCO_SIGMAS))]
        if cfg.MODEL.POINTS:
            oks_sigmas(len(cfg.MODEL.POINTS), cfg.MODEL.SIGMAS)  # refuses a list of another length

    def open_test_set(self, name: str) -> LabelledDataset | None:
        dataset = super().open_test_set(name)
        if points := getattr(getattr(dataset, "survey", None), "points", None):
            self.__require_point_count(len(points))
            _require_same_names(list(points), list(self.model_cfg.POINTS))
        return dataset

    def carry_over(self, weights: dict[str, Tensor], old_cfg: EasyDict | None) -> dict[str, Tensor]:
        """Give each class and each point the rows that it had in the old model, by name."""
        carried = super().carry_over(weights, old_cfg)
        if old_cfg and old_cfg.MODEL.get("POINTS"):
            carried |= self.__carry_points(weights, list(old_cfg.MODEL.POINTS), list(self.model_cfg.POINTS))
        return carried

    def branch_losses(
        self, maps: Sequence[Tensor], targets: Tensor, assignment: Assignment, input_size: Sequence[int]
    ) -> dict[str, Tensor]:
        from pipeline.tasks.keypoints.loss import keypoint_loss

        self.__require_point_count((targets.shape[2] - 5) // 3)
        if self.__sigmas is None or len(self.__sigmas) != len(self.model_cfg.POINTS):
            self.__sigmas = targets.new_tensor(oks_sigmas(len(self.model_cfg.POINTS), self.model_cfg.SIGMAS))
        return keypoint_loss(maps, targets, assignment, self.__sigmas)

    def decoder(self) -> Points:
        return Points(self.classes, **self.decoder_settings(), points=self.model_cfg.POINTS)

    def target_details(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        return {"keypoints": columns.reshape(-1, len(self.model_cfg.POINTS), 3)}

    def eval_answer(self, truth: Truth, answer: Answer) -> None:
        self.__require_point_count(truth.details["keypoints"].shape[1] if "keypoints" in truth.details else 0)
        super().eval_answer(truth, answer)

    def __require_point_count(self, count: int) -> None:
        expected = len(self.model_cfg.POINTS)
        if expected and count != expected:
            raise UsageError(f"the data has {count} keypoints for each object, but the model {expected}")

    def __carry_points(self, weights: Mapping[str, Tensor], old: list[str], new: list[str]) -> dict[str, Tensor]:
        """Return the weights of the `point_layers`: the old three rows of each known point, or else fresh ones."""
        has_names = not (_are_unnamed(old) or _are_unnamed(new))
        if old == new or (len(old) == len(new) and not has_names):
            return {}
        shared = [name for name in new if has_names and name in old]
        carried = {}
        for key, initial in self.matching_parameters("point_layers", weights).items():
            rows, old_rows = initial.unflatten(0, (-1, 3)), weights[key].to(initial).unflatten(0, (-1, 3))
            rows[[new.index(name) for name in shared]] = old_rows[[old.index(name) for name in shared]]
            carried[key] = rows.flatten(0, 1)
        if carried:
            added = [name for name in new if name not in shared]
            log.info(f"Keypoints are carried over by name. New: {', '.join(added) or 'none'}")
        elif shared:
            log.warning(
                "the keypoints differ from the checkpoint's, and the model has no `point_layers` to match them in"
            )
        return carried


def _are_unnamed(points: Sequence[str]) -> bool:
    return list(points) == [str(index) for index in range(len(points))]


def _require_same_names(of_data: list[str], of_model: list[str]) -> None:
    """Refuse other points than the model's. The built-in dataset has put the same ones in the model's order already."""
    if of_data == of_model or _are_unnamed(of_data):
        return
    if not _are_unnamed(of_model):
        raise UsageError(
            f"the data's keypoints are {', '.join(of_data)}, but the model's (MODEL.POINTS) are {', '.join(of_model)}. "
            "To learn other points, fine-tune: edgepipe train --weights FILE --output NEW_DIR"
        )
    log.warning(f"the model's points have no names, so they are taken to be, in this order: {', '.join(of_data)}")
