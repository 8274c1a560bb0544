"""A run: all that the engine and the modes work with, apart from the task's hooks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pipeline.config.check import leaves
from pipeline.config.load import Written, plain
from pipeline.config.options import Options
from pipeline.config.resolve import Stored, assign, refuse_classes, resolve
from pipeline.data.protocol import survey_of
from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess
from pipeline.log import log, logging_to
from pipeline.results.folder import Results
from pipeline.results.names import LOG
from pipeline.run.splits import Fold, Splits
from pipeline.run.table import Table
from pipeline.run.task_hooks import Evaluated, misspelling, overrides
from pipeline.run.world import World
from pipeline.scripts import metric_function
from pipeline.types import Survey

if TYPE_CHECKING:
    from torch import Tensor, nn

DATA_KEYS = ("PIPELINE.DATA.", "PIPELINE.SEED", "MODEL.POINTS")  # what an opened dataset may have read
TRAINING_MODES = ("train", "throughput", "audit")
MODEL_KEYS = ("MODEL.", "PIPELINE.MODEL.", "PIPELINE.DATA.CLASSES", "PIPELINE.DATA.INPUT_SIZE")


@dataclass
class FurtherModel:
    model: nn.Module
    train: bool
    best_metric: str
    best_mode: str


@dataclass
class Models:
    main: Any = None  # until it is built
    further: dict[str, FurtherModel] = field(default_factory=dict)
    step: int = 0  # how many steps they have been trained for
    input_shape: list[int] = field(default_factory=list)  # of one training sample
    validation: dict[str, float] = field(default_factory=dict)  # the figures that came with the loaded weights

    def all(self) -> list[nn.Module]:
        return [self.main, *(further.model for further in self.further.values())]


class Run:
    def __init__(
        self, options: Options, written: Written, bind: Callable[[Run], Any], fold: Fold | None = None
    ) -> None:
        self.options, self.written, self.mode = options, written, options.mode
        self.bind = bind  # makes a task of the same kind for another run
        self.cfg: Any = copy.deepcopy(written.cfg)  # one object for good, since the task and the datasets hold it
        self.pipe = self.cfg.PIPELINE
        self.world, self.splits, self.results = World(), Splits(self.cfg, fold), Results(self.pipe.TRAIN.RESULTS_ROOT)
        self.models = Models()
        self.stored: Stored | None = None  # the checkpoint that the config was last resolved with
        self.labels: list[str] = []  # every label that the training data had, learnt or not
        self.tested: Any = None  # the test set in hand
        self.network: Callable[[Any], Any] | None = None  # what stands in for the model while the proof tests it
        self.optimizer: Any = None  # while training
        # What the task's hooks add.
        self.losses: dict[str, Tensor] = {}
        self.table, self.metrics = Table(), dict[str, float]()
        self._resolved, self._settled = _flat(self.cfg), False

    def child(self, written: Written | None = None, fold: Fold | None = None) -> tuple[Run, Any]:
        """A run of its own, with a task of its own: a fold, or the scoring of an old model."""
        self._keep_edits()
        child = Run(
            copy.copy(self.options), copy.deepcopy(written or self.written), self.bind, fold or self.splits.fold
        )
        child.mode, child.world, child.results = self.mode, self.world, self.results
        return child, self.bind(child)

    @contextmanager
    def logging(self, *needed: str) -> Iterator[None]:
        """Begin a mode's work in the results folder, where it needs those names."""
        self.results.refresh()
        if self.world.rank == 0:
            self.results.claim(LOG, *needed)
            self.results.open_log()
        with logging_to(self.results.root / LOG, speak=self.world.rank == 0):
            if self.options.note:
                log.info(self.options.note)
                self.options.note = ""
            yield

    def settle(self, task: Evaluated, stored: Stored | None = None, open_data: bool = True) -> None:
        """Resolve the config. The data is opened if its classes are needed, and a model that no longer fits goes."""
        self._keep_edits()
        before = _flat(self.cfg)
        self._use(resolve(self.written, None, stored, task))
        self.labels = [*stored.labels, *stored.classes] if stored and stored.use != "fine_tune" else []
        trains = self.mode in TRAINING_MODES
        if task.has_classes and open_data and not self.labels and (trains or not self.pipe.DATA.CLASSES):
            survey = self._survey()
            self.labels = survey.classes
            self._update(resolve(self.written, survey, stored, task))
        was_tested = task.has_classes and self.stored and self.stored.use in ("evaluate", "outside")
        if (self._settled and _differ(before, self._resolved, MODEL_KEYS)) or (was_tested and self.mode == "train"):
            self.models = Models()
        self.stored, self._settled = stored, True

    def settle_classes(self, classes: list[str]) -> None:
        """Resolve only that much, for scoring, which has no model and mustn't import one."""
        self._keep_edits()
        self._use(self.written.cfg)
        self.pipe.DATA.CLASSES = classes
        self._resolved, self.models = _flat(self.cfg), Models()

    def _use(self, cfg: Mapping[str, Any]) -> None:
        before = self._resolved
        self._update(cfg)
        if _differ(before, self._resolved, DATA_KEYS):
            self.forget_data()

    def forget_data(self) -> None:
        self.splits = Splits(self.cfg, self.splits.fold)

    def _update(self, cfg: Mapping[str, Any]) -> None:
        now, self._resolved = _flat(self.cfg), _flat(cfg)
        for key, value in leaves(cfg):
            if self._resolved[key] != now.get(key):
                assign(self.cfg, key, value)

    def _keep_edits(self) -> None:
        """What a script or a notebook has assigned to the config counts as a flag."""
        now = _flat(self.cfg)
        for key, value in leaves(self.cfg):
            if key not in self._resolved or now[key] != self._resolved[key]:
                assign(self.written.cfg, key, value)
                self.written.given.add(key)
                self.written.flagged.add(key)

    def _survey(self) -> Survey:
        survey = survey_of(self.splits.train if self.mode in TRAINING_MODES else self.splits.test)
        if not (survey.classes or self.pipe.DATA.CLASSES):
            raise UsageError(f"{self.pipe.DATA.LOADER} has no `classes`; name them in PIPELINE.DATA.CLASSES")
        return survey

    def test_sets(self, task: Evaluated) -> Iterator[tuple[str, Any]]:
        """Each test set, with the name that its metrics are filed under."""
        from_checkpoint = task.has_classes and self.stored and not self.written.cfg.PIPELINE.DATA.CLASSES
        for name, written in {"": "", **self.splits.further_sets()}.items():
            if (dataset := task.open_test_set(written)) is None:
                continue
            if from_checkpoint and (survey := survey_of(dataset)).splits:
                refuse_classes([label for label in survey.classes if label not in self.labels], self.pipe.DATA.CLASSES)
            yield name, dataset

    def require(self, task: Evaluated, *hooks: str) -> None:
        for hook in hooks:
            if not overrides(task, hook):
                needed = f"{type(task).__name__}.{hook}(self, data, output)"
                raise UsageError(f"--mode {self.mode} needs {needed}{misspelling(task, hook)}")
        if "eval_step" in hooks and not overrides(task, "eval"):
            metric_function(self.pipe)

    def preprocess(self) -> Preprocess:
        """As the config says or, where it is silent, as the training samples suggest."""
        shape = self.models.input_shape
        declared = Preprocess.from_config(self.cfg, shape[1:] if len(shape) == 3 else ())
        return replace(declared, color="GRAY") if shape[:1] == [1] else declared


def _flat(cfg: Mapping[str, Any]) -> dict[str, Any]:
    return dict(leaves(plain(cfg)))


def _differ(one: Mapping[str, Any], other: Mapping[str, Any], prefixes: tuple[str, ...]) -> bool:
    return any(one.get(key) != value for key, value in other.items() if key.startswith(prefixes))
