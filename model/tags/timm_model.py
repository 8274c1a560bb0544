"""Any of timm's classifiers, with a logit for each tag."""

from typing import ClassVar

from ..classification.timm_model import TimmClassifier

__all__ = ["TimmTagger"]


class TimmTagger(TimmClassifier):
    head_options: ClassVar = {"global_pool": "avgmax"}  # a tag's object may be small, and a mean alone would drown it
