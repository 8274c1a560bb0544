"""What shared code may ask of a task. Each task's folder has one TaskSpec, in its own spec.py."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline.data.drafts import ShapeConverter
from pipeline.runtime.kinds.kind import Kind
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.evaluator import Evaluator, PredictionWriter
from pipeline.types import Answer, Fault, PostProcess, PseudoLabel, Row, Truth


class View(NamedTuple):
    """The answer for one test-time augmentation of an image. The first view is always the plain one."""

    answer: Answer
    is_mirrored: bool


# Takes an image's views and its size, and returns one answer, which is more often right than that of any one view.
FuseViews = Callable[[Sequence[View], Sequence[int]], Answer]
# Takes the unlabelled images' answers, the labelled images' truths and a share. The best answers are kept, up to that
# share of the labels that the labelled images lead one to expect. None leaves an image out.
SelectPseudoLabels = Callable[[Sequence[Answer], Sequence[Truth], float], list[PseudoLabel | None]]
# Takes rows of out-of-fold predictions, the classes and a seed, and returns the labels to doubt, likeliest first.
FindFaults = Callable[[Sequence[Row], Sequence[str], int], list[Fault]]


class ManifestSettings(NamedTuple):
    """The settings that make a task decode as a manifest says, where an ONNX file stands in for a checkpoint."""

    keys: Mapping[str, object] = {}  # config keys, by their dotted names
    thresholds: Mapping[str, float] = {}  # as a checkpoint's validation metrics have them
    names_all_classes: bool = True  # if not, the data names them


@dataclass(frozen=True, eq=False, kw_only=True)
class TaskSpec:
    """A built-in task's parts. Its Pipeline subclass, in task.py, names this as its `spec`."""

    name: str  # as --task shows it, and as its folder is named
    model_folder: str  # PIPELINE.MODEL.TASK, which configs and checkpoints store
    config: str  # the shipped one
    config_follows_format: bool = False  # whether each label format has a config of its own, such as voc.yml

    # Labels.
    dataset_scripts: Sequence[str]  # the built-in values of DATA.SCRIPT, which can stand in for each other
    shapes: Collection[str]  # the kinds of drawn shape that it learns from
    labels_noun: str  # what messages call those
    own_keys: Sequence[str] = ()  # that only it reads, so that setting one chooses the task
    augment_keys: Sequence[str] = ()  # those of AUGMENT that the task acts on itself, whatever the dataset

    # Answers.
    kinds: Sequence[Kind]  # how a bundle decodes them
    decoder: type[Decoder]
    evaluator: type[Evaluator[Any]]
    prediction_writer: type[PredictionWriter[Any]] = PredictionWriter
    manifest_settings: Callable[[PostProcess], ManifestSettings] = lambda post: ManifestSettings()
    to_shapes: ShapeConverter | None = None  # for drafts
    instead_of_threshold: str = ""  # why PREDICT.SCORE_THRESHOLD means nothing to it, if it doesn't

    # For `audit` and DATA.UNLABELLED.
    fuse_views: FuseViews | None = None
    find_faults: FindFaults | None = None
    audited_as: str = ""  # another task, which can audit the same labels
    select_pseudo_labels: SelectPseudoLabels | None = None

    @property
    def has_boxes(self) -> bool:
        """Whether its answers are objects, each with a box and a score."""
        return "boxes" in self.kinds[0].object_fields

    def decodes(self, post: PostProcess) -> bool:
        """Return whether a manifest with that decoding gives this task's answers."""
        return any(post["task"] in kind.tasks for kind in self.kinds)
