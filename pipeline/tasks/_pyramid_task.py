"""What the tasks on the detector's backbone and pyramid share: its sizes, and starting from the packaged weights."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from pipeline import Key, Pipeline, Survey, log

from ._image_task import ImageTask

# What suits the packaged weights. A shipped config's own settings are for training from scratch.
FINE_TUNING = {"OPTIMIZER": "muon", "LEARNING_RATE": 0.004, "WEIGHT_DECAY": 0.05}
# For boxes the rate stays high, and a long moving average does the settling: a rate that falls to nothing overfits a
# small set. Keypoints gain from that fall.
AVERAGING = {"MIN_LR": 0.003, "EMA_RAMP": 2}
AVERAGING_NEEDS = ("OPTIMIZER", "LEARNING_RATE", "LR_REFERENCE_BATCH", "LR_SCHEDULE", "EMA", "EMA_DECAY", *AVERAGING)
MOST_MOSAIC = 0.3  # pretrained features need less of it, and it slows their fitting


class PyramidTask(ImageTask):
    data_defaults: ClassVar = {"INPUT_SIZE": [320, 320], "RESIZE": "letterbox"}

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        return {
            "SIZE": Key("small", "The built-in model's size.", choices=("small", "large")),
            "BACKBONE": Key("", "A timm model to use as the backbone. '': the built-in one."),
            "NUM_CLASSES": Key(0, "Set from the classes.", low=0, inherit=False),
        }

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None:
        super().complete_config(cfg, survey, given)
        train, built_in = cfg.PIPELINE.TRAIN, self.__is_built_in(cfg)
        asked = "PIPELINE.TRAIN.PRETRAINED" in given
        if (built_in and cfg.MODEL.get("SIZE") != "small" and not train.PRETRAINED_WEIGHT) or (
            not asked and (train.INIT or not built_in)
        ):
            train.PRETRAINED = False
        if train.PRETRAINED and built_in:
            _use_fine_tuning_recipe(cfg.PIPELINE, given, only_boxes=self.model_class(cfg).__name__ == "Detector")

    def ladder(self) -> Sequence[Mapping[str, Any]]:
        models = [{"MODEL.SIZE": size} for size in ("small", "large")] if self.__is_built_in(self.cfg) else [{}]
        return self.at_input_sizes(models, (0.5, 0.7, 1, 1.3, 2))

    def prepare_model(self) -> Sequence[str]:
        is_new = not (self.global_step or self.pipe_cfg.TRAIN.FINE_TUNE or self.pipe_cfg.TRAIN.PRETRAINED)
        if is_new and self.__is_built_in(self.cfg) and self.model_cfg.SIZE != "small":
            log.info(
                f"There are no pretrained weights for MODEL.SIZE {self.model_cfg.SIZE}, so it starts from scratch."
            )
        return []

    def __is_built_in(self, cfg: Any) -> bool:
        """Whether the model is ours, on our own backbone."""
        ours = self.model_class(cfg).__module__.startswith("pipeline.") and not cfg.MODEL.get("BACKBONE")
        return ours and type(self).build_model is Pipeline.build_model


def _use_fine_tuning_recipe(pipe: Any, given: Collection[str], only_boxes: bool) -> None:
    """The user's own keys stay, and an optimiser of theirs keeps the config's rate and decay."""
    if "PIPELINE.TRAIN.OPTIMIZER" not in given:
        pipe.TRAIN.update({key: value for key, value in FINE_TUNING.items() if f"PIPELINE.TRAIN.{key}" not in given})
    if only_boxes and pipe.TRAIN.EMA and not any(f"PIPELINE.TRAIN.{key}" in given for key in AVERAGING_NEEDS):
        pipe.TRAIN.update(AVERAGING)
    if "PIPELINE.AUGMENT.MOSAIC" not in given:
        pipe.AUGMENT.MOSAIC = min(pipe.AUGMENT.MOSAIC, MOST_MOSAIC)
