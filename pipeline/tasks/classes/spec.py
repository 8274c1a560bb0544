"""What shared code may ask of the task `classes`: its evaluator, its shapes for drafts, and its TaskSpec."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.data.drafts import ShapeConverter, with_scores
from pipeline.data.formats.shapes import TAG, Shape
from pipeline.imaging.drawing import format_captions
from pipeline.imaging.figures import OUTCOME_COLOURS, Figure, Panel
from pipeline.results.files import as_npz
from pipeline.results.names import SCORES
from pipeline.runtime.kinds.classes import CLASSES
from pipeline.tasks.classes.audit import find_faults, fuse_views, select_pseudo_labels
from pipeline.tasks.classes.decoder import Binary, Classes
from pipeline.tasks.classes.metrics import binary_metrics, positive_scores, top_class_ids
from pipeline.tasks.decoder import PredictedImage
from pipeline.tasks.evaluator import Evaluator, PredictionWriter
from pipeline.tasks.metrics import binary_pr_curve, unzip_rows
from pipeline.tasks.result_files import read_results
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.tasks.worst_images import LABEL_FAULT, Mistake, select_worst_images
from pipeline.types import Answer, Details, LabelFault, Metrics, PostProcess, Row, Save, Survey, Truth

MIN_FAULT_SCORE = 0.8  # of an answer that casts doubt on a label
MIN_TRUSTED_RECALL = 0.7  # over the classes, of a model whose word counts against a label


class ClassEvaluator(Evaluator[Classes]):
    def details(self, rows: Sequence[Row]) -> Details:
        truths, predictions = unzip_rows(rows)
        classes, files = list(self.decoder.classes), [truth.file for truth in truths]
        gt, predicted = top_class_ids(truths, classes), top_class_ids(predictions, classes)
        is_answered = predicted >= 0
        confusion = np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (gt[is_answered], predicted[is_answered]), 1)
        curves = {}
        if len(classes) == 2 and len(set(gt)) == 2:
            curves[classes[1]] = binary_pr_curve(gt, positive_scores(predictions, classes[1]))

        recalls = np.diag(confusion)[confusion.any(1)] / confusion.sum(1)[confusion.any(1)]
        is_trusted = len(recalls) > 1 and recalls.mean() >= MIN_TRUSTED_RECALL
        mistakes, faults = [], []
        wrong = np.flatnonzero((gt != predicted) & is_answered).tolist()
        for image in sorted(wrong, key=lambda image: -predictions[image].scores[0]):
            label, said, score = truths[image].labels[0], classes[predicted[image]], float(predictions[image].scores[0])
            mistakes.append(Mistake(image, "wrong class", (label,), score, f"is {label}, said {said} ({score:.2f})"))
            if is_trusted and score >= MIN_FAULT_SCORE:
                mistakes.append(mistakes[-1]._replace(kind=LABEL_FAULT, is_aside=True))
                faults.append(LabelFault(index=image, file=files[image], label=label, said=said, score=score))
        return {
            "curves": curves,
            "confusion": {"names": classes, "counts": confusion.tolist()},
            "label_faults": faults,
            **select_worst_images(mistakes, files),
        }

    def uses_fitted_thresholds(self, fitted: Metrics) -> bool:
        return isinstance(self.decoder, Binary) and "best_threshold" in fitted

    def cross_fit(self, rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
        """Decide a binary task's sides anew. The scores stay, since AP and ROC AUC rank them across all rows."""
        sides = self.decoder.classes
        threshold = binary_metrics(*unzip_rows(others), sides).get("best_threshold", 0.5)
        judged = []
        for row, score in zip(rows, positive_scores(unzip_rows(rows)[1], sides[1]), strict=True):
            order = [1, 0] if score >= threshold else [0, 1]
            labels, scores = [sides[side] for side in order], np.array([1 - score, score])[order]
            judged.append(row | {"prediction": replace(row["prediction"], labels=labels, scores=scores)})
        return judged

    def figure(self, image: np.ndarray, row: Row) -> Figure:
        answer, label = row["prediction"].to_json(), row["truth"].labels[0]
        is_right = answer["labels"][:1] == [label]
        key = [(text, OUTCOME_COLOURS["right" if is_right else "false"]) for text in format_captions(answer)[:1]]
        return Figure([Panel(image)], key if is_right else [*key, (f"missed {label}", OUTCOME_COLOURS["missed"])])

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        if rows[0].get("scores") is None:
            return
        class_ids = {name: index for index, name in enumerate(self.decoder.classes)}
        labels = [class_ids[row["truth"].labels[0]] for row in rows]
        files, scores = [row["truth"].file for row in rows], [row["scores"] for row in rows]
        save(SCORES, as_npz(scores=scores, labels=labels, files=files, classes=self.decoder.classes))

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.decoder.classes, category_ids={}, has_boxes=False)


class ScoreWriter(PredictionWriter[Classes]):
    """Writes every class's score for each image, where an answer has only the best."""

    def __init__(self, decoder: Classes, save: Save) -> None:
        super().__init__(decoder, save)
        self.scores: dict[str, np.ndarray] = {}

    def add(self, answer: Answer, image: PredictedImage) -> None:
        if {"labels", "scores"} <= answer.keys():
            self.scores[image.name] = self.decoder.scores(image.outputs)

    def finish(self) -> None:
        if self.scores:
            scores, files = np.stack(list(self.scores.values())), list(self.scores)
            self.save(SCORES, as_npz(scores=scores, labels=scores.argmax(1), files=files, classes=self.decoder.classes))


def _manifest_settings(post: PostProcess) -> ManifestSettings:
    if post["task"] != "binary":
        return ManifestSettings()
    negative, positive = post["classes"]
    is_positive_the_rest, is_negative_the_rest = positive == f"not {negative}", negative == f"not {positive}"
    side = {"MODEL.NEGATIVE_CLASS": negative} if is_positive_the_rest else {"MODEL.POSITIVE_CLASS": positive}
    return ManifestSettings(
        keys={"MODEL.BINARY": True, **side},
        thresholds={"best_threshold": post["threshold"]},
        names_all_classes=not (is_positive_the_rest or is_negative_the_rest),
    )


def class_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return with_scores([Shape(TAG, label) for label in answer["labels"][:1]], answer)


SPEC = TaskSpec(
    name="classes",
    model_folder="classification",
    config="imagefolder.yml",
    dataset_scripts=("image_folder", "mnist"),
    shapes={TAG},
    labels_noun="tags",
    kinds=(CLASSES,),
    decoder=Classes,
    evaluator=ClassEvaluator,
    prediction_writer=ScoreWriter,
    manifest_settings=_manifest_settings,
    to_shapes=ShapeConverter(TAG, class_shapes),
    instead_of_threshold="it always gives the likeliest classes, each with its score",
    fuse_views=fuse_views,
    find_faults=find_faults,
    select_pseudo_labels=select_pseudo_labels,
)
