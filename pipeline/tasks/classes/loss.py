"""The losses that MODEL.LOSS names: cross-entropy, binary cross-entropy and the focal loss."""

import torch
from easydict import EasyDict
from torch import Tensor
from torch.nn import functional as F

FOCAL_GAMMA = 2.0


def classification_loss(logits: Tensor, targets: Tensor, class_map: Tensor, weights: Tensor, cfg: EasyDict) -> Tensor:
    """Return the loss of each sample.

    Args:
        logits: The model's output.
        targets: Each sample's class index in the data, or its share of each class.
        class_map: For each class of the data, the index of the answer that is right for it.
        weights: A weight for each answer.
        cfg: The MODEL section.
    """
    if cfg.BINARY:  # a softmax over (0, logit) is the logit's sigmoid
        logits = F.pad(logits.reshape(-1, 1), (1, 0))
    shares = torch.zeros_like(logits)
    if targets.ndim == 1:
        shares.scatter_(1, class_map[targets.long()][:, None], 1.0)
    else:
        shares.index_add_(1, class_map, targets)
    smoothed = shares * (1 - cfg.LABEL_SMOOTHING) + cfg.LABEL_SMOOTHING / shares.shape[1]
    if cfg.LOSS == "bce" and not cfg.BINARY:
        losses = F.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")
    else:
        log_scores = logits.log_softmax(1)
        losses = -smoothed * log_scores * ((1 - log_scores.exp()) ** FOCAL_GAMMA if cfg.LOSS == "focal" else 1)
    return losses.sum(1) * (shares @ weights)
