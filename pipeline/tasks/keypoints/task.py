"""Boxes with keypoints."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pipeline.config.key import Key
from pipeline.errors import UsageError
from pipeline.tasks.boxes.task import Detection
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.keypoints.metrics import oks_sigmas
from pipeline.tasks.keypoints.names import is_numbered, point_rows, require_same_points
from pipeline.tasks.keypoints.spec import SPEC
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.types import Survey, Truth

if TYPE_CHECKING:
    from torch import Tensor

COCO_POINTS = 17  # for timing a model with no data


class Keypoints(Detection):
    """The model returns a detector's maps, then a map for each stride with two offsets and a logit for each point."""

    best_metric = "keypoint_AP"
    spec = SPEC
    default_model = SPEC.model_folder, "pose", "PoseDetector"
    can_tile = False
    capturable = True
    __sigmas: Tensor | None = None

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        keys = dict(PyramidTask.load_default_model_cfg(self))  # it has only maps
        return keys | {
            "POINTS": Key([], "The keypoints' names. Set from the data.", item=Key(""), inherit=False),
            "SIGMAS": Key([], "OKS's tolerance for each point. Empty: COCO's for 17 points, else 1 / points.",
                          item=Key(0.05, low=1e-4), inherit=False),
        }  # fmt: skip

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        if survey:
            if not (survey.points or cfg.MODEL.POINTS):
                raise UsageError("the dataset doesn't name its keypoints; name them in MODEL.POINTS")
            is_other_skeleton = len(survey.points) != len(cfg.MODEL.POINTS) or cfg.PIPELINE.TRAIN.FINE_TUNE
            if survey.points and (is_other_skeleton or is_numbered(cfg.MODEL.POINTS)):
                cfg.MODEL.POINTS = survey.points
        elif self.mode == "latency" and not cfg.MODEL.POINTS:
            cfg.MODEL.POINTS = list(map(str, range(COCO_POINTS)))
        if cfg.MODEL.POINTS:
            oks_sigmas(len(cfg.MODEL.POINTS), cfg.MODEL.SIGMAS)  # refuses a list of another length

    def open_test_set(self, name: str) -> Any:
        dataset = super().open_test_set(name)
        if points := getattr(getattr(dataset, "survey", None), "points", None):
            self.__require_points(len(points))
            require_same_points(points, self.model_cfg.POINTS)
        return dataset

    def carry_over(self, weights: dict[str, Tensor], old_cfg: Any) -> dict[str, Tensor]:
        """Each point, too, gets the rows that it had in the old model, by name."""
        carried = super().carry_over(weights, old_cfg)
        if old_points := old_cfg and old_cfg.MODEL.get("POINTS"):
            carried |= point_rows(self.model, weights, old_points, self.model_cfg.POINTS)
        return carried

    def loss(self, data: Any, output: Any) -> None:
        from pipeline.tasks.boxes.loss import detection_loss
        from pipeline.tasks.keypoints.loss import keypoint_loss

        targets, levels = data[1].to(self.device, non_blocking=True), len(output) // 2
        self.__require_points((targets.shape[2] - 5) // 3)
        if self.__sigmas is None or len(self.__sigmas) != len(self.model_cfg.POINTS):
            self.__sigmas = targets.new_tensor(oks_sigmas(len(self.model_cfg.POINTS), self.model_cfg.SIGMAS))
        losses, won = detection_loss(output[:levels], targets, data[0].shape[2])
        for name, value in (losses | keypoint_loss(output[levels:], targets, won, self.__sigmas)).items():
            self.add_loss(name, value)

    def decoder(self) -> Points:
        return Points(self.classes, **self.box_settings(), points=self.model_cfg.POINTS)

    def truths(self, data: Any) -> list[Truth]:
        shape = -1, len(self.model_cfg.POINTS), 3
        points = [targets[targets[:, 0] >= 0, 5:].reshape(shape).numpy() for targets in data[1]]
        pairs = zip(super().truths(data), points, strict=True)
        return [replace(truth, details={"keypoints": own}) for truth, own in pairs]

    def eval_answer(self, truth: Truth, answer: Mapping[str, Any]) -> None:
        self.__require_points(truth.details["keypoints"].shape[1] if "keypoints" in truth.details else 0)
        super().eval_answer(truth, answer)

    def __require_points(self, count: int) -> None:
        if count != (len(self.model_cfg.POINTS) or count):
            raise UsageError(
                f"the data has {count} keypoints for each object, but the model {len(self.model_cfg.POINTS)}"
            )
