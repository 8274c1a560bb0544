"""What shared code may ask of the task `anomaly`: its evaluator, and its TaskSpec."""

from collections.abc import Sequence

import numpy as np

from pipeline.imaging.drawing import annotate, make_grid
from pipeline.runtime.kinds.anomaly import ANOMALY
from pipeline.tasks.anomaly.decoder import Heat, paint_gt_defects, paint_heat
from pipeline.tasks.anomaly.metrics import image_columns
from pipeline.tasks.evaluator import Evaluator, Mistake, select_worst_images
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.types import Details, ReportTable, Row

MAX_CLOSE_CALLS = 6  # for each label: the images that were judged rightly, but nearest to the threshold
LEGEND = "Heat has one scale: blue to yellow is under the threshold, and red above it. True defects are cyan."


class AnomalyEvaluator(Evaluator[Heat]):
    def details(self, rows: Sequence[Row]) -> Details:
        is_defective, scores, defect_types = image_columns(rows)
        names = np.where(is_defective, defect_types, "good").tolist()
        margins = np.abs(np.log(scores.clip(1e-6)))  # from the threshold, which is 1
        is_wrong = (scores >= 1) != is_defective
        shown = [
            Mistake(image, "missed" if is_defective[image] else "false alarm", names[image], 1 + margins[image])
            for image in np.flatnonzero(is_wrong).tolist()
        ]
        for has_label, kind in ((is_defective, "found"), (~is_defective, "passed")):
            right = sorted(np.flatnonzero(has_label & ~is_wrong).tolist(), key=margins.__getitem__)
            shown += [Mistake(image, kind, names[image], 1 / (1 + margins[image])) for image in right[:MAX_CLOSE_CALLS]]
        oddest: ReportTable = {
            "title": "The oddest of the good photos",
            "note": "These were given as good. Look at those near 1 or above it, and take out any that has a defect.",
            "header": ["photo", "score"],
            "rows": [[name, score / self.decoder.threshold] for score, name in self.decoder.oddest],
        }
        files, rounded = [row["truth"].file for row in rows], scores.round(4)
        return {
            "histograms": {"good": rounded[~is_defective].tolist(), "faulty": rounded[is_defective].tolist()},
            "tables": [oddest] if oddest["rows"] else [],
            "legend": LEGEND,
            "worst": select_worst_images(shown, files, lambda n: f"{names[n]}, with a score of {scores[n]:.2f}"),
        }

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        """Return the answer, beside the image with its true defects."""
        answer, painters = row["prediction"].to_json(), (paint_heat, paint_gt_defects)
        return make_grid([annotate(paint, image, answer, (), row["truth"], resize=True) for paint in painters])


SPEC = TaskSpec(
    name="anomaly",
    model_folder="anomaly",
    config="anomaly.yml",
    dataset_scripts=("anomaly",),
    shapes=(),
    labels_noun="good parts",
    kinds=(ANOMALY,),
    decoder=Heat,
    evaluator=AnomalyEvaluator,
    manifest_settings=lambda post: ManifestSettings({"MODEL.THRESHOLD": post["score_threshold"]}),
)
