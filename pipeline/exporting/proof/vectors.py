"""Makes a bundle's test vectors, with the very infer.py whose steps the proof has checked."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.runtime.image import resize
from pipeline.runtime.kinds.kind import Kind
from pipeline.runtime.selftest import VECTORS_HEADER, Records, encode_names, track_sequence
from pipeline.runtime.tiles import tile_rectangles
from pipeline.types import Arrays, ImageSpec, PostProcess, Size

STRETCH = (1.25, 1.5)  # a photo's sides against the input's: unequal, so that it is padded or cropped
NOISE_TRIES = 8
SILENT_LOGIT, NEAR_LOGIT = -20.0, 0.05
NUM_OBJECTS, NUM_FRAMES = 14, 60  # of the tracking case


def make_cases(
    process: BundleProcess, kind: Kind, image: ImageSpec, post: PostProcess, sample: Arrays, real: Sequence[Arrays]
) -> list[Records]:
    """Return the test cases for a manifest's preprocessing (`image`, which may be empty) and decoding (`post`).

    `sample` is made up. The `real` samples only show what range the outputs have.
    """
    cases = [_photo_case(process, kind, image, sample)] if image else []
    size = _stretch(image["shape"]) if image else (1, 1, *sample[0].shape)[-2:]
    if kind.load_decoder:
        cases.append(_decoding_case(process, kind, [process.forward(sample)], size))
        with suppress(ProofError):  # a user's decoder need not take outputs that no input gives
            cases.append(_decoding_case(process, kind, [_outputs_like(list(map(process.forward, real)))], size))
    elif kind.object_fields:
        cases.append(_noise_case(process, kind, post, size))
    if "fitted_threshold" in post and "strides" in post:
        cases.append(_thresholds_case(process, post, size))
    if "boxes" in kind.object_fields:
        cases.append(_tracking_case())
    return [case for case in cases if case]


def serialise_vectors(post: PostProcess, cases: Sequence[Records]) -> bytes:
    records = (record for group in (encode_names(post), *cases) for record in group.items())
    return VECTORS_HEADER + b"".join(f"{name} {len(data)}\n".encode() + data for name, data in records)


def float_bytes(*arrays: np.ndarray | Sequence[float]) -> bytes:
    return b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)


def _photo_case(process: BundleProcess, kind: Kind, image: ImageSpec, sample: Arrays) -> Records:
    """Return the picture that a sample shows, with its input, its outputs and its answer."""
    size = _stretch(image["shape"])
    levels = sample[0].transpose(1, 2, 0) / image["scale"] + image["mean"]
    pixels = np.broadcast_to(levels.round().clip(0, 255).astype(np.uint8), (*levels.shape[:2], 3))
    photo = resize(np.ascontiguousarray(pixels[..., ::-1] if image["color"] == "BGR" else pixels), size)
    network_input = process.preprocess(photo)
    case = {"case": float_bytes([*size, 0]), "image": photo.tobytes(), "input": float_bytes(network_input)}
    outputs = process.forward([network_input])
    if not all(np.isfinite(output).all() for output in outputs):  # a model need not take every picture
        return case
    case["outputs"] = float_bytes(*outputs)
    if kind.object_fields or kind.load_decoder:
        case |= _decoding_case(process, kind, [outputs], size)
    return case


def _noise_case(process: BundleProcess, kind: Kind, post: PostProcess, size: Sequence[int]) -> Records:
    """Return a case of random outputs. They reach every level and tile, where a model's own may hold no object."""
    num_views = 1
    if "tile" in post:
        size = _stretch(post["tile"])
        num_views += len(tile_rectangles(size, post))
    for seed in range(NOISE_TRIES):
        rng = np.random.default_rng(seed)
        views = [_noise_outputs(post, rng) for _ in range(num_views)]
        if case := _decoding_case(process, kind, views, size):
            return case
    return {}


