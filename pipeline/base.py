"""The Pipeline class: the hooks that a task fills in, what they see, and the modes.

Whatever needs torch is imported where it is used, so that the modes without a model never load it.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from easydict import EasyDict
from typing_extensions import Self

from pipeline.config.choices import MODES
from pipeline.errors import UsageError, exit_status, explaining_dead_workers
from pipeline.original import OriginalMembers
from pipeline.run.choose_config import choose_config
from pipeline.run.kfold import is_cross_validated, kfold
from pipeline.run.launch import launch
from pipeline.run.options import Options
from pipeline.run.read_config import read_config
from pipeline.run.run import FurtherModel, Run
from pipeline.run.table import Table
from pipeline.run.task_hooks import placeholder
from pipeline.scripts import metric_function, model_class
from pipeline.types import Metrics, Survey, Truth

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import Tensor, nn

    from pipeline.engine.predictor import Predictor

T = TypeVar("T")
M = TypeVar("M", bound="nn.Module")


class Pipeline(OriginalMembers):
    """Subclass this and write `loss`, `eval_step` and `eval`. `Task(args)` then runs `args.mode`.

    A subclass may give its own members any name with an underscore; the core uses none of them.
    """

    best_metric = ""  # what picks the best checkpoint, unless TRAIN.BEST_METRIC names another
    has_classes = False  # whether DATA.CLASSES comes from the data, and then from the checkpoint
    capturable = False  # whether `loss` has fixed shapes and reads no value, so that a CUDA graph can hold it
    default_model: tuple[str, str, str] | None = None  # PIPELINE.MODEL's TASK, SCRIPT and NAME, if it names no script

    def __init__(self, args: Any) -> None:
        with exit_status():
            self.__start(Options.from_args(args))
            # predict() would read the answers back, which a long video has no memory for.
            start = self.__write_predictions if self.mode == "predict" else getattr(self, self.mode)
            launch(self.__run, type(self), start)

    @classmethod
    def from_config(cls, cfg: Any = None, opts: Sequence[Any] | Mapping[str, Any] | None = None, **flags: Any) -> Self:
        """Build without running. `cfg` is a path, a dict or a list of those; `flags` are the command line's."""
        task = cls.__new__(cls)
        task.__start(Options(cfg, opts=opts, **flags))  # noqa: SLF001
        if not (task.has_classes or task.default_model):  # those wait, since their model may need the data
            _ = task.model
        return task

    # Hooks to fill in.

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        """The defaults, and so the schema, of the MODEL section."""
        return EasyDict()

    def setup(self) -> None:
        """Make the subclass's own state. Runs once, when the model has been built."""

    @placeholder
    def loss(self, data: Any, output: Any) -> None:
        """Call `add_loss` for each term."""
        raise NotImplementedError

    @placeholder
    def fit(self, batches: Iterable[Any]) -> None:
        """In place of `loss`, for a model that needs no gradients. `batches` can be gone through again and again."""
        raise NotImplementedError

    @placeholder
    def eval_step(self, data: Any, output: Any) -> None:
        """Call `add_eval` with what `eval` needs to know of this batch."""
        raise NotImplementedError

    @placeholder
    def eval(self) -> None:
        """Read `eval_table()` and call `add_metric`. By default, through the configured metric script."""
        for name, value in metric_function(self.pipe_cfg)(self.eval_table(), self.cfg).items():
            self.add_metric(name, value)

    def decoder(self) -> Any:
        """What the model's outputs mean, for predict, pictures, the proof and the bundle. None leaves them raw."""
        return None

    @placeholder
    def eval_answer(self, truth: Truth, answer: Mapping[str, Any]) -> None:
        """Call `add_eval` for an answer that came from elsewhere: the bundle, or the file that is being scored."""
        raise NotImplementedError

    def predict_step(self, image: np.ndarray, output: Any) -> Mapping[str, Any] | None:
        """The answer for one RGB image; by default the decoder's. With None, the raw outputs are saved."""
        from pipeline.modes.predict import decoded

        return decoded(self.__run, self, image, output)

    def visualize(self, folder: Path) -> None:
        """With TEST.VIS, draw the test results into the folder. By default, through the decoder."""
        from pipeline.modes.test import draw_all

        draw_all(self.__run, self, folder)

    # Hooks that few tasks need.

    def complete_config(self, cfg: Any, survey: Survey | None, given: Collection[str]) -> None:
        """Fill in the keys of `cfg` that follow from others, and change nothing else.

        `survey` is the data's, where its classes were needed. `given` holds the dotted keys that the user set.
        """

    def build_model(self) -> nn.Module:
        return model_class(self.pipe_cfg)(self.model_cfg)

    def carry_over(self, weights: dict[str, Tensor], old_cfg: Any) -> dict[str, Tensor]:
        """Fit the weights of a model with another config to this one. `old_cfg` is None for a bare state dict."""
        return weights

    def prepare_model(self) -> Sequence[str] | None:
        """Runs before training, when the weights are in place. May return names to freeze, as in TRAIN.FREEZE."""
        return None

    def prepare_batch(self, data: Any) -> Any:
        """The batch that the model and the other hooks get, from the one that the loader gave."""
        return data

    @placeholder
    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """`groups` are the trained parameters, with the configured rates and decays."""
        from pipeline.training.optimizer import make_optimizer

        return make_optimizer(groups, self.pipe_cfg.TRAIN)

    @placeholder
    def build_scheduler(self, optimizer: torch.optim.Optimizer, total_steps: int) -> Any:
        """A torch scheduler, stepped after each step, to use instead of LR_SCHEDULE."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """The subclass's own state to checkpoint: tensors, numbers, text, and lists and dicts of those."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""

    @placeholder
    def load_own_weights(self, file: str) -> str:
        """For a task that has no checkpoints: get the model ready, and name its weights. `file` is --weights."""
        raise NotImplementedError

    def ladder(self) -> Sequence[Mapping[str, Any]]:
        """The models that --mode latency times, each as the dotted keys that make it."""
        return [{}]

    def open_test_set(self, name: str) -> Any:
        """The dataset for an entry of TEST.SETS, or for '', the test split. None leaves it out."""
        return self.__run.splits.further(name) if name else self.__run.splits.test

    # What hooks call and see.

    def add_loss(self, name: str, value: Tensor) -> None:
        self.__run.logger.add_loss(name, value)

    def add_eval(self, row: Sequence[Any] | Mapping[str, Any]) -> None:
        self.__run.logger.table.add(row)

    def eval_table(self) -> Table:
        return self.__run.logger.table

    def add_metric(self, name: str, value: Any) -> None:
        self.__run.logger.add_metric(name, value)

    def add_model(self, name: str, model: M, train: bool = True, best_metric: str = "", best_mode: str = "max") -> M:
        """From `setup`: register a further model, which follows the device and is checkpointed."""
        further = self.__run.models.further
        if not name.isidentifier() or name in ("model", *further) or best_mode not in ("max", "min"):
            raise ValueError("add_model needs a new name that is an identifier, and a best_mode of max or min")
        further[name] = FurtherModel(model.to(self.device), train, best_metric, best_mode)
        if not train:
            model.requires_grad_(False).eval()
        return model

    def run_network(self, inputs: Any) -> Any:
        """From `eval_step` or `predict_step`: the output for further inputs, of the very network that is being run."""
        from pipeline.engine.loading import forward

        network, batch = self.__run.network, (inputs, None)
        return network(batch) if network else forward(self.model, batch, self.device)

    def training_data(self) -> Any:
        """The dataset that is trained on."""
        return self.__run.splits.train

    def checkpoint_metrics(self) -> Mapping[str, float]:
        """The validation figures that came with the weights being tested, deployed or predicted with."""
        return self.__run.models.validation

    @property
    def model(self) -> Any:
        if self.__run.models.main is None:
            from pipeline.engine.weights import build_on_demand

            build_on_demand(self.__run, self)
        return self.__run.models.main

    @model.setter
    def model(self, model: nn.Module) -> None:
        self.__run.models.main = model

    @property
    def global_step(self) -> int:
        return self.__run.models.step

    @global_step.setter
    def global_step(self, step: int) -> None:
        self.__run.models.step = step

    @cached_property
    def device(self) -> torch.device:
        return self.__run.world.device(self.__run.options.cuda)

    @property
    def rank(self) -> int:
        """This process's number. Only rank 0 should write files."""
        return self.__run.world.rank

    # The modes.

    def train(self) -> Metrics:
        """Train, then test and deploy. Returns the test metrics."""
        from pipeline.modes.train import train

        return self.__run_mode("train", train)

    def test(self) -> Metrics:
        """Test."""
        from pipeline.modes.test import test

        return self.__run_mode("test", test)

    def deploy(self) -> dict[str, Any]:
        """Returns what verification.json holds."""
        from pipeline.modes.deploy import deploy

        return self.__run_mode("deploy", deploy)

    def predict(self, source: Any = None) -> list[dict[str, Any]]:
        """For a --source, returns what predictions.json holds. Images in memory, or a list, write nothing."""
        if source is None or isinstance(source, str | Path | int):
            return json.loads(self.__write_predictions(source).read_bytes())
        answers = self.predictor()(source)
        return answers if isinstance(answers, list) else [answers]

    def predictor(self) -> Predictor:
        """The trained model as a function, which is what `pipeline.load` gives."""
        from pipeline.modes.predict import predictor

        return self.__run_mode("predict", predictor)

    def check(self) -> dict[str, Any]:
        """Returns what check.json holds."""
        from pipeline.modes.check import check

        return self.__run_mode("check", check)

    def audit(self) -> list[dict[str, Any]]:
        """Returns what audit/faults.json holds."""
        from pipeline.modes.audit import audit

        return self.__run_mode("audit", audit)

    def score(self, source: str | Path | None = None) -> Metrics:
        """Score."""
        from pipeline.modes.score import score

        return self.__run_mode("score", score, source)

    def throughput(self) -> dict[str, Any]:
        """Throughput."""
        from pipeline.modes.throughput import throughput

        return self.__run_mode("throughput", throughput)

    def latency(self) -> dict[str, Any]:
        """Returns what latency/latency.json holds."""
        from pipeline.modes.latency import latency

        return self.__run_mode("latency", latency)

    def __write_predictions(self, source: str | Path | int | None = None) -> Path:
        from pipeline.modes.predict import predict

        return self.__run_mode("predict", predict, source)

    def __run_mode(self, mode: str, work: Callable[[Run, Pipeline], T], source: str | Path | int | None = None) -> T:
        self.mode = mode
        self.__run.start_mode(mode, source)
        with explaining_dead_workers():
            return cast(T, kfold(self.__run, self)) if is_cross_validated(self.__run) else work(self.__run, self)

    def __start(self, options: Options) -> None:
        def make_task(child: Run) -> Pipeline:
            return copy.copy(self).__attach(child)  # noqa: SLF001

        if options.mode == "label":
            raise UsageError("--mode label needs no task of your own: run it with edgepipe, and a bundle as --teacher")
        if options.mode not in MODES:
            raise UsageError(f"the mode must be one of {', '.join(MODES)}, not {options.mode!r}")
        options = choose_config(options)
        self.__attach(Run(options, read_config(options, self.load_default_model_cfg() or {}), make_task))

    def __attach(self, run: Run) -> Self:
        self.__run, self.mode = run, run.mode
        self.cfg, self.pipe_cfg, self.model_cfg = run.cfg, run.cfg.PIPELINE, run.cfg.MODEL
        return self
