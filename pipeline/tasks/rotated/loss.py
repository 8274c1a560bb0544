"""The loss of each box's turn, on the cells that the box has won.

No angle is learnt, since one rectangle has four. A rectangle with sides w and h at the angle t is its size,
its stretch log(w / h) * exp(2it), and its square exp(4it). All three are the same whichever corner comes first, and
they change smoothly everywhere: the stretch fades as the box gets square, and the square then still tells the angle.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.tasks.boxes.loss import Assignment, flatten, pick

SIZE_WEIGHT, STRETCH_WEIGHT, SQUARE_WEIGHT = 3.0, 2.0, 0.5


def turn_targets(corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logarithm of the size, the stretch and the square, for rows of four x, y."""
    along, across = corners[..., 2:4] - corners[..., :2], corners[..., 6:8] - corners[..., :2]
    width, height = (side.norm(dim=-1, keepdim=True).clamp(min=1e-3) for side in (along, across))
    twice = _squared(along / width)
    return (width * height).log() / 2, (width / height).log() * twice, _squared(twice)


def _squared(numbers: Tensor) -> Tensor:
    """Of complex numbers, given as pairs."""
    real, imaginary = numbers.unbind(-1)
    return torch.stack([real**2 - imaginary**2, 2 * real * imaginary], -1)


def turn_loss(maps: Sequence[Tensor], targets: Tensor, won: Assignment) -> dict[str, Tensor]:
    shrink, stretch, square = pick(flatten(maps), won.cells).split([1, 2, 2], 3)
    true_size, true_stretch, true_square = turn_targets(targets[:, :, None, 5:])
    # Against the upright box that the cell really gives, so that it makes up for that one's errors.
    sides = (won.boxes[..., 2:] - won.boxes[..., :2]).clamp(min=1)
    size = shrink + sides.log().mean(3, keepdim=True)

    def mean(errors: Tensor) -> Tensor:
        return ((errors.square().sum(3) + 1e-4).sqrt() * won.weights).sum()

    turn = STRETCH_WEIGHT * mean(stretch - true_stretch) + SQUARE_WEIGHT * mean(square - true_square)
    return {"size": SIZE_WEIGHT * mean(size - true_size), "turn": turn}
