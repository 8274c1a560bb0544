"""Which photos are most worth labelling: the doubtful and the unfamiliar, each unlike those that come before it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.imaging.near_duplicates import are_twins, twins_among

# A photo's distance from the nearest labelled one, as a multiple of the labelled ones' own: from usual to quite new.
FAMILIAR, UNFAMILIAR = 1.2, 1.8
LEAST_NEED = 0.05  # so that variety still orders the photos that the model is sure of


class Look(NamedTuple):
    """What is kept of one photo."""

    features: np.ndarray
    thumbnail: np.ndarray
    is_empty: bool  # it has no labels, or nothing was found in it
    doubt: float = 0.0


def priorities(photos: Sequence[Look], labelled: Sequence[Look]) -> np.ndarray:
    """From 0 to 1: what each photo would still teach once all of a higher priority are labelled. A copy has 0."""
    from sklearn.metrics import pairwise_distances

    features = _standardised([look.features for look in (*photos, *labelled)])
    own, known = features[: len(photos)], features[len(photos) :]
    thumbnails = np.array([look.thumbnail for look in photos])
    needs = LEAST_NEED + np.array([look.doubt for look in photos])
    nearest, reach = np.full(len(photos), np.inf), float(np.sqrt(own.var(0).sum()))
    if len(labelled) > 1:
        nearest = pairwise_distances(own, known).min(1)
        usual = np.median(np.partition(pairwise_distances(known), 1)[:, 1])
        novelty = np.interp(nearest / max(usual, 1e-9), [FAMILIAR, UNFAMILIAR], [0, 1])
        # Where nearly every labelled photo holds something, an empty answer has most likely missed it.
        missed = np.array([look.is_empty for look in photos]) * np.mean([not look.is_empty for look in labelled])
        needs += np.maximum(novelty, missed)
        needs[twins_among(thumbnails, np.array([look.thumbnail for look in labelled])) >= 0] = 0
        reach = float(np.median(nearest))
    return _in_turn(needs / (2 + LEAST_NEED), own, thumbnails, nearest, max(reach, 1e-9))


def _standardised(features: Sequence[np.ndarray]) -> np.ndarray:
    """A channel that hardly varies is not blown up to the size of the others."""
    rows = np.nan_to_num(np.array(features, np.float32))
    spread = rows.std(0)
    return (rows - rows.mean(0)) / (spread + 0.1 * spread.mean() + 1e-9)


def _in_turn(
    needs: np.ndarray, features: np.ndarray, thumbnails: np.ndarray, nearest: np.ndarray, reach: float
) -> np.ndarray:
    """Takes the neediest photo again and again. Each lessens the need of those that are within `reach` of it."""
    found, needs = np.zeros(len(needs)), needs.copy()
    while (gains := needs * np.minimum(nearest / reach, 1)).any():
        best = gains.argmax()
        found[best], needs[best] = gains[best], 0
        distances = np.linalg.norm(features - features[best], axis=1)
        nearest = np.minimum(nearest, distances)
        near = np.flatnonzero((needs > 0) & (distances < reach / 2))
        needs[near[are_twins(thumbnails[near], thumbnails[best])]] = 0
    return found
