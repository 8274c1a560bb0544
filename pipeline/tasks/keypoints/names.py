"""Matching a model's keypoints with another model's, or with the data's. Only points with no names go by place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pipeline.errors import UsageError
from pipeline.log import log

if TYPE_CHECKING:
    from torch import Tensor, nn

ROWS = 3  # of each point in a point layer


def is_numbered(points: Sequence[str]) -> bool:
    return list(points) == [str(number) for number in range(len(points))]


def require_same_points(of_data: Sequence[str], of_model: Sequence[str]) -> None:
    """The built-in dataset has put its points in the model's order already, if they are the same."""
    if list(of_data) == list(of_model) or is_numbered(of_data):
        return
    if is_numbered(of_model):
        log.warning(f"the model's points have no names, so they are taken to be, in this order: {', '.join(of_data)}")
        return
    raise UsageError(
        f"the data's keypoints are {', '.join(of_data)}, but the model's (MODEL.POINTS) are {', '.join(of_model)}. "
        "To learn other points, fine-tune: --mode train --weights FILE --output NEW_DIR"
    )


def point_rows(
    model: nn.Module, weights: Mapping[str, Tensor], old: Sequence[str], new: Sequence[str]
) -> dict[str, Tensor]:
    """The weights of the model's `point_layers`: the old rows for each point that it had, fresh ones for the rest."""
    if list(old) == list(new) or (len(old) == len(new) and (is_numbered(old) or is_numbered(new))):
        return {}
    shared = [] if is_numbered(old) or is_numbered(new) else [name for name in new if name in old]
    own, carried = model.state_dict(), {}
    for key in (f"{layer}.{part}" for layer in getattr(model, "point_layers", ()) for part in ("weight", "bias")):
        if key in own and key in weights and own[key].shape[1:] == weights[key].shape[1:]:
            rows = own[key].cpu().clone().unflatten(0, (-1, ROWS))
            old_rows = weights[key].to(rows).unflatten(0, (-1, ROWS))
            rows[[new.index(name) for name in shared]] = old_rows[[old.index(name) for name in shared]]
            carried[key] = rows.flatten(0, 1)
    if carried:
        log.info(f"Keypoints are carried over by name. New: {', '.join(n for n in new if n not in shared) or 'none'}")
    elif shared:
        log.warning("the keypoints differ from the checkpoint's, and the model has no `point_layers` to match them in")
    return carried
