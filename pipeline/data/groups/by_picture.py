"""Relating photos by what they show. Each function returns pairs of photos.

Likeness alone proves little, since all of a fixed camera's frames and all good parts look alike. So a pair must stand
out from the photos around it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.data.groups.by_name import MAX_SHOTS
from pipeline.data.groups.grouping import connected_groups, members_of
from pipeline.imaging.gallery import Gallery


class TwinTest(NamedTuple):
    max_ratio: float  # of the twins' distance to that of other photos
    min_correlation: float  # two plain photos are near whatever they show


# A twin is held against a photo's farther neighbours. In a long burst those are twins too, so also against strangers.
NEAR, FAR = TwinTest(0.5, 0.75), TwinTest(0.25, 0.95)
LOOSE, STILL_FOOTAGE_SHARE = TwinTest(0.85, 0.75), 0.25  # where so many photos have a twin, the rest are frames too
TWIN_RANKS, CONTROL_RANKS, STRANGERS = 5, 16, 7


class Search(NamedTuple):
    """How hard to look for photos that overlap."""

    ranks: int  # the neighbours of each photo that are tried
    patience: int  # the pairs in a row that may fail before the next rank is tried
    min_spread: float  # of the matching features. Two boats of one make span less


QUICK, THOROUGH = Search(8, 100, 0.04), Search(128, 300, 0.0)
MAX_ALIGNED_PAIRS, MAX_ALIGNED_PHOTOS = 40_000, 4000  # these bound the time, however many photos there are
MIN_MOTION = 3  # pixels, under which the camera stood still
MIN_STILL_SPREAD = 0.15  # for a camera that stood still. A watermark or a strip of text spans less
MIN_LARGE = 20  # photos, from which a group may be a common subject or a fixed view, if it has that share of a class
SUBJECT_SHARE, VIEW_SHARE = 0.5, 0.1
SUBJECT_PROBES, SUBJECT_OVERLAP = 50, 0.35  # random pairs, and the share of them that overlap

FOOTAGE_SHARE, MOVING_SHARE = 0.7, 0.15  # of photos with a relative, and with one that lies elsewhere in the picture
JOINED_SHARE = 0.1  # of the pairs of groups that could join, in one round
LOOK_RANKS, MIN_AFFINITY, MAX_LOOK_SHARE = 8, 0.1, 0.3


def link_twins(gallery: Gallery, strata: np.ndarray, near_test: TwinTest = NEAR) -> np.ndarray:
    """Link the photos whose pixels are far nearer to each other's than to those of the others of their class."""
    links, limits = [np.zeros((0, 2), int)], np.zeros(len(strata))
    for members in members_of(strata):
        photos = members[gallery.is_readable[members]]
        if len(photos) <= TWIN_RANKS:
            continue
        neighbours = gallery.neighbours(photos, CONTROL_RANKS).T
        strangers = np.random.default_rng(0).choice(photos, (STRANGERS, len(photos)))
        near, far = ([gallery.pixel_distances(photos, row) for row in rows] for rows in (neighbours[-4:], strangers))
        pairs = np.column_stack([np.tile(photos, TWIN_RANKS), neighbours[:TWIN_RANKS].ravel()])
        distances = gallery.pixel_distances(*pairs.T)
        for test, usual in ((near_test, np.min(near, 0)), (FAR, np.quantile(far, 0.7, 0))):
            limits[photos] = test.max_ratio * usual
            close = pairs[distances < limits[pairs].min(1)]
            links.append(close[gallery.correlations(*close.T) >= test.min_correlation])
    return np.unique(np.sort(np.vstack(links), 1), axis=0)


def link_overlaps(gallery: Gallery, known: np.ndarray, search: Search) -> np.ndarray:
    """Link the photos that show the same scene, in a pan, a crop or a zoom. `known` has the links found so far."""
    from scipy.cluster.hierarchy import DisjointSet

    photos, groups = np.flatnonzero(gallery.is_readable), connected_groups(known, len(gallery.is_readable)).tolist()
    joined, links, aligned, budget = DisjointSet(groups), [], set[int](), MAX_ALIGNED_PAIRS
    for others in gallery.neighbours(photos, search.ranks).T:
        misses, closest_first = 0, np.argsort(gallery.distances(photos, others), kind="stable")
        for one, other in np.sort([photos, others], 0).T[closest_first].tolist():
            if misses == search.patience or not budget or len(aligned) >= MAX_ALIGNED_PHOTOS:
                break
            if joined.connected(groups[one], groups[other]):
                continue
            budget, misses = budget - 1, misses + 1
            aligned |= {one, other}
            found = gallery.align(one, other)
            if found and found.spread >= (search.min_spread if found.motion >= MIN_MOTION else MIN_STILL_SPREAD):
                joined.merge(groups[one], groups[other])
                links.append((one, other))
                misses = 0
    return np.array(links, int).reshape(-1, 2)


