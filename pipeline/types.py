"""The records that pass between datasets, tasks and metrics. Boxes are x1, y1, x2, y2 in the original's pixels."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from pipeline.errors import Problem
from pipeline.runtime.types import Answer as Answer
from pipeline.runtime.types import Arrays as Arrays
from pipeline.runtime.types import ImageSpec as ImageSpec
from pipeline.runtime.types import PostProcess as PostProcess
from pipeline.runtime.types import Size as Size

ImageSource = str | Path | bytes | np.ndarray  # a path, a file's bytes or RGB pixels
Metrics = dict[str, float]
Save = Callable[[str, str | bytes | Iterable[str]], str]  # writes a file beside predictions.json; returns its name


@dataclass
class Truth:
    """What the labels say of one image. A classified image has one label and no boxes."""

    file: str
    labels: list[str]
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    size: tuple[int, int] = (0, 0)
    # What a format says of each box, beyond its class: difficult, crowd, area, occlusion, truncation, and
    # keypoints, as (boxes, points, 3) of x, y and a visibility that is 0 for a point with no label.
    details: dict[str, np.ndarray] = field(default_factory=dict)
    image_id: int | str | None = None
    mask: np.ndarray | None = None  # each pixel's place in the list of classes, or 255 to ignore it
    source: Any = None  # the photo, as a dataset's `source` gives it, where DATA.TILE needs it

    def detail(self, name: str) -> np.ndarray:
        """One of `details`, or zeros where the format doesn't have it."""
        return self.details[name] if name in self.details else np.zeros(len(self.labels))

    @property
    def ignored(self) -> np.ndarray:
        """Difficult and crowd boxes, which count as neither hit nor miss."""
        return self.detail("difficult") + self.detail("crowd") > 0


@dataclass
class Prediction:
    """A model's answers for one image, best first. Classification has no boxes."""

    file: str
    labels: list[str]
    scores: np.ndarray
    boxes: np.ndarray | None = None
    keypoints: np.ndarray | None = None  # (boxes, points, 3) of x, y and score
    mask: np.ndarray | None = None  # each pixel's place in the list of classes
    per_object: dict[str, Any] = field(default_factory=dict)  # further fields, with an item for each label
    per_image: dict[str, Any] = field(default_factory=dict)  # and all the others

    @classmethod
    def from_json(cls, item: dict[str, Any], object_fields: Collection[str] = ()) -> "Prediction":
        """From an answer with its `file`. `object_fields` names the further fields that have an item for each label."""
        prediction = cls(
            item["file"], list(item["labels"]), np.array(item["scores"], np.float64), mask=item.get("mask")
        )
        if "boxes" in item:
            prediction.boxes = np.array(item["boxes"], np.float64).reshape(-1, 4)
        if "keypoints" in item:
            prediction.keypoints = np.array(item["keypoints"], np.float64)
        for name, value in item.items():
            if name not in ("file", "labels", "scores", "boxes", "keypoints", "mask"):
                (prediction.per_object if name in object_fields else prediction.per_image)[name] = value
        return prediction

    def to_json(self) -> dict[str, Any]:
        item: dict[str, Any] = {"file": self.file, "labels": self.labels}
        for name, array in (("scores", self.scores), ("boxes", self.boxes), ("keypoints", self.keypoints)):
            if array is not None:
                item[name] = array.tolist()
        if self.mask is not None:
            item["mask"] = self.mask
        return item | self.per_object | self.per_image

    def above(self, score: float) -> "Prediction":
        """Only the objects that have at least that score."""
        count = int((self.scores >= score).sum())
        return replace(
            self,
            labels=self.labels[:count],
            scores=self.scores[:count],
            boxes=None if self.boxes is None else self.boxes[:count],
            keypoints=None if self.keypoints is None else self.keypoints[:count],
            per_object={name: items[:count] for name, items in self.per_object.items()},
        )


@dataclass
class Survey:
    """What a dataset found in its folder, for `--mode check`, `--mode score` and the start of training."""

    classes: list[str]
    splits: dict[str, dict[str, Any]]  # images, boxes and classes of each split
    problems: list[Problem]
    made_split: dict[str, list[str]] | None = None  # the files on each side, if the data named no split
    category_ids: dict[str, int] = field(default_factory=dict)  # COCO's id for each class
    fingerprint: str = ""  # changes when the images or labels do
    points: list[str] = field(default_factory=list)  # the names of each object's keypoints
    photo_size: tuple[int, int] = (0, 0)  # the median height and width
    model_labelled: set[str] = field(default_factory=set)  # the images whose labels are as a model wrote them


class _Row(TypedDict):
    truth: Truth
    prediction: Prediction


class Row(_Row, total=False):
    """What a built-in task keeps of one test image."""

    classes: list[str]  # of a classifier: the names that its answers use
    scores: np.ndarray | None  # and every class's score
    confusion: np.ndarray  # of a segmenter: rows of true class, predicted class and count
    levels: np.ndarray  # of an inspector: how many pixels outside defects, and inside them, have each heat


# What to learn of an unlabelled photo: an answer under `sure`, and under `unsure` one of regions to ignore.
PseudoLabel = dict[str, Answer]
