"""Choosing which of many photos or frames are worth labelling."""

import warnings
from collections.abc import Iterable

import cv2
import numpy as np

from pipeline.imaging import descriptors

COMPARED_SIDE = 96  # of the grey copies in which a change is looked for
CHANGED_LEVELS, MIN_CHANGED_SHARE = 20, 0.002  # of those copies' pixels
MAX_CLUSTERED = 20_000


def pick_varied(pictures: Iterable[np.ndarray], count: int, seed: int) -> list[int]:
    """Return the places of up to that many RGB pictures: the most typical one of each cluster of look-alikes.

    The oddest pictures would be more varied, but teach less of what a model will mostly see.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    described, changed, last_changed = [], [], None
    for place, pixels in enumerate(pictures):
        small = cv2.resize(pixels, (COMPARED_SIDE, COMPARED_SIDE), interpolation=cv2.INTER_AREA)
        grey = small.mean(2, dtype=np.float32)
        grey -= np.median(grey)  # an exposure changes that
        if last_changed is None or (np.abs(grey - last_changed) > CHANGED_LEVELS).mean() >= MIN_CHANGED_SHARE:
            changed.append(place)
            last_changed = grey
        thumbnail = cv2.resize(small, (descriptors.SIDE, descriptors.SIDE), interpolation=cv2.INTER_AREA)
        described.append(descriptors.describe(thumbnail[None])[0])
    if len(described) <= count:
        return list(range(len(described)))

    places = np.array(changed if len(changed) >= count else range(len(described)))
    places = places[:: len(places) // max(MAX_CLUSTERED, 2 * count) + 1]
    embeddings = descriptors.embed(np.array([described[place] for place in places]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # equal pictures leave some clusters empty
        clusters = KMeans(count, n_init=3, random_state=seed).fit(embeddings)
    distances = np.linalg.norm(embeddings - clusters.cluster_centers_[clusters.labels_], axis=1)
    nearest_first = np.argsort(distances, kind="stable")
    _, firsts = np.unique(clusters.labels_[nearest_first], return_index=True)
    return sorted(places[nearest_first[firsts]].tolist())
