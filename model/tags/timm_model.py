"""Any of timm's classifiers, with a logit for each tag."""

from ..classification.timm_model import TimmClassifier

__all__ = ["TimmTagger"]


class TimmTagger(TimmClassifier):
    """The same network as for classes; only the loss and the decoding differ."""
