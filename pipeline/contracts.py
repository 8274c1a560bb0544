"""What the core asks of the built-in scripts that it loads by name. tests/test_floors.py holds each script to it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pipeline.exporting.proof.job import Arrays, Job
from pipeline.types import Prediction, Truth

Spec = dict[str, Any]  # a section of a bundle's manifest
Size = tuple[int, int]  # height, width
Row = Mapping[str, Any]  # of a test, with its `truth` and `prediction`


# deploy/_runtime/: the code that a bundle ships.


class Frame(Protocol):
    """A photo's size, and how it was made into the network's input: what a decoder is told."""

    size: Sequence[int]
    spec: Spec
    input_size: Size

    def to_photo(self, points: np.ndarray) -> np.ndarray: ...


class ImageScript(Protocol):
    Frame: Callable[[Sequence[int], Spec], Frame]

    def read_image(self, source: str | Path | bytes) -> np.ndarray: ...
    def scaled_size(self, size: Sequence[int], spec: Spec) -> Size: ...
    def resize(self, image: np.ndarray, size: Size) -> np.ndarray: ...
    def corner(self, scaled: Sequence[int], spec: Spec) -> Size: ...
    def place(self, resized: np.ndarray, spec: Spec) -> np.ndarray: ...
    def normalize(self, rgb: np.ndarray, spec: Spec) -> np.ndarray: ...


class Kind(Protocol):
    name: str


class BundledModel(Protocol):
    kind: Kind
    post: Spec
    decoder: Any

    def __call__(self, image: np.ndarray) -> Spec: ...


class ModelScript(Protocol):
    BundleError: type[Exception]
    Model: Callable[[Path], BundledModel]

    def kind_of(self, task: str) -> Kind: ...
    def decode(self, outputs: Sequence[np.ndarray], size: Sequence[int], spec: Spec, post: Spec) -> Spec: ...


class ClassScoresScript(Protocol):
    def class_scores(self, logits: np.ndarray, post: Spec) -> np.ndarray: ...


class TilesScript(Protocol):
    def tiles(self, size: Sequence[int], post: Spec) -> list[tuple[int, int, int, int]]: ...
    def with_tiles(self, whole: Spec, image: np.ndarray, look: Callable[[np.ndarray], Spec], post: Spec) -> Spec: ...


class Video(Protocol):
    name: str  # with no password
    is_live: bool
    count: int
    dropped: int

    def __iter__(self) -> Iterator[tuple[int, float, np.ndarray]]: ...
    def stop(self) -> None: ...
    def close(self) -> None: ...


class FramesScript(Protocol):
    Video: Callable[[str, Callable[[str], None]], Video]

    def is_video(self, source: str) -> bool: ...


class Film(Protocol):
    def add(self, bgr: np.ndarray, seconds: float) -> None: ...
    def release(self) -> None: ...
    def finish(self) -> None: ...


class FilmScript(Protocol):
    Film: Callable[[Path, Video], Film]


class Scene(Protocol):
    least_score: float

    def doubts(self, size: Sequence[int]) -> list[str]: ...
    def update(self, answer: Mapping[str, Any], seconds: float) -> Spec: ...
    def totals(self) -> Spec: ...
    def draw(self, picture: np.ndarray, tracked: Mapping[str, Any], with_boxes: bool) -> None: ...


class SceneScript(Protocol):
    Scene: Callable[[float, Any, Any], Scene]


# The rest of deploy/.


class Build(Protocol):
    proof: dict[str, Any]
    onnx: Path | None

    def run(self) -> Path: ...


class BundlesScript(Protocol):
    def require(self, target: str, converter: str) -> None: ...
    def file_names(self, target: str, model: str, precision: str, own_decoder: bool) -> list[str]: ...
    def targets_reading(self, routes: Sequence[str]) -> list[str]: ...
    def start_build(self, target: str, job: Job, scratch: Path) -> Build: ...
    def add_rungs(self, target: str, job: Job, folder: Path) -> list[dict[str, Any]]: ...
    def ladder_files(self, target: str) -> list[str]: ...
    def time_rungs(self, target: str, rungs: list[dict[str, Any]], folder: Path) -> list[dict[str, Any]]: ...


class LatencyScript(Protocol):
    def describe(self, rungs: list[dict[str, Any]], budget: float | None = None) -> str: ...


class OutsideModel(Protocol):
    """An ONNX file from elsewhere."""

    metadata: dict[str, str]
    description: Spec
    task: str
    classes: list[str]
    image_size: list[int]
    channels_last: bool
    is_end_to_end: bool
    input_shapes: list[list[int]]
    output_names: list[str]
    output_ranks: list[int]
    output_shapes: list[list[int]]

    def fix(self, shapes: Sequence[Sequence[int]], for_decoder: bool, keeps_tail: bool = False) -> None: ...
    def adapt(self, task: str, classes: int) -> tuple[int, dict[str, Any]]: ...
    def run(self, sample: Arrays) -> Arrays: ...
    def write(self, path: Path, plain_opset: bool) -> None: ...


class OutsideScript(Protocol):
    OutsideModel: Callable[[Path], OutsideModel]


# model/


class HubFiles(Protocol):
    @property
    def architecture(self) -> str: ...
    @property
    def classes(self) -> list[str]: ...
    @property
    def is_exclusive(self) -> bool: ...
    @property
    def preprocessing(self) -> dict[str, Any]: ...
    @property
    def weights(self) -> dict[str, Any]: ...


class HubScript(Protocol):
    def read_detector(self, name: str) -> HubFiles: ...


Outliner = Callable[[np.ndarray, Sequence[Sequence[float]]], list[list[list[float]]]]


class OutlinerScript(Protocol):
    Outliner: Callable[[str, str], Outliner]


# eval/


class MetricsScript(Protocol):
    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]: ...


class TracksScript(Protocol):
    def sequences(self, root: Path) -> dict[str, Path]: ...
    def track_metrics(self, truths: Mapping[str, Path], source: Path) -> dict[str, float]: ...


class BoxDetailsScript(Protocol):
    def fit_threshold(
        self, truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str], goal: str, target: float
    ) -> float | None: ...

    def details(
        self, truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str], threshold: float
    ) -> dict[str, Any]: ...

    def outcomes(self, truth: Truth, prediction: Prediction, classes: list[str]) -> tuple[list[str], list[str]]: ...


class ClassDetailsScript(Protocol):
    def details(
        self, truths: Sequence[Truth], predictions: Sequence[Prediction], classes: list[str]
    ) -> dict[str, Any]: ...


class MaskDetailsScript(Protocol):
    def details(self, rows: Sequence[Row], classes: list[str]) -> dict[str, Any]: ...


# dataset/


class Choice(Protocol):
    """The shipped config that reads a folder, and a sentence about it for the user."""

    @property
    def config(self) -> str: ...
    @property
    def note(self) -> str: ...


class LayoutScript(Protocol):
    def choose(self, root: Path, task: str) -> Choice: ...
    def readers_for(self, root: Path) -> list[str]: ...


class DraftWriter(Protocol):
    writers: Mapping[str, Any]  # by the formats that can hold the answers

    def add(
        self, stem: str, suffix: str, content: bytes, size: Sequence[int], answer: Mapping[str, Any], split: str = ""
    ) -> None: ...
    def finish(self) -> list[str]: ...
    def mark_as_model_labelled(self) -> None: ...


class DraftsScript(Protocol):
    SHAPES_OF: Mapping[str, Any]  # by the kinds of answer that a draft can hold
    Drafts: Callable[[Collection[str], str, Sequence[str], Sequence[str], Callable[..., None]], DraftWriter]

    def yolo_rows(
        self, kind: str, answer: Mapping[str, Any], size: Sequence[int], classes: Sequence[str], points: Sequence[str]
    ) -> str: ...
    def mark_of(self, label_files: Collection[str]) -> tuple[str, str]: ...
