"""The records that a bundle reads and gives. docs/manifest.md describes their fields."""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np

Size = tuple[int, int]  # height, width
Arrays = list[np.ndarray]  # one sample's inputs, or its outputs, with no batch axis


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
    heat: np.ndarray
    regions: list[list[float]]
    outputs: dict[str, np.ndarray]  # of a model with no decoder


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
    blob: str
    dims: list[int]


class PostProcess(TypedDict, total=False):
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
    nms_iou: float
    max_candidates: int
    max_detections: int
    strides: list[float]
    tile: list[int]
    tile_overlap: float
    points: list[str]
    settings: dict[str, Any]  # the arguments of a user's decoder, whose name is under "class"