def _thresholds_case(process: BundleProcess, post: PostProcess, size: Sequence[int]) -> Records:
    """Return a case in which each class has one cell just above its own threshold, and one just below."""
    rng = np.random.default_rng(0)
    outputs = _noise_outputs(post, rng)
    for output in outputs[: len(post["strides"])]:
        output[4:] = SILENT_LOGIT
    logits = outputs[0][4:]
    for class_id, threshold in enumerate(np.clip(post["thresholds"], 1e-4, 1 - 1e-4)):
        for offset in (NEAR_LOGIT, -NEAR_LOGIT):  # in the middle, clear of the padding
            row, column = (rng.integers(side // 3, 2 * side // 3 + 1) for side in logits.shape[1:])
            logits[class_id, row, column] = np.log(threshold / (1 - threshold)) + offset
    answer = process.stable_answer([outputs], size, post["score_threshold"])
    case = {"case": float_bytes([*size, post["score_threshold"]]), "thresholds": float_bytes(post["thresholds"])}
    return {**case, "outputs": float_bytes(*outputs), **answer} if answer else {}


def _noise_outputs(post: PostProcess, rng: np.random.Generator) -> Arrays:
    # Positive, as a box's sides are, and with a long tail, so that the best scores lie well apart.
    outputs = [0.5 + rng.exponential(0.75, spec["dims"]).astype("f4") for spec in post["outputs"]]
    if "strides" in post:  # what follows a detector's maps has either sign
        num_levels = len(post["strides"])
        outputs[num_levels:] = [output - 1.25 for output in outputs[num_levels:]]
    return outputs


def _outputs_like(real: Sequence[Arrays]) -> Arrays:
    """Return random outputs in each channel's real range. They hold objects where a drawn picture may hold none."""
    rng, outputs = np.random.default_rng(0), []
    for batch in map(np.stack, zip(*real, strict=True)):
        axes = (0, *range(2, batch.ndim))
        low, high = batch.min(axes, keepdims=True)[0], batch.max(axes, keepdims=True)[0]
        outputs.append((low + (high - low) * rng.random(batch.shape[1:])).astype("f4"))
    return outputs


def _decoding_case(process: BundleProcess, kind: Kind, views: list[Arrays], size: Sequence[int]) -> Records:
    """Return those outputs with their answer; or nothing, if no threshold makes that answer stable."""
    for threshold in kind.thresholds:
        if answer := process.stable_answer(views, size, threshold):
            outputs = float_bytes(*(output for view in views for output in view))
            return {"case": float_bytes([*size, threshold]), "outputs": outputs, **answer}
    return {}


def _stretch(size: Sequence[int]) -> Size:
    return round(size[0] * STRETCH[0]), round(size[1] * STRETCH[1])


def _tracking_case() -> Records:
    """Return a case where objects of two classes cross and meet, and some are missed, weak, mislabelled or doubled."""
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([0.04, 0.13, 0.5], NUM_FRAMES, p=[0.3, 0.6, 0.1]))
    midpoints = rng.uniform([120, 20], [220, 220], (NUM_OBJECTS, 2))
    velocities = rng.uniform([-90, -20], [90, 20], (NUM_OBJECTS, 2))
    half_sizes = rng.uniform(8, 20, (NUM_OBJECTS, 2))
    midpoint_times = rng.uniform(0, times[-1], NUM_OBJECTS)
    rows = []
    for seconds in times:
        for index in np.flatnonzero(np.abs(seconds - midpoint_times) < 2):
            centre = midpoints[index] + velocities[index] * (seconds - midpoint_times[index])
            for copy in range(rng.choice(3, p=[0.15, 0.75, 0.1])):
                box = np.concatenate([centre - half_sizes[index], centre + half_sizes[index]]) + rng.normal(0, 1, 4)
                label = (index + copy + (rng.random() < 0.2)) % 2
                rows.append([seconds, label, 1 - 0.95 * rng.random() ** 2.5, *box])
    case = {
        "case": float_bytes([240, 320, 0.5]),  # height, width and threshold
        "sequence": float_bytes(np.array(rows)),
        "line": float_bytes([160, 30, 150, 170]),
        "zone": float_bytes([200, 20, 310, 40, 290, 230, 240, 120, 190, 200]),
    }
    return case | track_sequence(case)
