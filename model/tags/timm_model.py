"""Any of timm's classifiers, with a logit for each tag."""

from ..classification.timm_model import TimmClassifier

__all__ = ["TimmClassifier"]
