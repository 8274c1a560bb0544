"""The loss of each box's rotation, on the cells that are assigned to the box.

No angle is learnt, since one rectangle has four. A rectangle with sides w and h at the angle t is its size,
its stretch log(w / h) * exp(2it), and its square exp(4it). All three are the same whichever corner comes first, and
they change smoothly everywhere: the stretch fades as the box gets square, and the square then still tells the angle.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.tasks.boxes.loss import Assignment, flatten_maps, gather_cells

SIZE_WEIGHT, STRETCH_WEIGHT, SQUARE_WEIGHT = 3.0, 2.0, 0.5


def rotation_loss(maps: Sequence[Tensor], targets: Tensor, assignment: Assignment) -> dict[str, Tensor]:
    """Return the losses of the size and of the turn. After its box, a target has the four corners."""
    shrink, stretch, square = gather_cells(flatten_maps(maps), assignment.cells).split([1, 2, 2], 3)
    gt_size, gt_stretch, gt_square = encode_rotation(targets[:, :, None, 5:])
    # Against the upright box that the cell really gives, so that it makes up for that one's errors.
    sides = (assignment.boxes[..., 2:] - assignment.boxes[..., :2]).clamp(min=1)
    size = shrink + sides.log().mean(3, keepdim=True)

    def mean_norm(errors: Tensor) -> Tensor:
        return ((errors.square().sum(3) + 1e-4).sqrt() * assignment.weights).sum()

    turn = STRETCH_WEIGHT * mean_norm(stretch - gt_stretch) + SQUARE_WEIGHT * mean_norm(square - gt_square)
    return {"size": SIZE_WEIGHT * mean_norm(size - gt_size), "turn": turn}


def encode_rotation(corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logarithm of the size, the stretch and the square, for rows of four x, y."""
    along, across = corners[..., 2:4] - corners[..., :2], corners[..., 6:8] - corners[..., :2]
    width, height = (side.norm(dim=-1, keepdim=True).clamp(min=1e-3) for side in (along, across))
    double_angle = _complex_square(along / width)
    return (width * height).log() / 2, (width / height).log() * double_angle, _complex_square(double_angle)


def _complex_square(pairs: Tensor) -> Tensor:
    real, imaginary = pairs.unbind(-1)
    return torch.stack([real**2 - imaginary**2, 2 * real * imaginary], -1)
