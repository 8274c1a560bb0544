"""Fitting an inspector, and scoring each photo by a model that has not seen it. Its memory has a fixed limit."""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from pipeline.data.groups.by_name import MAX_SHOTS
from pipeline.data.groups.grouping import Grouping
from pipeline.data.protocol import LabelledDataset, is_built_in
from pipeline.log import log
from pipeline.progress import progress_bar
from pipeline.tasks.anomaly.photos import Photo, SeenPhoto, Viewer, all_views

FOLDS = 4
# The pictures of good parts that are fitted on. Each photo gives a few views, and more if there are few photos.
WANTED_VIEWS, MAX_VIEWS, MAX_GOOD_BYTES = 400, 1200, 768 * 2**20
VIEWS, MOST_VIEWS, MIN_PHOTOS = 3, 8, 8
MAX_DEFECT_BYTES = 256 * 2**20
MAX_HELD_OUT, MAX_ODDEST = 2000, 12
# Faulty photos that slipped in would get clusters of their own, and so teach that their defect is normal. A bank of few
# clusters has none to spare for them, and shows them up.
SCREENING_CLUSTERS, SUSPECT_SHARE = 32, 0.1


class Relations(NamedTuple):
    """Which of a dataset's photos are shots of one part, or frames of one video."""

    positions: Mapping[str, int]  # of each file. Empty if the photos have no names
    grouping: Grouping

    @classmethod
    def of(cls, data: LabelledDataset | None) -> "Relations":
        if data is None or not is_built_in(data):
            return cls({}, Grouping.unrelated(0))
        return cls({file: position for position, file in enumerate(data.files())}, data.grouping())

    def among(self, photos: Sequence[SeenPhoto]) -> Grouping:
        if not all(photo.name in self.positions for photo in photos):
            return Grouping.unrelated(len(photos))
        return self.grouping.take([self.positions[photo.name] for photo in photos])

    def loners(self) -> set[str]:
        """Return the files that are related to no other."""
        groups = self.grouping.groups
        is_alone = (np.bincount(groups)[groups] == 1) & ~self.grouping.is_stretch
        return {file for file, position in self.positions.items() if is_alone[position]}


class Parts(NamedTuple):
    photos: list[SeenPhoto]
    grouping: Grouping

    def folds(self) -> np.ndarray:
        return self.grouping.deal(FOLDS)

    def one_for_each(self, scores: np.ndarray) -> list[float]:
        """Return the scores that count. A part's other shots would count it again, but a video's frames all count."""
        grouping = self.grouping.at_least(FOLDS)
        counts = grouping.is_stretch
        counts[np.unique(grouping.subjects(MAX_SHOTS), return_index=True)[1]] = True
        return scores[counts].tolist()


class UnseenScores(NamedTuple):
    """Each photo's score in each view, from a model that was fitted without it: an array of (photos, views)."""

    good: np.ndarray
    faulty: np.ndarray

    def separation(self) -> float:
        """Return the AUROC."""
        return float((self.faulty.reshape(-1, 1) > self.good.reshape(1, -1)).mean()) if self.faulty.size else 0.0


