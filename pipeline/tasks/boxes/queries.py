"""What detection needs for a model that answers with queries, as those of transformers do."""

from collections.abc import Collection
from typing import Any

from pipeline.tasks.pyramid_task import follow_recipe


def complete_for_queries(cfg: Any, model: Any, given: Collection[str], is_training: bool) -> None:
    """Training makes a head for the data's classes. Otherwise the head stays, whichever classes are asked for."""
    if is_training:
        cfg.MODEL.HEAD_CLASSES = cfg.PIPELINE.DATA.CLASSES or cfg.MODEL.HEAD_CLASSES
    if hasattr(model, "recipe"):
        follow_recipe(cfg, model.recipe(cfg.MODEL), given)
