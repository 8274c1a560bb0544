"""A run: all that the engine and the modes work with, apart from the task's hooks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from easydict import EasyDict

from pipeline.config.check import leaves
from pipeline.config.load import Written, plain
from pipeline.config.resolve import Stored, assign, refuse_classes, resolve
from pipeline.data.protocol import LabelledDataset, survey_of
from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess
from pipeline.log import log, logging_to
from pipeline.results.folder import Results
from pipeline.results.names import LOG
from pipeline.run.logger import Logger
from pipeline.run.options import Options
from pipeline.run.splits import Fold, Splits
from pipeline.run.task_hooks import misspelling, overrides
from pipeline.run.world import World
from pipeline.scripts import metric_function
from pipeline.types import Survey

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

    from pipeline.base import Pipeline

Network = Callable[[Any], Any]  # from a batch to the model's output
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
    optimizer: Optimizer | None = None  # once training has begun
    step: int = 0  # how many steps they have been trained for
    input_shape: list[int] = field(default_factory=list)  # of one training sample
    validation: dict[str, float] = field(default_factory=dict)  # the figures that came with the loaded weights

    def all(self) -> list[nn.Module]:
        return [self.main, *(further.model for further in self.further.values())]


class Run:
    """The config, the processes, the data, the models and the results folder of one task.

    Args:
        options: What was asked for.
        written: The config as the files and flags have it.
        make_task: Makes a task of the same class for a child run.
        fold: The samples to train on and those to hold out, in place of the data's own splits.
        world: The processes. By default, only this one.
        results: The results folder. By default, the config's.
    """

    def __init__(
        self,
        options: Options,
        written: Written,
        make_task: Callable[[Run], Pipeline] | None = None,
        *,
        fold: Fold | None = None,
        world: World | None = None,
        results: Results | None = None,
    ) -> None:
        self.written: Final = written
        self.cfg: Final[EasyDict] = copy.deepcopy(written.cfg)  # one object for good: the task and datasets hold it
        self.pipe: Final[EasyDict] = self.cfg.PIPELINE
        self.results: Final = results or Results(self.pipe.TRAIN.RESULTS_ROOT)
        self.logger: Final = Logger()  # what the task's hooks add
        self._options, self._make_task, self._world = options, make_task, world or World()
        self._splits, self._models = Splits(self.cfg, fold), Models()
        self._stored: Stored | None = None
        self._labels: list[str] = []
        self._test_set: LabelledDataset | None = None
        self._network: Network | None = None
        self._resolved, self._is_resolved = _flat(self.cfg), False

    @property
    def options(self) -> Options:
        return self._options

    @property
    def mode(self) -> str:
        return self._options.mode

    @property
    def world(self) -> World:
        return self._world

    @property
    def splits(self) -> Splits:
        return self._splits

    @property
    def models(self) -> Models:
        return self._models

    @property
    def stored(self) -> Stored | None:
        """What the checkpoint says that the config was last resolved with."""
        return self._stored

    @property
    def labels(self) -> list[str]:
        """Every label that the training data had, learnt or not."""
        return self._labels

    @property
    def test_set(self) -> LabelledDataset:
        """The dataset that is being tested, or that was last."""
        if self._test_set is None:
            raise UsageError("nothing has been tested yet; call test() first")
        return self._test_set

    @property
    def network(self) -> Network | None:
        """What stands in for the model while the proof tests a bundle."""
        return self._network

    def start_mode(self, mode: str, source: str | Path | int | None = None) -> None:
        """Go on in that mode, and with that --source if one is given."""
        has_source = bool(source) or source == 0  # the first camera
        self._options = replace(self._options, mode=mode, source=str(source) if has_source else self._options.source)

    def start_test(self, dataset: LabelledDataset) -> None:
        self._test_set = dataset

    def join(self, world: World) -> None:
        """Go on as one of several processes."""
        self._world = world

    def use_trained_weights(self) -> None:
        """From here on the results folder's snapshots count, not the --weights that training started from."""
        self._options = replace(self._options, weights=None)

    def child(
        self,
        written: Written | None = None,
        *,
        fold: Fold | None = None,
        results: Results | None = None,
        mode: str | None = None,
    ) -> tuple[Run, Pipeline]:
        """Return a run of its own with its task, as for a fold. What is not given is as in this run."""
        assert self._make_task
        self._keep_edits()
        child = Run(
            replace(self._options, mode=mode or self.mode),
            copy.deepcopy(written or self.written),
            self._make_task,
            fold=fold or self.splits.fold,
            world=self.world,
            results=results or self.results,
        )
        return child, self._make_task(child)

    @contextmanager
    def single_process(self) -> Iterator[None]:
        """Work without the other processes for a while."""
        world, self._world = self._world, World()
        try:
            yield
        finally:
            self._world = world

    @contextmanager
    def substitute_network(self, network: Network | None) -> Iterator[None]:
        """Let a task's `run_network` call that network in place of its model for a while."""
        self._network = network
        try:
            yield
        finally:
            self._network = None

    @contextmanager
    def lock_results_dir(self) -> Iterator[None]:
        """Hold the results folder against a second run."""
        with ExitStack() as stack:
            self.world.on_main(lambda: stack.enter_context(self.results.locked()))
            yield

    @contextmanager
    def logging(self, *needed: str) -> Iterator[None]:
        """Open the results folder's log, after refusing if a file of the user's has one of the `needed` names."""
        self.results.refresh()
        if self.world.rank == 0:
            self.results.claim(LOG, *needed)
            self.results.open_log()
        with logging_to(self.results.root / LOG, speak=self.world.rank == 0):
            if self._options.note:
                log.info(self._options.note)
                self._options = replace(self._options, note="")
            yield

    def settle(self, task: Pipeline, stored: Stored | None = None, open_data: bool = True) -> None:
        """Resolve the config. The data is opened if its classes are needed, and a model that no longer fits goes."""
        self._keep_edits()
        before = _flat(self.cfg)
        self._use(resolve(self.written, None, stored, task))
        self._labels = [*stored.labels, *stored.classes] if stored and stored.use != "fine_tune" else []
        trains = self.mode in TRAINING_MODES
        if task.has_classes and open_data and not self.labels and (trains or not self.pipe.DATA.CLASSES):
            survey = self._survey()
            self._labels = survey.classes
            self._update(resolve(self.written, survey, stored, task))
        was_tested = task.has_classes and self.stored and self.stored.use in ("evaluate", "outside")
        if (self._is_resolved and _differ(before, self._resolved, MODEL_KEYS)) or (was_tested and self.mode == "train"):
            self._models = Models()
        self._stored, self._is_resolved = stored, True

    def settle_classes(self, classes: list[str]) -> None:
        """Resolve only that much, for scoring, which has no model and mustn't import one."""
        self._keep_edits()
        self._use(self.written.cfg)
        self.pipe.DATA.CLASSES = classes
        self._resolved, self._models = _flat(self.cfg), Models()

    def _use(self, cfg: Mapping[str, Any]) -> None:
        before = self._resolved
        self._update(cfg)
        if _differ(before, self._resolved, DATA_KEYS):
            self.forget_data()

    def forget_data(self) -> None:
        self._splits = Splits(self.cfg, self.splits.fold)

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

    def test_sets(self, task: Pipeline) -> Iterator[tuple[str, LabelledDataset]]:
        """Each test set, with the name that its metrics are filed under."""
        from_checkpoint = task.has_classes and self.stored and not self.written.cfg.PIPELINE.DATA.CLASSES
        for name, written in {"": "", **self.splits.further_sets()}.items():
            if (dataset := task.open_test_set(written)) is None:
                continue
            if from_checkpoint and (survey := survey_of(dataset)).splits:
                refuse_classes([label for label in survey.classes if label not in self.labels], self.pipe.DATA.CLASSES)
            yield name, dataset

    def require(self, task: Pipeline, *hooks: str) -> None:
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
