"""The losses that MODEL.LOSS names."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

FOCUS = 2.0


def classification_loss(logits: Tensor, targets: Tensor, answers: Tensor, weights: Tensor, model: Any) -> Tensor:
    """The loss of each sample. `targets` are class numbers or shares; `answers` maps the data's classes to ours."""
    if model.BINARY:  # a softmax over (0, logit) is the logit's sigmoid
        logits = F.pad(logits.reshape(-1, 1), (1, 0))
    shares = torch.zeros_like(logits)
    if targets.ndim == 1:
        shares.scatter_(1, answers[targets.long()][:, None], 1.0)
    else:
        shares.index_add_(1, answers, targets)
    smooth = shares * (1 - model.LABEL_SMOOTHING) + model.LABEL_SMOOTHING / shares.shape[1]
    if model.LOSS == "bce" and not model.BINARY:
        losses = F.binary_cross_entropy_with_logits(logits, smooth, reduction="none")
    else:
        log_scores = logits.log_softmax(1)
        losses = -smooth * log_scores * ((1 - log_scores.exp()) ** FOCUS if model.LOSS == "focal" else 1)
    return losses.sum(1) * (shares @ weights)
