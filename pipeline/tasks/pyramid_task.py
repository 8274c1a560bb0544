"""What the tasks on the detector's backbone and feature pyramid share: their start, its recipe, and the input size."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from easydict import EasyDict

from pipeline.config.key import Key
from pipeline.config.load import flat_values
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.scripts import model_class
from pipeline.tasks.boxes.spec import PYRAMID_KEYS
from pipeline.tasks.image_task import ImageTask, apply_recipe
from pipeline.tasks.input_size import USUAL_SIZE, choose_input_size
from pipeline.types import Survey

SIZING_MODES = ("train", "check", "audit", "throughput", "latency")  # which make a new model, or speak of one
RATE_KEYS = ("TRAIN.LEARNING_RATE", "TRAIN.MIN_LR")
PUBLIC_RATE = 0.001  # a detector that has learnt from all of COCO has more to lose than ours


class PyramidTask(ImageTask):
    can_fit_input_size = True
    data_defaults: ClassVar = {"INPUT_SIZE": USUAL_SIZE, "RESIZE": "letterbox"}

    def load_default_model_cfg(self) -> dict[str, Key]:
        return dict(PYRAMID_KEYS)

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        train, packaged, model = cfg.PIPELINE.TRAIN, self.__packaged_sizes(cfg), model_class(cfg.PIPELINE)
        if packaged and cfg.MODEL.get("SIZE") not in packaged and not train.PRETRAINED_WEIGHT:
            train.PRETRAINED = False
        if "PIPELINE.TRAIN.PRETRAINED" not in given and (train.INIT or not packaged):
            train.PRETRAINED = False
        if cfg.MODEL.get("GRAPH") and hasattr(model, "fine_tuning"):
            _apply_public_recipe(cfg, model, given)
        elif train.PRETRAINED and packaged and hasattr(model, "fine_tuning"):
            apply_recipe(cfg, model.fine_tuning(cfg.PIPELINE, given), given)

        data = cfg.PIPELINE.DATA
        takes_any_size = hasattr(model, "input_step") and not self.__builds_own_model()
        data.FIT_INPUT_SIZE &= takes_any_size and self.mode in SIZING_MODES and not data.TILE
        if data.FIT_INPUT_SIZE and survey and survey.sizes:
            data.INPUT_SIZE = choose_input_size(survey.sizes, data.INPUT_SIZE, model.input_step(cfg.MODEL))

    def ladder(self) -> Sequence[Mapping[str, object]]:
        return self.at_input_sizes([{}], (0.5, 0.7, 1, 1.3, 2))

    def prepare_model(self) -> Sequence[str]:
        is_untrained = not (self.global_step or self.pipe_cfg.TRAIN.FINE_TUNE or self.pipe_cfg.TRAIN.PRETRAINED)
        if is_untrained and self.mode == "train" and self.model_cfg.get("GRAPH"):
            raise UsageError("MODEL.GRAPH has no weights of its own; give its ONNX file, or a run, as --weights")
        packaged, size = self.__packaged_sizes(self.cfg), self.model_cfg.get("SIZE")
        if is_untrained and packaged and size not in packaged:
            log.warning(f"MODEL.SIZE {size} has no weights, so it starts from scratch, and the default does better")
        return []

    def __builds_own_model(self) -> bool:
        return type(self).build_model is not ImageTask.build_model

    def __packaged_sizes(self, cfg: EasyDict) -> Collection[str]:
        """Return the sizes that the model has weights for. Those don't suit another backbone, or a task's own model."""
        if cfg.MODEL.get("BACKBONE") or cfg.MODEL.get("GRAPH") or self.__builds_own_model():
            return ()
        return getattr(model_class(cfg.PIPELINE), "packaged_weights", ())


def _apply_public_recipe(cfg: EasyDict, model: Any, given: Collection[str]) -> None:
    """Apply the packaged weights' recipe at a lower rate."""
    values = flat_values(cfg)
    if all(values[f"PIPELINE.{key}"] == value for key, value in model.fine_tuning(cfg.PIPELINE, ()).items()):
        given = ()  # the config is one that a run from those weights wrote, so its rate is no one's choice
    recipe = model.fine_tuning(cfg.PIPELINE, given)
    share = PUBLIC_RATE / recipe.get("TRAIN.LEARNING_RATE", PUBLIC_RATE)
    apply_recipe(cfg, recipe | {key: recipe[key] * share for key in RATE_KEYS if key in recipe}, given)
