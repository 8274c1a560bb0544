"""The answers of a detector whose queries each look for one object."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.errors import UsageError
from pipeline.tasks.boxes.decoder import Boxes, paint_boxes
from pipeline.tasks.decoder import summed_logits


@dataclass
class Queries(Boxes):
    """For (queries, 4) of centre and size in shares of the input, then (queries, classes) of logits. There is no NMS.

    If the classes are `exclusive`, the values are logarithms of their scores, and only each query's best one counts.
    """

    exclusive: bool = field(default=False, kw_only=True)

    paint = staticmethod(paint_boxes)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if list(map(list, dims)) != [[dims[0][0], 4], [dims[0][0], len(self.classes)]]:
            raise UsageError(f"the outputs must be (queries, 4) and (queries, {len(self.classes)} classes), not {dims}")
        settings = {name: value for name, value in self._settings().items() if name != "nms_iou"}
        return {"task": "exclusive_queries" if self.exclusive else "queries", **settings}

    def merge_classes(self, outputs: Sequence[np.ndarray], groups: Sequence[list[int]]) -> list[np.ndarray]:
        boxes, values = outputs
        if self.exclusive:
            return [boxes, summed_logits(values.T, groups).T]
        return [boxes, np.stack([values[:, group].max(1) for group in groups], 1)]

    def aligned(self, found: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> list[np.ndarray]:
        """A model that ranks its queries may swap two by rounding, which changes no answer."""
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        _, order = linear_sum_assignment(cdist(np.hstack(wanted), np.hstack(found), "sqeuclidean"))
        return [output[order] for output in found]
