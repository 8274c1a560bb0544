"""The input that a bundle's self-test runs. It is drawn here, since a bundle goes where the user's photos must not."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from pipeline.exporting.proof.compare import is_well_conditioned, to_range
from pipeline.exporting.proof.job import Reference
from pipeline.types import Arrays

NUM_PICTURES, NUM_SHAPES = 6, 12
USUAL_SAMPLES = 2
BEST_SIZE = 1.5  # of the outputs, against their usual size. Within this factor of that will do


def make_self_test_input(samples: Sequence[Arrays], reference: Reference) -> Arrays:
    """Return a made-up sample in the real ones' range, whose outputs are as large as theirs or a little larger.

    A self-test's limits are relative, so rounding would fail outputs near zero, and fp16 would fail very large ones.
    """
    rng = np.random.default_rng(0)
    usual = np.mean([_output_sizes(sample, reference) for sample in samples[:USUAL_SAMPLES]], 0)
    # For a model that rejects every picture: a real sample's values, in an order that shows nothing.
    best = [rng.permutation(array.ravel()).reshape(array.shape) for array in samples[0]]
    best_distance = math.inf
    for candidate in _candidates(samples, rng):
        if not is_well_conditioned(candidate, reference, rng):
            continue
        distance = np.abs(np.log(_output_sizes(candidate, reference) / (BEST_SIZE * usual))).max()
        if distance < best_distance:
            best, best_distance = candidate, distance
        if distance <= math.log(BEST_SIZE):
            break
    return best


def _output_sizes(sample: Arrays, reference: Reference) -> np.ndarray:
    return np.array([np.linalg.norm(output.astype(np.float64)) for output in reference.run(sample)]) + 1e-12


def _candidates(samples: Sequence[Arrays], rng: np.random.Generator) -> Iterator[Arrays]:
    batches = [np.stack(arrays) for arrays in zip(*samples, strict=True)]
    for _ in range(NUM_PICTURES):
        yield [to_range(draw_picture(batch.shape[1:], rng), batch) for batch in batches]


def draw_picture(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Return values from 0 to 1 with what a photo has: colours, hard edges, and texture at every scale.

    The last two axes are its rows and columns. No part is flat, since equal scores could be ranked either way.
    """
    *planes, height, width = (1, 1, *shape)
    channels = math.prod(planes)
    picture = np.full((channels, height, width), 0.5)
    for _ in range(NUM_SHAPES):
        mask = np.zeros((height, width), np.uint8)
        centre, sides = rng.random(2) * (width, height), rng.uniform(0.1, 0.5, 2) * (width, height)
        cv2.ellipse(mask, (centre.tolist(), sides.tolist(), rng.uniform(0, 180)), (1,), cv2.FILLED)
        picture[:, mask > 0] = rng.uniform(0.1, 0.9, (channels, 1))
    for plane in picture:
        for cells in (4, 16, 64, max(height, width)):
            noise = rng.normal(0, 0.15 / math.sqrt(cells), (min(cells, height), min(cells, width)))
            plane += cv2.resize(noise, (width, height))
    return picture.clip(0, 1).reshape(shape)
