"""The records that pass between datasets, tasks, metrics and the report.

Sizes are (height, width), and boxes are x1, y1, x2, y2 in the pixels of the original image.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from typing_extensions import NotRequired, TypedDict

from pipeline.errors import Problem
from pipeline.runtime.types import Answer as Answer
from pipeline.runtime.types import Arrays as Arrays
from pipeline.runtime.types import ImageSpec as ImageSpec
from pipeline.runtime.types import PostProcess as PostProcess
from pipeline.runtime.types import Size as Size
from pipeline.runtime.types import TrackedAnswer as TrackedAnswer

ImageSource = str | Path | bytes | np.ndarray  # a path, a file's bytes or RGB pixels
Metrics = dict[str, float]
Save = Callable[[str, str | bytes | Iterable[str]], str]  # writes a file beside predictions.json; returns its name
# What to learn from an unlabelled image: an answer under `sure`, and under `unsure` one of regions to ignore.
PseudoLabel = dict[str, Answer]


@dataclass
class Truth:
    """The ground truth of one image. A classified image has one label and no boxes.

    Args:
        file: The image's path inside the dataset.
        labels: The class name of each object, or those of the whole image.
        boxes: An array of (objects, 4).
        size: The image's height and width.
        details: Other arrays with a row for each object, such as `difficult`, `crowd`, `area`, `corners` and `masks`.
            `keypoints` is (objects, points, 3) of x, y and a visibility that is 0 for an unlabelled point.
        image_id: COCO's id of the image, if the data has one.
        mask: Each pixel's class index, or 255 to ignore it.
        source: The original image, where DATA.TILE needs it.
    """

    file: str
    labels: list[str]
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    size: Size = (0, 0)
    details: dict[str, np.ndarray] = field(default_factory=dict)
    image_id: int | str | None = None
    mask: np.ndarray | None = None
    source: ImageSource | None = None

    def detail(self, name: str) -> np.ndarray:
        """Return one of `details`, or zeros if the label format doesn't have it."""
        return self.details[name] if name in self.details else np.zeros(len(self.labels))

    @property
    def ignored(self) -> np.ndarray:
        """Whether each object is difficult or a crowd, and so counts as neither hit nor miss."""
        return self.detail("difficult") + self.detail("crowd") > 0


@dataclass
class Prediction:
    """A model's answer for one image, as arrays, best first.

    Args:
        file: The image's path inside the dataset.
        labels: The class name of each object, or the best classes of the whole image.
        scores: A score for each label.
        boxes: An array of (objects, 4), or None if the task has no boxes.
        keypoints: An array of (objects, points, 3), of x, y and score.
        mask: Each pixel's class index.
        per_object: The answer's other fields that have an item for each label.
        per_image: The rest of its fields.
    """

    file: str
    labels: list[str]
    scores: np.ndarray
    boxes: np.ndarray | None = None
    keypoints: np.ndarray | None = None
    mask: np.ndarray | None = None
    per_object: dict[str, Any] = field(default_factory=dict)
    per_image: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, item: Mapping[str, Any], object_fields: Collection[str] = ()) -> "Prediction":
        """Build it from an answer that has its `file`. `object_fields` names the fields that go into `per_object`."""
        scores = np.array(item["scores"], np.float64)
        prediction = cls(item["file"], list(item["labels"]), scores, mask=item.get("mask"))
        if "boxes" in item:
            prediction.boxes = np.array(item["boxes"], np.float64).reshape(-1, 4)
        if "keypoints" in item:
            prediction.keypoints = np.array(item["keypoints"], np.float64)
        for name, value in item.items():
            if name not in ("file", "labels", "scores", "boxes", "keypoints", "mask"):
                extra_fields = prediction.per_object if name in object_fields else prediction.per_image
                extra_fields[name] = value
        return prediction

    def to_json(self) -> Answer:
        """Return the answer with its `file`, as predictions.json lists it."""
        item: dict[str, object] = {"file": self.file, "labels": self.labels}
        for name, array in (("scores", self.scores), ("boxes", self.boxes), ("keypoints", self.keypoints)):
            if array is not None:
                item[name] = array.tolist()
        if self.mask is not None:
            item["mask"] = self.mask
        return cast(Answer, item | self.per_object | self.per_image)


class Row(TypedDict):
    """What a built-in task keeps of one test image."""

    truth: Truth
    prediction: Prediction
    classes: NotRequired[list[str]]  # classes: the names that the answers use
    scores: NotRequired[np.ndarray | None]  # classes: every class's score
    confusion: NotRequired[np.ndarray]  # masks: rows of true class, predicted class and pixel count
    thresholds: NotRequired[dict[str, float]]  # boxes: those to judge it at, if not the model's
    levels: NotRequired[np.ndarray]  # anomaly: histograms of the heat outside defects, and inside them


class SplitCounts(TypedDict):
    """What one split of a dataset holds."""

    images: int
    boxes: int
    model_labelled: NotRequired[int]  # images whose labels are as a model wrote them
    classes: dict[str, int]  # the labels of each class


