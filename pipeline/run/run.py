"""A run: all that the engine and the modes work with."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from easydict import EasyDict

from pipeline.config.load import WrittenConfig, flat_values
from pipeline.config.resolve import INPUT_SIZE, LiveConfig, StoredConfig, refuse_classes, resolve_config
from pipeline.data.protocol import LabelledDataset, get_survey
from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess
from pipeline.log import STANDALONE, log, logging_to
from pipeline.results.folder import ResultsDir
from pipeline.results.names import LOG
from pipeline.run.logger import Logger
from pipeline.run.options import Options
from pipeline.run.splits import Fold, Splits
from pipeline.run.task_hooks import misspelling_hint, overrides
from pipeline.run.world import World
from pipeline.scripts import metric_function
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.user_decoder import get_decoder
from pipeline.types import Provenance, Survey

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

    from pipeline.base import Pipeline

Network = Callable[[Any], Any]  # from a batch to the model's output
DATA_KEYS = ("PIPELINE.DATA.", "PIPELINE.SEED", "MODEL.POINTS")  # what an opened dataset may have read
TRAINING_MODES = ("train", "throughput", "audit")
MODEL_KEYS = ("MODEL.", "PIPELINE.MODEL.", "PIPELINE.DATA.CLASSES", INPUT_SIZE)


@dataclass
class ExtraModel:
    """A model that a task has registered with `add_model`."""

    model: nn.Module
    train: bool
    best_metric: str
    best_mode: str


@dataclass
class Models:
    """The task's models, and what belongs to their weights."""

    main: Any = None  # until it is built
    extra: dict[str, ExtraModel] = field(default_factory=dict)
    optimizer: Optimizer | None = None  # once training has begun
    step: int = 0  # how many steps they have been trained for
    input_shape: list[int] = field(default_factory=list)  # of one training sample
    validation: dict[str, float] = field(default_factory=dict)  # the metrics that came with the loaded weights
    provenance: Provenance = field(default_factory=Provenance)

    def all(self) -> list[nn.Module]:
        return [self.main, *(extra.model for extra in self.extra.values())]


