"""How the packaged weights are fine-tuned. A shipped config's own settings are for training from scratch.

Each recipe takes the PIPELINE section and the keys that the user set, and returns values for keys under PIPELINE.
"""

from collections.abc import Collection

from easydict import EasyDict

MUON = {"TRAIN.OPTIMIZER": "muon", "TRAIN.LEARNING_RATE": 0.004, "TRAIN.WEIGHT_DECAY": 0.05}
MAX_MOSAIC = 0.3  # pretrained features need less of it, and it slows their fitting
LONG_EMA = {"TRAIN.MIN_LR": 0.003, "TRAIN.EMA_RAMP": 2}
# It was tuned with these as they are, so it is left out if the user sets any.
TUNED_WITH = ("OPTIMIZER", "LEARNING_RATE", "LR_REFERENCE_BATCH", "LR_SCHEDULE", "EMA", "EMA_DECAY", "MIN_LR",
              "EMA_RAMP")  # fmt: skip


def lr_decay_recipe(pipe: EasyDict, given: Collection[str]) -> dict[str, object]:
    """Return Muon with the config's schedule. An optimiser of the user's keeps the config's rate and weight decay."""
    optimiser = {} if "PIPELINE.TRAIN.OPTIMIZER" in given else MUON
    return {**optimiser, "AUGMENT.MOSAIC": min(pipe.AUGMENT.MOSAIC, MAX_MOSAIC)}


def long_ema_recipe(pipe: EasyDict, given: Collection[str]) -> dict[str, object]:
    """Return a recipe in which the learning rate stays high, and a long moving average settles the weights.

    For boxes, a rate that falls to nothing overfits a small set. Keypoints and masks gain from that fall.
    """
    recipe = lr_decay_recipe(pipe, given)
    if pipe.TRAIN.EMA and not any(f"PIPELINE.TRAIN.{key}" in given for key in TUNED_WITH):
        recipe |= LONG_EMA
    return recipe
