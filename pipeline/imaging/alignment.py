"""Whether two photos show the same thing: local features align them, and their pixels then tell a copy."""

from typing import NamedTuple

import cv2
import numpy as np

SIDE = 200  # photos are compared at this side's square, in pixels
MAX_FEATURES, MAX_MATCHES = 300, 60
MIN_INLIERS = 9  # unrelated photos seldom reach 6
MIN_COPIED_SHARE = 0.5
MAX_OFFSET = 40  # in grey levels, by which a copy may be brighter or darker
MAX_DIFFERENCE = 16  # in grey levels, anywhere in a copy: an object that has come, gone or moved makes more
BORDER = 4  # pixels along a copy's edge, where resampling differs


class Features(NamedTuple):
    points: np.ndarray
    descriptors: np.ndarray


class Alignment(NamedTuple):
    matrix: np.ndarray  # 2x3: the shift, turn and zoom that lay one photo on the other
    spread: float  # the share of the photo that the matching features span
    motion: float  # how far they moved, in pixels at the working size


def to_working_size(rgb: np.ndarray) -> np.ndarray:
    scale = SIDE / np.sqrt(rgb.shape[0] * rgb.shape[1])
    size = max(round(rgb.shape[1] * scale), 1), max(round(rgb.shape[0] * scale), 1)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def find_features(rgb: np.ndarray) -> Features:
    """Return the ORB features of a photo at its working size."""
    grey = cv2.createCLAHE(3, (4, 4)).apply(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    orb = cv2.ORB.create(MAX_FEATURES, nlevels=5, edgeThreshold=15, patchSize=21, fastThreshold=10)
    keypoints, descriptors = orb.detectAndCompute(grey, None) if min(grey.shape) > 30 else ((), None)
    return Features(np.array([keypoint.pt for keypoint in keypoints], np.float32), np.asarray(descriptors))


def align(one: Features, other: Features) -> Alignment | None:
    """Return how one photo lies on the other, by RANSAC, or None if too few of their features agree."""
    if min(len(one.points), len(other.points)) < MIN_INLIERS:
        return None
    start, end = _match(one, other)
    if len(start) < MIN_INLIERS:
        return None
    matrix, is_inlier = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=5, maxIters=200)
    if matrix is None or not 0.5 < np.hypot(*matrix[0, :2]) < 2:
        return None
    start, end = start[is_inlier.ravel() > 0], end[is_inlier.ravel() > 0]
    places = {(x // 8, y // 8) for x, y in start.tolist()}  # one corner is found at several scales
    if len(places) < MIN_INLIERS:
        return None
    motion = np.median(np.linalg.norm(end - start, axis=1))
    return Alignment(matrix, cv2.contourArea(cv2.convexHull(start)) / SIDE**2, float(motion))


def _match(one: Features, other: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return the points, in each photo, of the best features that are each other's nearest by Hamming distance."""
    first, second = (np.unpackbits(side.descriptors, axis=1) - np.float32(0.5) for side in (one, other))
    similarity = first @ second.T
    nearest = similarity.argmax(1)
    mutual = np.flatnonzero(similarity.argmax(0)[nearest] == np.arange(len(nearest)))
    best = mutual[np.argsort(-similarity[mutual, nearest[mutual]], kind="stable")[:MAX_MATCHES]]
    return one.points[best], other.points[nearest[best]]


def is_copy(one: np.ndarray, other: np.ndarray, matrix: np.ndarray | None = None) -> bool:
    """Return whether two photos differ nowhere but in size, brightness and compression.

    With an alignment's matrix, only the part that both show is compared, so that a crop is a copy too.
    """
    size = other.shape[1], other.shape[0]
    if matrix is None:
        moved, is_shared = cv2.resize(one, size, interpolation=cv2.INTER_AREA), np.ones(other.shape[:2], bool)
    else:
        moved = cv2.warpAffine(one, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        covered = cv2.warpAffine(np.ones(one.shape[:2], np.uint8), matrix, size, flags=cv2.INTER_NEAREST)
        is_shared = cv2.erode(covered, np.ones((2 * BORDER + 1,) * 2, np.uint8)) > 0
    if is_shared.mean() < MIN_COPIED_SHARE:
        return False
    blur = 2 if matrix is None else 3  # an alignment can be a pixel off
    first, second = (_smooth(image, blur)[is_shared] for image in (moved, other))
    gain = np.clip(second[:, 0].std() / max(first[:, 0].std(), 1), 0.8, 1.25)
    difference = gain * first - second
    difference[:, 0] -= np.clip(difference[:, 0].mean(), -MAX_OFFSET, MAX_OFFSET)
    return bool(np.abs(difference).max() <= MAX_DIFFERENCE)


def _smooth(rgb: np.ndarray, sigma: float) -> np.ndarray:
    """Return blurred luma and chroma. JPEG keeps less of the chroma, so that is blurred more."""
    pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb).astype(np.float32) - np.float32(128)
    return np.dstack([cv2.GaussianBlur(pixels[..., n], (0, 0), sigma * (2 if n else 1)) for n in range(3)])
