"""Object detection."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from pipeline.errors import UsageError
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.model_keys import DETECTION_KEYS, QUERY_OUTPUTS
from pipeline.tasks.boxes.queries import complete_for_queries
from pipeline.tasks.boxes.query_decoder import Queries
from pipeline.tasks.boxes.spec import SPEC
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.types import Survey, Truth

if TYPE_CHECKING:
    from torch import Tensor

SILENT_LOGIT = -7.0  # a score just under TEST.MIN_SCORE's default


class Detection(PyramidTask):
    """The model returns a map for each stride: four distances in strides, then a logit for each class."""

    best_metric = "AP"
    spec = SPEC
    default_model = SPEC.model_folder, "detector", "Detector"
    can_tile = True
    capturable = True

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return dict(DETECTION_KEYS)

    @property
    def __has_queries(self) -> bool:
        return self.model_cfg.get("OUTPUT") in QUERY_OUTPUTS

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        if cfg.MODEL.get("OUTPUT") == "yolo" and self.mode == "train":
            raise UsageError("MODEL.OUTPUT yolo is for testing and deploying a model that was trained elsewhere")
        if cfg.MODEL.get("OUTPUT") in QUERY_OUTPUTS:
            complete_for_queries(cfg, self.model_class(cfg), given, self.mode in ("train", "throughput"))

    def setup(self) -> None:
        if hasattr(self.model, "answer_for"):
            self.model.answer_for(self.classes)

    def carry_over(self, weights: dict[str, Tensor], old_cfg: Any) -> dict[str, Tensor]:
        carried = super().carry_over(weights, old_cfg)
        old_head = old_cfg and old_cfg.MODEL.get("HEAD_CLASSES")
        return self.model.carried(carried, old_head) if old_head and hasattr(self.model, "carried") else carried

    def prepare_batch(self, data: Any) -> Any:
        """A model of queries has its own loss, for which it takes the targets as its meta."""
        return (*data, data[1]) if self.__has_queries and len(data) == 2 else data

    def loss(self, data: Any, output: Any) -> None:
        from pipeline.tasks.boxes.loss import detection_loss

        targets = data[1].to(self.device, non_blocking=True)
        if self.__has_queries:
            losses = output if isinstance(output, dict) else self.model.losses(data[0].to(self.device), targets)
        else:
            losses = detection_loss(output, targets, data[0].shape[2])[0]
        for name, value in losses.items():
            self.add_loss(name, value)

    def decoder(self) -> Boxes:
        output, settings = self.model_cfg.get("OUTPUT"), self.box_settings() | {"tile": self.pipe_cfg.DATA.TILE}
        if self.__has_queries:
            return Queries(self.classes, **settings, exclusive=output == "exclusive_queries")
        return Boxes(self.classes, **settings, table=output == "yolo")

    def box_settings(self) -> dict[str, Any]:
        """The arguments that the config gives any decoder of boxes."""
        test, predict = self.pipe_cfg.TEST, self.pipe_cfg.PREDICT
        fitted = self.checkpoint_metrics() if predict.FIT_THRESHOLD else {}
        return {
            "score_threshold": fitted.get("score_threshold", predict.SCORE_THRESHOLD),
            "nms_iou": test.NMS_IOU,
            "max_detections": test.MAX_DETECTIONS,
        }

    def truths(self, data: Any) -> list[Truth]:
        objects = [targets[targets[:, 0] >= 0].numpy() for targets in data[1]]
        size = data[0].shape[2], data[0].shape[3]
        return [Truth("", [self.classes[int(n)] for n in rows[:, 0]], rows[:, 1:5], size) for rows in objects]

    def fresh_rows(self, key: str, initial: Tensor) -> Tensor:
        # An added class starts silent, so that it crowds out none of the old classes' boxes.
        initial[-len(self.classes) :] = SILENT_LOGIT if key.endswith("bias") else 0.0
        return initial
