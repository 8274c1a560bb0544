"""Choosing the input size: its proportions from the photos, and its area from the objects' sizes."""

from collections.abc import Sequence

import numpy as np

from pipeline.types import TrainingSizes

USUAL_SIZE = [320, 320]
GOOD_SIDE = 32  # in the input's pixels. An object of less spans under four cells of the finest map
SMALL_QUANTILE = 0.25  # the objects that the area is chosen for
MAX_GROWTH = 2.0  # of the area, and so of the time
MIN_ENLARGEMENT = 1.15  # a tenth gained nothing on three datasets, and shrinks the photos of another shape


def choose_input_size(sizes: TrainingSizes, usual: Sequence[int], step: int) -> list[int]:
    """Return a height and width in multiples of `step`, with from once to twice the area of the `usual` size."""
    area = usual[0] * usual[1]
    growth = (GOOD_SIDE / small_object_side(sizes, _best_shape(sizes.photos, area, step))) ** 2
    best = _best_shape(sizes.photos, area * float(np.clip(growth, 1, MAX_GROWTH)), step)
    enlargements = _scales(sizes.photos, best) / _scales(sizes.photos, usual)
    return best if np.log(enlargements).mean() >= np.log(MIN_ENLARGEMENT) else list(usual)


def small_object_side(sizes: TrainingSizes, input_size: Sequence[int]) -> float:
    """Return the side, in the input's pixels, that a quarter of the objects are under. With no objects, infinity."""
    sides = sizes.object_sides * _scales(sizes.photos, input_size)[sizes.photo_of_object]
    return max(float(np.quantile(sides, SMALL_QUANTILE)), 1.0) if len(sides) else np.inf


def describe_input_size(sizes: TrainingSizes, chosen: Sequence[int], usual: Sequence[int]) -> str:
    """Say why that size was chosen, and what it costs."""
    cost, names = chosen[0] * chosen[1] / (usual[0] * usual[1]), ["x".join(map(str, size)) for size in (chosen, usual)]
    if names[0] == names[1]:
        return f"The input is {names[0]}, which suits the photos; --input-size sets another."
    reason = "the photos' shape"
    if cost > 1:
        reason += f" and small objects (a quarter are under {small_object_side(sizes, chosen):.0f} pixels even so)"
    return f"The input is {names[0]}, for {reason}: {cost:.1f} times the work of --input-size {names[1]}."


def _scales(photos: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return the scale at which each photo fits an input of that size."""
    return (size / photos).min(1)


def _best_shape(photos: np.ndarray, area: float, step: int) -> list[int]:
    """Return the size within that area at which the photos are largest, on a geometric average."""
    cells = max(int(area / step**2), 1)
    shapes, counts = np.unique(photos, axis=0, return_counts=True)

    def merit(size: list[int]) -> tuple[float, int]:
        log_scale = np.average(np.log(_scales(shapes, size)), weights=counts)
        return round(float(log_scale), 6), -size[0] * size[1]

    sizes = ([rows * step, columns * step] for rows in range(1, cells + 1) for columns in range(1, cells // rows + 1))
    return max(sizes, key=merit)
