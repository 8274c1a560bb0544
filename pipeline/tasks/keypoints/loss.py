"""The loss of each box's points, on the cells that the box has won."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from pipeline.tasks.boxes.loss import Assignment, flatten, pick

POINT_WEIGHT = 6.0


def keypoint_loss(maps: Sequence[Tensor], targets: Tensor, won: Assignment, sigmas: Tensor) -> dict[str, Tensor]:
    """After its box, a target has x, y and visibility for each point: 0 if unlabelled, negative if out of sight."""
    raw = pick(flatten(maps), won.cells).unflatten(3, (len(sigmas), 3))
    start, end = won.boxes[..., None, :2], won.boxes[..., None, 2:]
    places = (start + end) / 2 + raw[..., :2] * (end - start)
    wanted = targets[:, :, None, 5:].unflatten(3, (len(sigmas), 3))
    seen, labelled = wanted[..., 2] > 0, wanted[..., 2] != 0
    area = (targets[..., 3:5] - targets[..., 1:3]).prod(2).clamp(min=1)[..., None, None]
    errors = (places - wanted[..., :2]).square().sum(4) / (8 * area * sigmas**2)  # OKS is exp(-error)
    # OKS itself has no gradient for a point that is far off.
    place_loss = (errors + 1e-4).sqrt().log1p()
    score_loss = F.binary_cross_entropy_with_logits(raw[..., 2], (-errors.detach()).exp() * seen, reduction="none")

    def mean(losses: Tensor, counted: Tensor) -> Tensor:
        return ((losses * counted).sum(3) / counted.sum(3).clamp(min=1) * won.weights).sum()

    return {"points": POINT_WEIGHT * mean(place_loss, seen), "point_scores": mean(score_loss, labelled)}
