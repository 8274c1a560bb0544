"""How the packaged weights are fine-tuned. A shipped config's own settings are for training from scratch.

Each recipe takes the PIPELINE section and the keys that the user set, and gives values for keys under PIPELINE.
"""

from collections.abc import Collection
from typing import Any

MUON = {"TRAIN.OPTIMIZER": "muon", "TRAIN.LEARNING_RATE": 0.004, "TRAIN.WEIGHT_DECAY": 0.05}
MOST_MOSAIC = 0.3  # pretrained features need less of it, and it slows their fitting
AVERAGING = {"TRAIN.MIN_LR": 0.003, "TRAIN.EMA_RAMP": 2}
# It was tuned with these as they are, so it is left out if the user sets any.
AVERAGING_NEEDS = ("OPTIMIZER", "LEARNING_RATE", "LR_REFERENCE_BATCH", "LR_SCHEDULE", "EMA", "EMA_DECAY", "MIN_LR",
                   "EMA_RAMP")  # fmt: skip


def falling_rate(pipe: Any, given: Collection[str]) -> dict[str, Any]:
    """Muon, at a rate that falls as the config says. An optimiser of the user's keeps the config's rate and decay."""
    optimiser = {} if "PIPELINE.TRAIN.OPTIMIZER" in given else MUON
    return {**optimiser, "AUGMENT.MOSAIC": min(pipe.AUGMENT.MOSAIC, MOST_MOSAIC)}


def long_average(pipe: Any, given: Collection[str]) -> dict[str, Any]:
    """The rate stays high, and a long moving average settles the weights.

    For boxes, a rate that falls to nothing overfits a small set. Keypoints and masks gain from that fall.
    """
    recipe = falling_rate(pipe, given)
    if pipe.TRAIN.EMA and not any(f"PIPELINE.TRAIN.{key}" in given for key in AVERAGING_NEEDS):
        recipe |= AVERAGING
    return recipe
