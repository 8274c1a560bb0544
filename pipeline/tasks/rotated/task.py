"""The Pipeline subclass of the task `rotated`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pipeline.tasks.boxes.task import DetectionWithBranch
from pipeline.tasks.rotated.decoder import Corners
from pipeline.tasks.rotated.spec import SPEC

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.tasks.boxes.loss import Assignment


class RotatedBoxes(DetectionWithBranch):
    """Detection of boxes at any angle: `--task rotated`.

    The model returns a detector's maps for the upright boxes, then a map for each stride that turns them. A target's
    row goes on with the four corners.
    """

    best_metric = "rotated_AP"
    spec = SPEC
    default_model = SPEC.model_folder, "rotated", "RotatedDetector"

    def branch_losses(
        self, maps: Sequence[Tensor], targets: Tensor, assignment: Assignment, input_size: Sequence[int]
    ) -> dict[str, Tensor]:
        from pipeline.tasks.rotated.loss import rotation_loss

        return rotation_loss(maps, targets, assignment)

    def decoder(self) -> Corners:
        return Corners(self.classes, **self.decoder_settings())

    def target_details(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        return {"corners": columns.reshape(-1, 4, 2)}
