"""Makes a bundle's test vectors, with the very infer.py whose steps the proof has checked."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.sequence import sequence_case
from pipeline.runtime.image import resize
from pipeline.runtime.kinds.kind import Kind
from pipeline.runtime.tiles import tiles
from pipeline.runtime.vectors import VECTORS_HEAD, Records, name_records
from pipeline.types import Arrays, ImageSpec, PostProcess, Size

STRETCH = (1.25, 1.5)  # a photo's sides against the input's: unequal, so that it is padded or cropped
NOISE_TRIES = 8


def make_cases(child: Child, kind: Kind, image: ImageSpec, post: PostProcess, sample: Arrays) -> list[Records]:
    """`image` is the manifest's preprocessing, or empty, and `post` its decoding."""
    cases = [_photo_case(child, kind, image, sample)] if image else []
    size = _stretched(image["shape"]) if image else (1, 1, *sample[0].shape)[-2:]
    if kind.load_decoder:
        cases += _decoding_case(child, kind, [child.forward(sample)], size)
    elif kind.object_fields:
        cases += next(filter(None, _noise_cases(child, kind, post, size)), [])
    if "boxes" in kind.object_fields:
        cases.append(sequence_case())
    return cases


def serialise_vectors(post: PostProcess, cases: Sequence[Records]) -> bytes:
    records = (record for group in (name_records(post), *cases) for record in group.items())
    return VECTORS_HEAD + b"".join(f"{name} {len(data)}\n".encode() + data for name, data in records)


def as_floats(*arrays: np.ndarray) -> bytes:
    return b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)


def _photo_case(child: Child, kind: Kind, image: ImageSpec, sample: Arrays) -> Records:
    """All four steps, for the picture that a test sample shows."""
    size = _stretched(image["shape"])
    levels = sample[0].transpose(1, 2, 0) / image["scale"] + image["mean"]
    pixels = np.broadcast_to(levels.round().clip(0, 255).astype(np.uint8), (*levels.shape[:2], 3))
    photo = resize(np.ascontiguousarray(pixels[..., ::-1] if image["color"] == "BGR" else pixels), size)
    network_input = child.preprocess(photo)
    case = {"case": as_floats(np.array([*size, 0])), "image": photo.tobytes(), "input": as_floats(network_input)}
    outputs = child.forward([network_input])
    if not all(np.isfinite(output).all() for output in outputs):  # a model need not take every picture
        return case
    case["outputs"] = as_floats(*outputs)
    if kind.object_fields or kind.load_decoder:
        for decoding in _decoding_case(child, kind, [outputs], size):
            case |= decoding
    return case


def _noise_cases(child: Child, kind: Kind, post: PostProcess, size: Sequence[int]) -> Iterator[list[Records]]:
    """Random outputs reach every level and tile, where a model's own may hold few objects, or none."""
    views = 1
    if "tile" in post:
        size = _stretched(post["tile"])
        views += len(tiles(size, post))
    for seed in range(NOISE_TRIES):
        generator = np.random.default_rng(seed)
        # Positive, as a box's sides are, and with a long tail, so that the best scores lie well apart.
        outputs = [
            [0.5 + generator.exponential(0.75, entry["dims"]).astype("f4") for entry in post["outputs"]]
            for _ in range(views)
        ]
        for view in outputs if "strides" in post else ():  # what follows a detector's maps has either sign
            view[len(post["strides"]) :] = [output - 1.25 for output in view[len(post["strides"]) :]]
        yield _decoding_case(child, kind, outputs, size)


def _decoding_case(child: Child, kind: Kind, views: list[Arrays], size: Sequence[int]) -> list[Records]:
    """One case of outputs with their answer, or none if no threshold makes that answer steady."""
    for threshold in kind.thresholds:
        if answer := child.steady_answer(views, size, threshold):
            outputs = as_floats(*(output for view in views for output in view))
            return [{"case": as_floats(np.array([*size, threshold])), "outputs": outputs, **answer}]
    return []


def _stretched(size: Sequence[int]) -> Size:
    return round(size[0] * STRETCH[0]), round(size[1] * STRETCH[1])