class Run:
    """A task with its config, processes, data, models and results folder.

    Args:
        task: The task. `label` has none.
        make_task: Makes a task of the same class for a child run.
        fold: The samples to train on and those to hold out, in place of the data's own splits.
        world: The processes. By default, only this one.
        results: The results folder. By default, the config's.
    """

    def __init__(
        self,
        options: Options,
        written: WrittenConfig,
        task: Pipeline | None = None,
        make_task: Callable[[Run], Pipeline] | None = None,
        *,
        fold: Fold | None = None,
        world: World | None = None,
        results: ResultsDir | None = None,
    ) -> None:
        self._config = LiveConfig(written)
        self.written: Final = written
        self.cfg: Final[EasyDict] = self._config.cfg
        self.pipe: Final[EasyDict] = self.cfg.PIPELINE
        self.results: Final = results or ResultsDir(self.pipe.TRAIN.RESULTS_ROOT)
        self.logger: Final = Logger()  # what the task's hooks add
        self._options, self._make_task, self._world = options, make_task, world or World()
        self._splits, self._models = Splits(self.cfg, fold), Models()
        self._stored: StoredConfig | None = None
        self._labels: list[str] = []
        self._test_set: LabelledDataset | None = None
        self._network: Network | None = None
        self._is_resolved = False
        self._task = make_task(self) if make_task and task is None else task

    @property
    def task(self) -> Pipeline:
        assert self._task is not None
        return self._task

    @property
    def best_metric(self) -> str:
        """The metric that picks the best checkpoint, or ''."""
        return self.pipe.TRAIN.BEST_METRIC or self.task.best_metric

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
    def stored(self) -> StoredConfig | None:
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
        written: WrittenConfig | None = None,
        *,
        fold: Fold | None = None,
        results: ResultsDir | None = None,
        mode: str | None = None,
        weights: str | Path | None = None,
    ) -> Run:
        """Return a run with a task of its own, as for a fold. What is not given is as in this run."""
        self._config.keep_edits()
        return Run(
            replace(self._options, mode=mode or self.mode, weights=weights or self._options.weights),
            copy.deepcopy(written or self.written),
            make_task=self._make_task,
            fold=fold or self.splits.fold,
            world=self.world,
            results=results or self.results,
        )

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
    def renamed_classes(self, classes: list[str], class_map: Mapping[str, str | None]) -> Iterator[None]:
        """Work with other classes than the checkpoint's for a while, in data that is read through that map."""
        data = self.pipe.DATA
        before = data.CLASSES, data.CLASS_MAP, self._labels, self._splits
        data.CLASSES, data.CLASS_MAP, self._labels = classes, class_map, [*self._labels, *classes]
        self.reopen_data()
        try:
            yield
        finally:
            data.CLASSES, data.CLASS_MAP, self._labels, self._splits = before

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
            self.results.require_free(LOG, *needed)
            self.results.open_log()
        with logging_to(self.results.root / LOG, speak=self.world.rank == 0, verbose=self._options.verbose):
            if self._options.note:
                log.info(self._options.note)
                self._options = replace(self._options, note="")
            yield

    def log_locations(self, **files: str) -> None:
        """End a command by saying where those files of the results folder are, each after its title."""
        for title, name in files.items():
            log.log(STANDALONE, f"{title}: {self.results.root / self.results.actual_name(name)}")

    def resolve_config(self, stored: StoredConfig | None = None, open_data: bool = True) -> None:
        """Resolve the config for this mode, and for a checkpoint if one is to be loaded.

        A model that no longer fits it is dropped. With `open_data`, the data may be opened for its classes.
        """
        task = self.task
        self._config.keep_edits()
        before = flat_values(self.cfg)
        self._apply(resolve_config(self.written, None, stored, task))

        self._labels = [*stored.labels, *stored.classes] if stored and stored.use != "fine_tune" else []
        lacks_classes = not self._labels and (self.mode in TRAINING_MODES or not self.pipe.DATA.CLASSES)
        if task.has_classes and open_data and lacks_classes:
            survey = self._survey()
            self._labels = survey.classes
            self.follow_survey(survey, stored)

        is_other_model = self._is_resolved and self._config.differs(before, MODEL_KEYS)
        was_tested = task.has_classes and self._stored and self._stored.use in ("evaluate", "outside")
        if is_other_model or (was_tested and self.mode == "train"):
            self._models = Models()
        self._stored, self._is_resolved = stored, True

    def follow_survey(self, survey: Survey, stored: StoredConfig | None = None) -> None:
        """Resolve the keys that follow the data. The open data stays, unless it was opened for another input size."""
        before = self._config.last_resolved
        self._config.update(resolve_config(self.written, survey, stored, self.task))
        if self._config.differs(before, (INPUT_SIZE,)):
            self.reopen_data()

    def resolve_classes(self, classes: list[str]) -> None:
        """Resolve only the classes, for scoring, which has no model and mustn't import one."""
        self._config.keep_edits()
        cfg = copy.deepcopy(self.written.cfg)
        self._apply(cfg)
        cfg.PIPELINE.DATA.CLASSES = classes
        self._config.update(cfg)
        self._models = Models()

    def reopen_data(self) -> None:
        """Have the datasets opened anew when they are next needed."""
        self._splits = Splits(self.cfg, self.splits.fold)

    def _apply(self, cfg: EasyDict) -> None:
        before = self._config.last_resolved
        self._config.update(cfg)
        if self._config.differs(before, DATA_KEYS):
            self.reopen_data()

    def _survey(self) -> Survey:
        survey = get_survey(self.splits.train if self.mode in TRAINING_MODES else self.splits.test)
        if not (survey.classes or self.pipe.DATA.CLASSES):
            raise UsageError(f"{self.pipe.DATA.LOADER} has no `classes`; name them in PIPELINE.DATA.CLASSES")
        return survey

    def test_sets(self) -> Iterator[tuple[str, LabelledDataset]]:
        """Yield each test set, with the name that its metrics are filed under."""
        from_checkpoint = self.task.has_classes and self.stored and not self.written.cfg.PIPELINE.DATA.CLASSES
        for name, entry in {"": "", **self.splits.extra_test_sets()}.items():
            if (dataset := self.task.open_test_set(entry)) is None:
                continue
            if from_checkpoint and (survey := get_survey(dataset)).splits:
                refuse_classes([label for label in survey.classes if label not in self.labels], self.pipe.DATA.CLASSES)
            yield name, dataset

    def require(self, *hooks: str) -> None:
        """Refuse a task that lacks one of those hooks, or whose metric script is missing."""
        for hook in hooks:
            if not overrides(self.task, hook):
                needed = f"{type(self.task).__name__}.{hook}(self, data, output)"
                raise UsageError(f"`{self.mode}` needs {needed}{misspelling_hint(self.task, hook)}")
        if "eval_step" in hooks and not overrides(self.task, "eval"):
            metric_function(self.pipe)

    def decoder(self) -> Decoder | None:
        """Return the task's decoder for the config as it is now, or None if its outputs stay raw."""
        return get_decoder(self.task)

    def preprocess(self) -> Preprocess:
        """Return the preprocessing as the config says or, where it is silent, as the training samples suggest."""
        shape = self.models.input_shape
        declared = Preprocess.from_config(self.cfg, shape[1:] if len(shape) == 3 else ())
        return replace(declared, color="GRAY") if shape[:1] == [1] else declared
