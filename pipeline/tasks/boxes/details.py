"""A detector's curves, its threshold, its mistakes, and the labels that it casts doubt on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.geometry import box_area
from pipeline.log import log
from pipeline.tasks.boxes.pairs import overlapping
from pipeline.tasks.boxes.voc import IOU, Matches, match
from pipeline.tasks.worst import GRID, LABEL_FAULT, Mistake, worst_images
from pipeline.types import Prediction, Truth

SIZES = 2.0 ** np.arange(-10, 0.5, 0.5)  # the edges of bins for objects, in shares of the longer side of their photo
TOUCHING = 0.1  # the IoU under which a box has nothing to do with a true one


def fit_threshold(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str], goal: str, target: float
) -> float | None:
    """Over all classes at an IoU of 0.5, and halfway to the next score, so that rounding moves no box across it."""
    matches = match(truths, predictions, classes)
    if not matches.hit.any():
        return None
    scores = np.unique(matches.scores[matches.hit | matches.false])[::-1]
    precision, recall, f1 = _figures(matches, scores)
    reached = {"f1": f1 == f1.max(), "precision": precision >= target, "recall": recall >= target}[goal]
    if not reached.any():
        values = precision if goal == "precision" else recall
        log.warning(f"no threshold gives a {goal} of {target} in validation; the nearest is {values.max():.3f}")
        reached = values == values.max()
    best = int(np.where(reached, recall if goal == "precision" else precision, -1).argmax())
    return float((scores[best] + np.append(scores, 0)[best + 1]) / 2)


def _figures(matches: Matches, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Precision, recall and F1."""
    scores = (np.sort(matches.scores[rows]) for rows in (matches.hit, matches.false))
    hits, false = (len(each) - np.searchsorted(each, thresholds) for each in scores)
    wanted, said = max(matches.counted.sum(), 1), hits + false
    return np.where(said > 0, hits / said.clip(1), 1), hits / wanted, 2 * hits / (said + wanted)


def details(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str], threshold: float
) -> dict[str, Any]:
    matches, curves = match(truths, predictions, classes), {}
    for label in matches.labels():
        recall, precision = matches.curve(label)
        curves[classes[label]] = np.append(precision, 0)[np.searchsorted(recall, GRID)].round(4).tolist()
    true, claim = _pairs(matches, matches.scores >= threshold)
    # With a row added for `no box`, whose class is the background.
    wanted, said = (np.append(boxes.label, len(classes)) for boxes in (matches.wanted, matches.found))
    counts = np.zeros((len(classes) + 1,) * 2, int)
    np.add.at(counts, (wanted[true], said[claim]), 1)
    wrong = wanted[true] != said[claim]
    mistakes = list(_mistakes(matches, true[wrong], claim[wrong], classes))
    faults = _label_faults(matches, true[wrong], claim[wrong], classes)
    tallies = defaultdict[int, Counter[str]](Counter)
    for mistake in mistakes:
        tallies[mistake.image][mistake.kind] += 1
    mistakes += [Mistake(fault["index"], LABEL_FAULT, fault["said"], fault["score"]) for fault in faults]
    files, names = [truth.file for truth in truths], ("precision", "recall", "f1")
    return {
        "curves": curves,
        "threshold": threshold,
        **{
            name: float(values[0]) for name, values in zip(names, _figures(matches, np.array([threshold])), strict=True)
        },
        "by_threshold": {
            name: values.round(4).tolist() for name, values in zip(names, _figures(matches, GRID), strict=True)
        },
        "confusion": {"names": [*classes, "background"], "counts": counts.tolist()},
        "sizes": _found_by_size(matches, true[(true >= 0) & ~wrong], truths),
        "label_faults": [fault | {"file": files[fault["index"]]} for fault in faults],
        "worst": worst_images(
            mistakes, files, lambda n: ", ".join(f"{count} {kind}" for kind, count in tallies[n].items())
        ),
    }


def outcomes(truth: Truth, prediction: Prediction, classes: list[str]) -> tuple[list[str], list[str]]:
    """For one image: whether each label was found, missed or ignored, and each answer right, false or ignored."""
    matches = match([truth], [prediction], classes)
    of_labels = ["missed" if is_counted else "ignored" for is_counted in matches.counted]
    of_answers = ["false" if is_counted else "ignored" for is_counted in matches.hit | matches.false]
    for true, claim in _pairs(matches, np.ones(len(of_answers), bool)).T:
        if min(true, claim) >= 0 and matches.wanted.label[true] == matches.found.label[claim]:
            of_labels[true], of_answers[claim] = "found", "right"
    return of_labels, of_answers


def _found_by_size(matches: Matches, found: np.ndarray, truths: Sequence[Truth]) -> dict[str, list[Any]]:
    """For each bin: its upper edge, the true boxes in it, and how many of those are among the rows `found`."""
    longer_sides = np.array([max(*truth.size, 1) for truth in truths])[matches.wanted.image]
    shares = np.sqrt(box_area(matches.wanted.corners)) / longer_sides
    counts, hits = (np.histogram(shares[rows], [0, *SIZES])[0].tolist() for rows in (matches.counted, found))
    return {"edges": SIZES.round(5).tolist(), "counts": counts, "found": hits}


def _pairs(matches: Matches, shown: np.ndarray) -> np.ndarray:
    """Rows of true and of found boxes, paired by overlap, those of one class first. -1 is no partner."""
    wanted, found = matches.wanted, matches.found
    true, claim, overlap = overlapping(wanted, found, IOU)
    free_true, free_found, pairs = matches.counted.copy(), shown & (matches.hit | matches.false), []
    for pair in np.lexsort((-overlap, wanted.label[true] != found.label[claim])):
        if free_true[true[pair]] and free_found[claim[pair]]:
            free_true[true[pair]] = free_found[claim[pair]] = False
            pairs.append((true[pair], claim[pair]))
    pairs += [(row, -1) for row in np.flatnonzero(free_true)] + [(-1, row) for row in np.flatnonzero(free_found)]
    return np.array(pairs, int).reshape(-1, 2).T


def _mistakes(matches: Matches, true: np.ndarray, claim: np.ndarray, classes: list[str]) -> Iterator[Mistake]:
    for true_row, claim_row in zip(true.tolist(), claim.tolist(), strict=True):
        boxes, row = (matches.found, claim_row) if true_row < 0 else (matches.wanted, true_row)
        kind = "false" if true_row < 0 else "missed" if claim_row < 0 else "wrong class"
        yield Mistake(int(boxes.image[row]), kind, classes[boxes.label[row]], 1.0)


def _label_faults(matches: Matches, true: np.ndarray, claim: np.ndarray, classes: list[str]) -> list[dict[str, Any]]:
    """A box on an object of another class, or where nothing is labelled, that outscores half of the right ones."""
    found, faults = matches.found, []
    sure = np.median(matches.scores[matches.hit]) if matches.hit.any() else np.inf
    touching = set(overlapping(matches.wanted, found, TOUCHING)[1].tolist())
    for true_row, row in zip(true.tolist(), claim.tolist(), strict=True):
        if row >= 0 and matches.scores[row] > sure and (true_row >= 0 or row not in touching):
            label = classes[matches.wanted.label[true_row]] if true_row >= 0 else None
            answer = {"said": classes[found.label[row]], "score": float(matches.scores[row])}
            faults.append(
                {"index": int(found.image[row]), "label": label, **answer, "box": found.corners[row].round().tolist()}
            )
    return sorted(faults, key=lambda fault: -fault["score"])
