"""The records that a bundle reads and returns. docs/manifest.md describes their fields."""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np

Size = tuple[int, int]  # height, width
Arrays = list[np.ndarray]  # one sample's inputs, or its outputs, with no batch axis
Counts = dict[str, dict[str, dict[str, int]]]  # {line or zone: {label: {"in": n, "out": n}}}
DwellTimes = dict[str, dict[int, float]]  # {zone: {id: seconds inside so far}}


class Rle(TypedDict):
    """A mask as COCO's run lengths."""

    size: list[int]
    counts: str


class Answer(TypedDict, total=False):
    """What a model says of one image. Each task fills in its own fields, and a user's decoder may add any others."""

    labels: list[str]  # best first
    scores: list[float]
    boxes: list[list[float]]  # x1, y1, x2, y2 in the photo's pixels
    keypoints: list[list[list[float]]]  # x, y and a score, for each point of each object
    corners: list[list[list[float]]]  # four x, y for each object
    masks: list[Rle]
    areas: list[int]
    mask: np.ndarray  # each pixel's place in the list of classes
    all_scores: dict[str, float]
    anomaly: float  # 1 is the threshold
    unusable: str  # "", or why the picture can't be judged
    heat: np.ndarray
    regions: list[list[float]]
    outputs: dict[str, np.ndarray]  # of a model with no decoder


Predict = Callable[[np.ndarray], Answer]  # answers for an image's pixels


class _Event(TypedDict):
    seconds: float
    name: str  # of the line or zone
    id: int
    label: str
    direction: str  # "in" or "out"


class Event(_Event, total=False):
    """An object's crossing of a line, or of a zone's border."""

    stay: float  # on leaving a zone: the seconds spent inside


class TrackedAnswer(Answer, total=False):
    """The answer for a frame of a video."""

    # From the tracker:
    ids: list[int]
    origins: list[list[float]]  # the centre where each object first showed
    # From the counter:
    events: list[Event]
    counts: Counts
    inside: DwellTimes
    # From the video:
    frame: int
    seconds: float
    dropped: int


class ImageSpec(TypedDict, total=False):
    """An input in the manifest. One that is an image also says how to preprocess it."""

    name: str
    dims: list[int]
    shape: list[int]  # height, width, channels
    color: str
    resize: str
    crop: float
    pad: int
    mean: list[float]
    scale: list[float]
    assumed: bool


class OutputSpec(TypedDict):
    name: str
    blob: str  # its name in the model's file
    dims: list[int]


class FileEntry(TypedDict):
    name: str
    bytes: int
    sha256: str


class _Start(TypedDict, total=False):
    started_from: dict[str, str]  # the `name`, `sha256` and `licence` of the ONNX file that it was fine-tuned from


class NetworkStage(_Start):
    """The manifest's first stage: the model, its inputs and its files."""

    type: str
    name: str
    format_version: int
    runtime: str  # missing from the first bundles, which are all ncnn's
    inputs: list[ImageSpec]
    outputs: list[str]  # the blobs' names
    precision: str
    options: dict[str, Any]  # the runtime's own
    files: dict[str, FileEntry]  # by role, such as "bin" or "vectors"
    self_test_limits: dict[str, float]  # the largest relative error in "fp32" and in "fp16" arithmetic


_DecoderClass = TypedDict("_DecoderClass", {"class": str}, total=False)  # a keyword can't be a field in a class body


class PostProcess(_DecoderClass, total=False):
    """The manifest's second stage: how the outputs are decoded."""

    type: str
    name: str
    task: str
    outputs: list[OutputSpec]
    classes: list[str]
    top_k: int
    threshold: float
    thresholds: list[float]
    score_threshold: float
    fitted_threshold: float  # what score_threshold is while a detector's `thresholds` hold
    nms_iou: float
    max_candidates: int
    max_detections: int
    strides: list[float]
    tile: list[int]
    tile_overlap: float
    points: list[str]
    settings: dict[str, Any]  # the arguments of a user's decoder, whose name is under "class"


ManifestStages = tuple[NetworkStage, PostProcess]  # all that a manifest's file holds