class FolderRole(TypedDict):
    """What some of a folder's images were taken for."""

    folder: str
    images: int
    taken_for: str
    reason: str


class TrainingSizes(NamedTuple):
    """How large the training photos and their objects are, in the photos' pixels."""

    photos: np.ndarray  # a height and a width for each
    object_sides: np.ndarray  # the root of each box's area
    photo_of_object: np.ndarray


@dataclass
class Survey:
    """What a dataset found in its folder, for `check`, `score` and the start of training."""

    classes: list[str]
    splits: dict[str, SplitCounts]
    problems: list[Problem]
    made_split: dict[str, list[str]] | None = None  # the files on each side, if the data named no split
    grouping: str = ""  # which photos that split kept together, and by what
    category_ids: dict[str, int] = field(default_factory=dict)  # COCO's id for each class
    fingerprint: str = ""  # changes when the images or labels do
    points: list[str] = field(default_factory=list)  # the names of each object's keypoints
    has_images: bool = True  # scoring needs only the labels
    photo_size: Size = (0, 0)  # the median
    max_labels: int = 0  # on one photo
    sizes: TrainingSizes | None = field(default=None, compare=False)
    model_labelled: set[str] = field(default_factory=set)  # the images whose labels are as a model wrote them
    folders: list[FolderRole] = field(default_factory=list)  # where the reader had to tell what each one holds


class Provenance(TypedDict, total=False):
    """What data went into a model, as its checkpoint holds it. Photos are given as a sample of their ids."""

    label_counts: dict[str, int]  # in training
    trained_on: list[int]
    chosen_on: list[int]  # which picked these weights from among others
    fingerprint: str  # of the whole data, where a checkpoint has nothing else
    fitted_on: list[int]  # which set the thresholds


class Fault(TypedDict):
    """A label that `audit` doubts."""

    index: int  # of the image's row
    kind: str  # missing, spurious, wrong_class or bad_box
    score: float
    label: str | None  # None if it is missing
    suggestion: str | None  # None if it is spurious
    box: NotRequired[list[float]]
    suggested_box: NotRequired[list[float] | None]
    prediction_index: NotRequired[int]  # of the suggested object, in its Prediction


class LabelFault(TypedDict):
    """A confident answer of a test that the labels contradict."""

    index: int  # of the image's row
    file: str
    label: str | None
    said: str
    score: float
    box: NotRequired[list[float]]


Paths = list[list[float]]  # each is x, y, x, y and so on. One with a single point is a dot


class Mark(TypedDict):
    """A shape that is drawn over a photo."""

    paths: Paths
    outcome: str  # which gives its colour
    labels: list[str]  # the classes that it concerns
    caption: str
    minor: bool  # whether it is only the context of the mistakes


class StoredPanel(TypedDict):
    size: list[int]  # height and width, in the marks' units
    marks: list[Mark]
    title: str


class WorstImage(TypedDict):
    index: int  # of the image's row
    file: str
    note: str
    kinds: list[str]  # of its mistakes
    classes: list[str]  # that those concern
    in_training: NotRequired[bool]  # then only its file counts
    # Its figure, once it is drawn. Before version 0.3, all was drawn into the one picture.
    panels: NotRequired[list[StoredPanel]]
    key: NotRequired[list[tuple[str, tuple[int, ...]]]]


class WorstView(TypedDict):
    """One way to look through the worst images: all of them, one kind of mistake, or one class."""

    by: str  # "", "kind", "class" or "training"
    name: str
    count: int  # of all such photos, shown or not
    shown: list[tuple[int, str]]  # the worst first: each one's position in `worst`, and its caption here


class Confusion(TypedDict):
    names: list[str]
    counts: list[list[int]]  # a row for each true class
    as_shares: NotRequired[bool]  # present if the report is to show each row in percent


class RecallBySize(TypedDict):
    """A histogram of the labelled objects by size."""

    edges: list[float]  # each bin's upper edge, as a share of the image's longer side
    counts: list[int]
    found: list[int]


class ToleranceRow(TypedDict):
    """How many photos were flagged after one change. An unusable one is flagged, too."""

    change: str
    false_alarms: int
    found: int
    unusable: int


class Tolerance(TypedDict):
    good: int  # how many photos were tried
    faulty: int
    changes: list[ToleranceRow]


class Details(TypedDict, total=False):
    """What the report shows beyond the metrics, as eval/details.json holds it. Each task fills in its own fields."""

    curves: dict[str, list[float]]  # each class's precision at 101 recalls
    matching: str  # what makes an answer right, in words
    threshold: float  # the score threshold of the classes that have none of their own
    thresholds: dict[str, float]  # of each class, if they differ
    precision: float
    recall: float
    f1: float
    by_threshold: dict[str, list[float]]  # precision, recall and f1 at 101 score thresholds
    confusion: Confusion
    sizes: RecallBySize
    label_faults: list[LabelFault]
    worst: list[WorstImage]
    views: list[WorstView]
    histograms: dict[str, list[float]]  # the scores of good images, and of faulty ones
    legend: str
    tolerance: Tolerance
