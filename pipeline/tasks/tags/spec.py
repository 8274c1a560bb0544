"""What shared code may ask of the task `tags`: its evaluator, its shapes for drafts, and its TaskSpec."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.data.drafts import ShapeConverter, with_scores
from pipeline.data.formats.shapes import AREA_KINDS, TAG, Shape
from pipeline.errors import UsageError
from pipeline.imaging.figures import OUTCOME_COLOURS, Figure, Panel
from pipeline.runtime.kinds.tags import TAGS
from pipeline.tasks.evaluator import Evaluator
from pipeline.tasks.metrics import binary_pr_curve, thresholds_by_class
from pipeline.tasks.result_files import ImageFinder, parse_numbers, read_json_list, read_results
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.tasks.tags.audit import find_faults, fuse_views
from pipeline.tasks.tags.decoder import TagScores
from pipeline.tasks.tags.metrics import tag_matrices
from pipeline.tasks.worst_images import LABEL_FAULT, Mistake, select_worst_images
from pipeline.types import Answer, Details, LabelFault, Metrics, PostProcess, Row, Survey, Truth

MIN_IMAGES = 10  # with a tag, and without it, for a threshold of its own
MIN_FAULT_SCORE = 0.95  # for or against a tag, that casts doubt on a label
MIN_TRUSTED_AUC, MIN_TRUSTED_IMAGES = 0.8, 5  # with the tag, and without it


class TagEvaluator(Evaluator[TagScores]):
    def fit_thresholds(self, rows: Sequence[Row], goal: str, target: float) -> Metrics:
        """Return a threshold for all tags together, and one for each tag that is common enough."""
        tags = self.decoder.classes
        gt, _, scores = tag_matrices(rows, tags)
        if not gt.any():
            return {}
        thresholds = {"score_threshold": _fit_threshold(gt.ravel(), scores.ravel(), goal, target)}
        for tag in np.flatnonzero(np.minimum(gt.sum(0), (~gt).sum(0)) >= MIN_IMAGES).tolist():
            thresholds[f"{tags[tag]}/score_threshold"] = _fit_threshold(gt[:, tag], scores[:, tag], goal, target)
        return thresholds

    def cross_fit(self, rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
        predict = self.cfg.PIPELINE.PREDICT
        fitted = self.fit_thresholds(others, predict.FIT_THRESHOLD, predict.FIT_TARGET)
        thresholds = thresholds_by_class(fitted, self.decoder.classes, predict.SCORE_THRESHOLD)
        judged = []
        for row in rows:
            scores = row["prediction"].per_image["all_scores"]
            tags = sorted((tag for tag in thresholds if scores[tag] >= thresholds[tag]), key=scores.get, reverse=True)
            prediction = replace(row["prediction"], labels=tags, scores=np.array([scores[tag] for tag in tags]))
            judged.append(row | {"prediction": prediction})
        return judged

    def details(self, rows: Sequence[Row]) -> Details:
        tags, files = self.decoder.classes, [row["truth"].file for row in rows]
        gt, predicted, scores = tag_matrices(rows, tags)
        is_trusted = [_tells_apart(gt[:, tag], scores[:, tag]) for tag in range(len(tags))]
        mistakes, faults = [], []
        for image, tag in np.argwhere(gt != predicted).tolist():
            is_missed, error = gt[image, tag], float(abs(gt[image, tag] - scores[image, tag]))
            kind = "missed" if is_missed else "false"
            mistakes.append(Mistake(image, kind, (tags[tag],), error, f"{kind} {tags[tag]} ({scores[image, tag]:.2f})"))
            if is_trusted[tag] and error >= MIN_FAULT_SCORE:
                label, said = (tags[tag], f"no {tags[tag]}") if is_missed else (None, tags[tag])
                mistakes.append(mistakes[-1]._replace(kind=LABEL_FAULT, is_aside=True))
                faults.append(LabelFault(index=image, file=files[image], label=label, score=error, said=said))
        present = np.flatnonzero(gt.any(0)).tolist()
        return {
            "curves": {tags[tag]: binary_pr_curve(gt[:, tag], scores[:, tag]) for tag in present},
            "thresholds": dict(zip(tags, self.decoder.thresholds, strict=False)),
            "label_faults": sorted(faults, key=lambda fault: -fault["score"]),
            **select_worst_images(mistakes, files),
        }

    def figure(self, image: np.ndarray, row: Row) -> Figure:
        said, true = row["prediction"].labels, row["truth"].labels
        lines = [(tag, "right") if tag in true else (f"false {tag}", "false") for tag in said]
        lines += [(f"missed {tag}", "missed") for tag in true if tag in self.decoder.classes and tag not in said]
        return Figure([Panel(image)], [(text, OUTCOME_COLOURS[outcome]) for text, outcome in lines])

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        """Return the answer for each truth. Where a result has no `all_scores`, the tags that it leaves out score 0."""
        tags, finder = self.decoder.classes, ImageFinder(truths)
        answers = read_results(source, truths, tags, category_ids={}, has_boxes=False)
        stated = {finder.find(str(item.get("file"))): item.get("all_scores") or {} for item in read_json_list(source)}
        for index, answer in enumerate(answers):
            try:
                known = dict(zip(answer["labels"], answer["scores"], strict=True)) | stated.get(index, {})
                scores = parse_numbers([known.get(tag, 0) for tag in tags], len(tags))
            except (TypeError, ValueError):
                message = f"{source}: `all_scores` of {truths[index].file} must give a number for each tag"
                raise UsageError(message) from None
            yield answer | {"all_scores": dict(zip(tags, scores, strict=True))}


def _tells_apart(gt: np.ndarray, scores: np.ndarray) -> bool:
    """Return whether the model knows a tag well enough for its word to count against a label."""
    from sklearn.metrics import roc_auc_score

    return min(gt.sum(), (~gt).sum()) >= MIN_TRUSTED_IMAGES and roc_auc_score(gt, scores) >= MIN_TRUSTED_AUC


def _fit_threshold(gt: np.ndarray, scores: np.ndarray, goal: str, target: float) -> float:
    """Return the threshold that meets the goal, or else comes nearest to it."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, thresholds = precision_recall_curve(gt, scores)
    precision, recall = precision[:-1], recall[:-1]
    f1 = 2 * precision * recall / (precision + recall).clip(1e-12)
    values = {"f1": f1, "precision": precision, "recall": recall}[goal]
    is_reached = values >= (values.max() if goal == "f1" else min(values.max(), target))
    best = thresholds[np.where(is_reached, recall if goal == "precision" else precision, -1).argmax()]
    # Halfway to the next lower score, so that rounding moves no image across it.
    return float((best + scores[scores < best].max(initial=0)) / 2)


def _manifest_settings(post: PostProcess) -> ManifestSettings:
    pairs = zip(post["classes"], post["thresholds"], strict=True)
    thresholds = {f"{name}/score_threshold": threshold for name, threshold in pairs}
    return ManifestSettings({"PIPELINE.PREDICT.FIT_THRESHOLD": ""}, thresholds)  # they were fitted already


def tag_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return with_scores([Shape(TAG, label) for label in answer["labels"]], answer)


SPEC = TaskSpec(
    name="tags",
    model_folder="tags",
    config="tags.yml",
    dataset_scripts=("tags",),
    shapes={TAG, *AREA_KINDS},
    labels_noun="labels",
    kinds=(TAGS,),
    decoder=TagScores,
    evaluator=TagEvaluator,
    manifest_settings=_manifest_settings,
    to_shapes=ShapeConverter(TAG, tag_shapes),
    fuse_views=fuse_views,
    find_faults=find_faults,
)
