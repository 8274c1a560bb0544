"""The kinds of head that MODEL.OUTPUT names: how each is configured, trained and decoded."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.scripts import model_class
from pipeline.tasks.boxes.decoder import Boxes, Queries
from pipeline.tasks.image_task import apply_recipe

if TYPE_CHECKING:
    from torch import Tensor


class MapHead:
    """A map for each stride, as our own detector returns."""

    def complete_config(self, cfg: EasyDict, given: Collection[str], mode: str) -> None:
        """Fill in the keys that this head needs, or refuse the mode."""

    def prepare_batch(self, data: Any) -> Any:
        return data

    def losses(self, model: Any, images: Tensor, targets: Tensor, output: Any) -> dict[str, Tensor]:
        from pipeline.tasks.boxes.loss import detection_loss

        return detection_loss(output, targets, images.shape[2])[0]

    def decoder(self, classes: Sequence[str], **settings: Any) -> Boxes:
        return Boxes(classes, **settings)


class TableHead(MapHead):
    """One table of centres, sizes and scores, as YOLOv8 and YOLO11 export."""

    def complete_config(self, cfg: EasyDict, given: Collection[str], mode: str) -> None:
        if mode == "train":
            raise UsageError("MODEL.OUTPUT yolo is for testing and deploying a model that was trained elsewhere")

    def decoder(self, classes: Sequence[str], **settings: Any) -> Boxes:
        return Boxes(classes, **settings, table=True)


@dataclass
class QueryHead(MapHead):
    """A box and logits for each query, as the DETRs of transformers return. Such a model has its own loss."""

    exclusive: bool

    def complete_config(self, cfg: EasyDict, given: Collection[str], mode: str) -> None:
        # Training makes a head for the data's classes. Otherwise the head stays, whichever classes are asked for.
        if mode in ("train", "throughput"):
            cfg.MODEL.HEAD_CLASSES = cfg.PIPELINE.DATA.CLASSES or cfg.MODEL.HEAD_CLASSES
        model = model_class(cfg.PIPELINE)
        if hasattr(model, "recipe"):
            apply_recipe(cfg, model.recipe(cfg.MODEL), given)

    def prepare_batch(self, data: Any) -> Any:
        """Give the model the targets as its meta, so that it returns its losses in training."""
        return (*data, data[1]) if len(data) == 2 else data

    def losses(self, model: Any, images: Tensor, targets: Tensor, output: Any) -> dict[str, Tensor]:
        return output if isinstance(output, dict) else model.losses(images.to(targets.device), targets)

    def decoder(self, classes: Sequence[str], **settings: Any) -> Boxes:
        return Queries(classes, **settings, exclusive=self.exclusive)


HEADS = {"yolo": TableHead(), "queries": QueryHead(exclusive=False), "exclusive_queries": QueryHead(exclusive=True)}


def head_for(model_cfg: EasyDict) -> MapHead:
    """Return the head that MODEL.OUTPUT names. A subclass's own MODEL section may lack that key, and then has maps."""
    return HEADS.get(str(model_cfg.get("OUTPUT")), MapHead())