def is_moving_footage(gallery: Gallery, by_files: np.ndarray, twins: np.ndarray, overlaps: np.ndarray) -> bool:
    """Return whether the photos are a moving camera's frames, with names that don't say so."""
    count, moving = len(gallery.is_readable), np.setdiff1d(overlaps[_has_moved(gallery, overlaps)], by_files)
    groups = connected_groups(np.vstack([by_files, twins, overlaps]), count)
    sizes = np.bincount(groups)[groups]
    has_clips = np.mean(sizes > 1) >= FOOTAGE_SHARE and np.mean(sizes > MAX_SHOTS) >= MOVING_SHARE  # not just bursts
    return bool(has_clips and len(moving) >= MOVING_SHARE * count)


def drop_common_subjects(gallery: Gallery, strata: np.ndarray, twins: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """Drop the overlaps among most of a class if any two overlap: they show one kind of part, as new photos will."""
    is_kept = np.ones(len(overlaps), bool)
    for members, is_inside in _large_groups(strata, twins, overlaps, SUBJECT_SHARE):
        probes = np.random.default_rng(0).choice(members, (SUBJECT_PROBES, 2)).tolist()
        is_kept[is_inside] = np.mean([gallery.align(*pair) is not None for pair in probes]) < SUBJECT_OVERLAP
    return overlaps[is_kept]


def drop_fixed_views(gallery: Gallery, strata: np.ndarray, twins: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """Drop the overlaps in a large group whose camera stands still: its view is shared by all that it will ever see."""
    is_kept = np.ones(len(overlaps), bool)
    for _, is_inside in _large_groups(strata, twins, overlaps, VIEW_SHARE):
        is_kept[is_inside] = _has_moved(gallery, overlaps[is_inside]).mean() >= 0.5
    return overlaps[is_kept]


def _large_groups(
    strata: np.ndarray, twins: np.ndarray, overlaps: np.ndarray, min_share: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the members of each group that has that share of a class, and whether each overlap lies inside it."""
    groups, stratum_sizes = connected_groups(np.vstack([twins, overlaps]), len(strata)), np.bincount(strata).clip(1)
    for members in members_of(groups, min_size=MIN_LARGE):
        shares = np.bincount(strata[members], minlength=len(stratum_sizes)) / stratum_sizes
        is_inside = groups[overlaps[:, 0]] == groups[members[0]]
        if shares.max() >= min_share and is_inside.any():
            yield members, is_inside


def _has_moved(gallery: Gallery, overlaps: np.ndarray) -> np.ndarray:
    alignments = (gallery.align(one, other) for one, other in overlaps.tolist())
    return np.array([found is not None and found.motion >= MIN_MOTION for found in alignments], bool)


def link_neighbours(gallery: Gallery) -> np.ndarray:
    """Link each photo with those that look most like it: first all with their nearest, then with their next."""
    photos = np.flatnonzero(gallery.is_readable)
    neighbours = gallery.neighbours(photos, LOOK_RANKS)
    return np.column_stack([np.tile(photos, neighbours.shape[1]), neighbours.T.ravel()])


def link_lookalikes(gallery: Gallery, known: np.ndarray) -> np.ndarray:
    """Join pieces of footage that look alike. A camera that moves fast leaves neighbouring frames with no overlap.

    A group joins another if enough of its frames' nearest neighbours lie there.
    """
    pairs, count = link_neighbours(gallery), len(gallery.is_readable)
    weights = 1 / (1 + np.arange(len(pairs)) // gallery.is_readable.sum())  # by rank
    links = known
    while True:
        groups = connected_groups(links, count)
        sizes, ends = np.bincount(groups), np.sort(groups[pairs], 1)
        volumes = np.bincount(ends.ravel(), weights.repeat(2), len(sizes))
        codes, nearest_pairs, inverse = np.unique(ends @ [len(sizes), 1], return_index=True, return_inverse=True)
        one, other = np.divmod(codes, len(sizes))
        can_join = (one != other) & (sizes[one] + sizes[other] <= MAX_LOOK_SHARE * count)
        affinity = can_join * np.bincount(inverse, weights) / np.minimum(volumes[one], volumes[other])
        best_first = [row for row in np.argsort(-affinity, kind="stable") if affinity[row] >= MIN_AFFINITY]
        if not best_first:
            return links[len(known) :]
        joined, new = set[int](), []
        # In a round a group joins once, since its affinities then change.
        for row in best_first[: math.ceil(JOINED_SHARE * len(best_first))]:
            if joined.isdisjoint((one[row], other[row])):
                joined |= {one[row], other[row]}
                new.append(pairs[nearest_pairs[row]])
        links = np.vstack([links, *new])
