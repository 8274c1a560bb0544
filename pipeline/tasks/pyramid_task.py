"""What the tasks on the detector's backbone and feature pyramid share: its sizes, and its packaged weights."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.log import log
from pipeline.scripts import model_class
from pipeline.tasks.boxes.model_keys import PYRAMID_KEYS, SIZES
from pipeline.tasks.image_task import ImageTask
from pipeline.types import Survey


def apply_recipe(cfg: EasyDict, recipe: Mapping[str, object], given: Collection[str]) -> None:
    """Set the keys under PIPELINE that a model recommends, but for those that the user has set."""
    for key, value in recipe.items():
        section, name = key.split(".")
        if f"PIPELINE.{key}" not in given:
            cfg.PIPELINE[section][name] = value


class PyramidTask(ImageTask):
    data_defaults: ClassVar = {"INPUT_SIZE": [320, 320], "RESIZE": "letterbox"}

    def load_default_model_cfg(self) -> dict[str, Key]:
        return dict(PYRAMID_KEYS)

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        train, packaged, model = cfg.PIPELINE.TRAIN, self.__packaged_sizes(cfg), model_class(cfg.PIPELINE)
        if packaged and cfg.MODEL.get("SIZE") not in packaged and not train.PRETRAINED_WEIGHT:
            train.PRETRAINED = False
        if "PIPELINE.TRAIN.PRETRAINED" not in given and (train.INIT or not packaged):
            train.PRETRAINED = False
        if train.PRETRAINED and packaged and hasattr(model, "fine_tuning"):
            apply_recipe(cfg, model.fine_tuning(cfg.PIPELINE, given), given)

    def ladder(self) -> Sequence[Mapping[str, object]]:
        models = [{"MODEL.SIZE": size} for size in SIZES] if self.__packaged_sizes(self.cfg) else [{}]
        return self.at_input_sizes(models, (0.5, 0.7, 1, 1.3, 2))

    def prepare_model(self) -> Sequence[str]:
        is_untrained = not (self.global_step or self.pipe_cfg.TRAIN.FINE_TUNE or self.pipe_cfg.TRAIN.PRETRAINED)
        packaged, size = self.__packaged_sizes(self.cfg), self.model_cfg.get("SIZE")
        if is_untrained and packaged and size not in packaged:
            log.info(f"There are no pretrained weights for MODEL.SIZE {size}, so it starts from scratch.")
        return []

    def __packaged_sizes(self, cfg: EasyDict) -> Collection[str]:
        """Return the sizes that the model has weights for. Those don't suit another backbone, or a task's own model."""
        if cfg.MODEL.get("BACKBONE") or type(self).build_model is not ImageTask.build_model:
            return ()
        return getattr(model_class(cfg.PIPELINE), "packaged_weights", ())