def fit_inspector(
    viewer: Viewer, good: Iterable[Photo], count: int, relations: Relations, faulty: Iterable[Photo], kin: Relations
) -> dict[str, Any]:
    """Fit the viewer's model on `count` good photos, and on any faulty ones, whose relations are `kin`.

    Return the scores of `held_out` good parts and of `defects`, and the `oddest` good photos as [score, name].
    """
    model, good = viewer.model, iter(good)
    seen = _see_some(viewer, good, min(max(math.ceil(WANTED_VIEWS / count), VIEWS), MOST_VIEWS), MAX_GOOD_BYTES)
    examples = _see_some(viewer, faulty, MOST_VIEWS, MAX_DEFECT_BYTES)
    parts, defects = Parts(seen, relations.among(seen)), Parts(examples, kin.among(examples))

    is_trusted = _screen(model, seen)
    plain, taught = _cross_validate(model, parts, is_trusted, defects)

    trusted = list(compress(seen, is_trusted))
    model.fit_good(all_views(trusted), all_views(seen))
    model.light.fit_limits(torch.cat([photo.readings for photo in trusted]), evens_new_light=viewer.augment.COLOR > 0)
    scores = plain
    if taught and taught.separation() > plain.separation():
        log.info(
            f"The examples raise AUROC in cross-validation from {plain.separation():.3f} to {taught.separation():.3f}."
        )
        model.fit_defects(all_views(trusted), all_views(examples))
        scores = taught
    elif examples:
        reason = "they add nothing in cross-validation" if taught else f"that takes {FOLDS} faulty parts"
        log.info(f"The model doesn't learn from the examples, since {reason}.")

    # A good part is to pass in every view.
    held_out = parts.one_for_each(scores.good[:, :VIEWS].max(1))
    oddest = list(zip(scores.good[:, 0].tolist(), (photo.name for photo in seen), strict=True))
    loners = relations.loners()
    for photo in good:  # those that there was no room for
        sets_threshold = len(held_out) < MAX_HELD_OUT and (photo.name in loners or not relations.positions)
        (view_scores,) = _score(model, [viewer.see(photo, VIEWS if sets_threshold else 1)])
        held_out += [float(view_scores.max())] * sets_threshold
        oddest = heapq.nlargest(MAX_ODDEST, [*oddest, (float(view_scores[0]), photo.name)])
    return {
        "held_out": held_out,
        "defects": defects.one_for_each(np.median(scores.faulty, 1)) if examples else [],
        "oddest": list(map(list, heapq.nlargest(MAX_ODDEST, oddest))),
    }


def _see_some(viewer: Viewer, photos: Iterable[Photo], num_views: int, max_bytes: int) -> list[SeenPhoto]:
    """Take photos from the front for as long as their features fit."""
    seen = []
    for photo in islice(photos, MAX_VIEWS // num_views):
        seen.append(viewer.see(photo, num_views))
        size = num_views * sum(patches.nbytes for patches in seen[0].features[0])
        if len(seen) >= max(max_bytes // size, MIN_PHOTOS):
            break
    return seen


def _score(model: Any, photos: Iterable[SeenPhoto]) -> np.ndarray:
    return np.array([[float(model.scores(model.loaded(view)).max()) for view in photo.features] for photo in photos])


def _screen(model: Any, photos: list[SeenPhoto]) -> np.ndarray:
    """Return whether the banks may learn from each photo: all but the oddest."""
    model.fit_good(all_views(photos), all_views(photos), SCREENING_CLUSTERS)
    ranks = np.argsort(np.argsort(-_score(model, photos).mean(1)))
    return ranks >= int(SUSPECT_SHARE * len(photos))


def _cross_validate(
    model: Any, parts: Parts, is_trusted: np.ndarray, defects: Parts
) -> tuple[UnseenScores, UnseenScores | None]:
    """Return the scores without the model's head and, if there are enough defects to teach it, with it."""
    shapes = (len(parts.photos), len(parts.photos[0].features)), (len(defects.photos), MOST_VIEWS)
    plain, taught = (UnseenScores(*map(np.zeros, shapes)) for _ in range(2))
    can_teach = defects.grouping.count >= FOLDS
    good_folds, defect_folds = parts.folds(), defects.folds()

    def score_fold(scores: UnseenScores, fold: int) -> None:
        for table, photos, folds in zip(
            scores, (parts.photos, defects.photos), (good_folds, defect_folds), strict=True
        ):
            table[folds == fold] = _score(model, compress(photos, folds == fold)).reshape(-1, table.shape[1])

    with progress_bar("cross-validate", FOLDS) as advance:
        for fold in range(FOLDS):
            is_unseen = (good_folds == fold) | parts.grouping.gap_around(good_folds == fold)
            fitted = all_views(compress(parts.photos, is_trusted & ~is_unseen))
            model.fit_good(fitted, all_views(compress(parts.photos, ~is_unseen)))
            score_fold(plain, fold)
            if can_teach:
                model.fit_defects(fitted, all_views(compress(defects.photos, defect_folds != fold)))
                score_fold(taught, fold)
            advance()
    return plain, taught if can_teach else None
