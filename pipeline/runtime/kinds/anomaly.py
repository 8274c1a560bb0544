"""Anomaly detection's answers, from a map of anomaly scores. docs/manifest.md gives the steps."""

import cv2
import numpy as np

from ..image import Frame
from ..types import Answer, Arrays, PostProcess
from .kind import Kind
from .masks import STRIP_PIXELS, bilinear_weights

UNUSABLE_REASONS = ("dark", "bright", "blurred")  # in the order of the second output's margins


def upsample_heat(ratios: np.ndarray, frame: Frame) -> np.ndarray:
    """Return each pixel's heat, from 0 to 255 on a scale that never saturates, with the threshold at 128."""
    above, below, down = bilinear_weights(frame, 0, ratios.shape[0])
    left, right, across = bilinear_weights(frame, 1, ratios.shape[1])
    levels = 256 * ratios / (1 + ratios)
    wide = levels[:, left] + (levels[:, right] - levels[:, left]) * across
    heat = np.empty((len(down), len(across)), np.uint8)
    rows = max(STRIP_PIXELS // len(across), 1)
    for strip in (slice(top, top + rows) for top in range(0, len(heat), rows)):
        upper = wide[above[strip]]
        heat[strip] = np.minimum(upper + (wide[below[strip]] - upper) * down[strip, None], 255)
    return heat


def anomalous_regions(ratios: np.ndarray, frame: Frame) -> list[list[float]]:
    """Return the box of each group of touching cells that reach the threshold, the most anomalous first."""
    count, groups, stats, _ = cv2.connectedComponentsWithStats((ratios >= 1).astype(np.uint8))
    peaks = np.zeros(count)
    np.maximum.at(peaks, groups.astype(int), ratios)
    cells = stats[1:, :4].reshape(-1, 2, 2).cumsum(1)[np.argsort(-peaks[1:], kind="stable")]
    boxes = frame.to_photo(cells * np.divide(frame.input_size, ratios.shape)[::-1])
    return boxes.clip(0, [frame.size[1], frame.size[0]]).reshape(-1, 4).tolist()


def decode_anomaly(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    ratios = outputs[0][0].astype(np.float64).clip(0) / max(post["score_threshold"], 1e-6)
    has_margins = len(outputs) > 1 and outputs[1].shape == (len(UNUSABLE_REASONS), 1, 1)
    margins = outputs[1].ravel() if has_margins else ()
    unusable = next((reason for reason, margin in zip(UNUSABLE_REASONS, margins) if margin < 1), "")
    anomaly = max(float(ratios.max()), 1.0 if unusable else 0.0)  # so that it is never passed
    answer: Answer = {
        "labels": [post["classes"][1 if anomaly >= 1 else 0]],
        "scores": [max(anomaly, 1) / (1 + anomaly)],
        "anomaly": anomaly,
        "regions": anomalous_regions(ratios, frame),
        "heat": upsample_heat(ratios, frame),
    }
    if has_margins:
        answer["unusable"] = unusable
    return answer


def region_fingerprints(answer: Answer) -> list[list[float]]:
    reason = [("", *UNUSABLE_REASONS).index(answer["unusable"])] if "unusable" in answer else []
    return [[answer["anomaly"], len(answer["regions"]), *np.reshape(answer["regions"], (-1, 4)).sum(0), *reason]]


ANOMALY = Kind(
    "anomaly",
    ("anomaly",),
    decode_anomaly,
    object_fields=("scores",),
    image_fields=("heat",),
    fingerprints=region_fingerprints,
    thresholds=(4.5, 5.5, 3.5, 6.5),
)
