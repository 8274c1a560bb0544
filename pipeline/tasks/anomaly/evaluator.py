"""An inspector's part of the report."""

from collections.abc import Sequence

import numpy as np

from pipeline.imaging.drawing import annotate, sheet
from pipeline.tasks.anomaly.decoder import Heat, paint_defect, paint_heat
from pipeline.tasks.anomaly.metrics import details
from pipeline.tasks.evaluator import Details, Evaluator
from pipeline.types import Row


class AnomalyEvaluator(Evaluator[Heat]):
    def details(self, rows: Sequence[Row]) -> Details:
        return details(rows, [(oddness / self.decoder.threshold, name) for oddness, name in self.decoder.oddest])

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        """Return the answer, beside the photo with its true defect."""
        answer = row["prediction"].to_json()
        return sheet([annotate(paint, image, answer, (), row["truth"], True) for paint in (paint_heat, paint_defect)])
