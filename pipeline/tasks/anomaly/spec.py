"""What shared code may ask of the task `anomaly`: its evaluator, and its TaskSpec."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from pipeline.imaging.drawing import annotate
from pipeline.imaging.figures import OUTCOME_COLOURS, Figure, Panel, make_mark, mask_paths
from pipeline.runtime.kinds.anomaly import ANOMALY
from pipeline.runtime.types import Predict
from pipeline.tasks.anomaly.changes import TOLERANCE
from pipeline.tasks.anomaly.decoder import Heat, tint_heat
from pipeline.tasks.anomaly.metrics import image_columns
from pipeline.tasks.anomaly.results import read_answers
from pipeline.tasks.anomaly.tolerance import measure_tolerance
from pipeline.tasks.evaluator import Evaluator
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.tasks.worst_images import PER_VIEW, Mistake, select_worst_images
from pipeline.types import Answer, Details, Metrics, Row, Survey, Truth, WorstImage, WorstView

CLOSE_CALL, ODDEST = "right, but nearest to the threshold", "the oddest of the photos that were given as good"
LEGEND = "Heat has one scale: blue to yellow is under the threshold, and red above it. True defects are outlined."


class AnomalyEvaluator(Evaluator[Heat]):
    def details(self, rows: Sequence[Row]) -> Details:
        is_defective, scores, defect_types = image_columns(rows)
        names = np.where(is_defective, defect_types, "good").tolist()
        margins = np.abs(np.log(scores.clip(1e-6)))  # from the threshold, which is 1
        is_wrong = (scores >= 1) != is_defective
        notes = [f"{name}, with a score of {score:.2f}" for name, score in zip(names, scores, strict=True)]
        for image, row in enumerate(rows):
            if reason := row["prediction"].per_image.get("unusable"):
                notes[image] = f"{names[image]}, but too {reason} to judge"
        mistakes = []
        for image in np.flatnonzero(is_wrong).tolist():
            kind = "missed" if is_defective[image] else "false alarm"
            mistakes.append(
                Mistake(
                    image,
                    kind,
                    (names[image],) if is_defective[image] else (),
                    1 + margins[image],
                    f"{kind}: {notes[image]}",
                )
            )
        for image in sorted(np.flatnonzero(~is_wrong).tolist(), key=margins.__getitem__)[:PER_VIEW]:
            mistakes.append(Mistake(image, CLOSE_CALL, (), -margins[image], f"right: {notes[image]}", is_aside=True))
        details = select_worst_images(mistakes, [row["truth"].file for row in rows])
        self._add_oddest(details)
        rounded = scores.round(4)
        histograms = {"good": rounded[~is_defective].tolist(), "faulty": rounded[is_defective].tolist()}
        return {"histograms": histograms, "legend": LEGEND, **details}

    def trials(self, rows: Sequence[Row], read: Callable[[int], np.ndarray], predict: Predict) -> Details:
        max_photos = self.cfg.PIPELINE.TEST.TOLERANCE_PHOTOS
        return {"tolerance": measure_tolerance(rows, max_photos, read, predict)} if max_photos else {}

    def conclusion(self, metrics: Metrics) -> str:
        shares = {"false_alarms": "of the good parts are flagged", "recall": "of the defects are found"}
        told = " and ".join(f"{metrics[name]:.0%} {words}" for name, words in shares.items() if name in metrics)
        return told and f"At the threshold, {told}."

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_answers(source, truths)

    def _add_oddest(self, details: Details) -> None:
        """Add the training photos that scored highest, which are often defects that slipped in."""
        shown = []
        for score, file in self.decoder.oddest:
            note = f"given as good; a model that was fitted without it scores {score / self.decoder.threshold:.2f}"
            shown.append((len(details["worst"]), note))
            details["worst"].append(WorstImage(index=-1, file=file, note=note, kinds=[], classes=[], in_training=True))
        if shown:
            details["views"].append(WorstView(by="training", name=ODDEST, count=len(shown), shown=shown))

    def figure(self, image: np.ndarray, row: Row) -> Figure:
        """Return the photo with its true defects outlined, and beside it the heat."""
        answer, truth = row["prediction"].to_json(), row["truth"]
        (said,), (label,) = answer["labels"], truth.labels
        defects = [] if truth.mask is None else [make_mark(mask_paths(truth.mask > 0), "label")]
        panels = [Panel(image, defects, "photo"), Panel(annotate(tint_heat, image, answer, ()), (), "heat")]
        outcome = "right" if said == label else "missed" if label == "defect" else "false"
        verdict = {"right": f"rightly {said}", "missed": "missed defect", "false": "false alarm"}[outcome]
        if reason := answer.get("unusable"):
            verdict = f"unusable: {reason}"
        return Figure(panels, [(verdict, OUTCOME_COLOURS[outcome])])


SPEC = TaskSpec(
    name="anomaly",
    model_folder="anomaly",
    config="anomaly.yml",
    dataset_scripts=("anomaly",),
    shapes=(),
    labels_noun="good parts",
    own_keys=("PIPELINE.DATA.GOOD", "PIPELINE.DATA.DEFECTS", "MODEL.REGION"),
    augment_keys=tuple(TOLERANCE),
    kinds=(ANOMALY,),
    decoder=Heat,
    evaluator=AnomalyEvaluator,
    manifest_settings=lambda post: ManifestSettings({"MODEL.THRESHOLD": post["score_threshold"]}),
    instead_of_threshold="set the share of good parts that may be flagged, as in PREDICT.FALSE_ALARMS=0.01",
)
