"""The Pipeline class: the hooks that a task fills in, what they see, and the modes.

Whatever needs torch is imported where it is used, so that the modes without a model never load it.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar, cast

from easydict import EasyDict
from typing_extensions import Self

from pipeline.config.choices import MODES
from pipeline.errors import UsageError, exit_on_error, explaining_dead_workers
from pipeline.original import OriginalMembers
from pipeline.run.choose_config import choose_config
from pipeline.run.kfold import cross_validate, is_cross_validated
from pipeline.run.launch import launch
from pipeline.run.options import ConfigSource, Options, Opts
from pipeline.run.read_config import read_config
from pipeline.run.run import ExtraModel, Run
from pipeline.run.table import Table
from pipeline.run.task_hooks import placeholder
from pipeline.scripts import metric_function, model_class
from pipeline.types import Answer, Metrics, Survey, Truth

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import Tensor, nn

    from pipeline.data.protocol import LabelledDataset
    from pipeline.engine.model import Model

T = TypeVar("T")
M = TypeVar("M", bound="nn.Module")


class Pipeline(OriginalMembers):
    """A task. Subclass it, and write `loss`, `eval_step` and `eval`.

    In every hook, `data` is a batch as the loader gave it, and `output` is the model's output for it, in fp32.
    A subclass may give its own members any name with an underscore; the library uses none of them.

    Args:
        args: What `parse_args()` gives. Its mode is run at once, and a failure ends the process with a message.

    Example:
        >>> class Regression(Pipeline):
        ...     def loss(self, data, output):
        ...         self.add_loss("l1", (output - data[1].to(self.device)).abs())
        >>> Regression(parse_args())  # doctest: +SKIP
    """

    best_metric = ""  # what picks the best checkpoint, unless TRAIN.BEST_METRIC names another
    has_classes = False  # whether DATA.CLASSES comes from the data, and then from the checkpoint
    can_fit_input_size = False  # whether `complete_config` chooses the input size when DATA.FIT_INPUT_SIZE asks
    capturable = False  # whether `loss` has fixed shapes and reads no value, so that a CUDA graph can hold it
    default_model: tuple[str, str, str] | None = None  # PIPELINE.MODEL's TASK, SCRIPT and NAME, if it names no script

    def __init__(self, args: object) -> None:
        with exit_on_error():
            self.__start(Options.from_args(args))
            # predict() would read the answers back, which a long video has no memory for.
            start = self.__write_predictions if self.mode == "predict" else getattr(self, self.mode)
            launch(self.__run, type(self), start)

    @classmethod
    def from_config(
        cls, cfg: ConfigSource | Sequence[ConfigSource] | None = None, opts: Opts | None = None, **flags: Any
    ) -> Self:
        """Build a task without running it. Its modes then raise UsageError or RunError.

        Args:
            cfg: A config's path, its content as a dict, or a list of those. With None, `data` or `weights` picks it.
            opts: Dotted keys and their values, as for --opts.
            **flags: The command line's other flags, such as `epochs=1` or `output="results/first"`.

        Returns:
            The task.

        Example:
            >>> Detection.from_config("voc.yml", data="my_voc", epochs=10).train()["AP"]
        """
        task = cls.__new__(cls)
        task.__start(Options(cfg, opts=opts, **flags))  # noqa: SLF001
        if not (task.has_classes or task.default_model):  # those wait, since their model may need the data
            _ = task.model
        return task

    # Hooks to fill in.

    def load_default_model_cfg(self) -> Mapping[str, object]:
        """Return the MODEL section's keys. Each default sets its key's type; a `Key` adds a range and help."""
        return EasyDict()

    def setup(self) -> None:
        """Make the subclass's own state. It runs once, when the model has been built."""

    @placeholder
    def loss(self, data: Any, output: Any) -> None:
        """Call `add_loss` for each term of a batch's loss."""
        raise NotImplementedError

    @placeholder
    def fit(self, batches: Iterable[Any]) -> None:
        """Fit a model that needs no gradients, in place of `loss`.

        Args:
            batches: The training batches. Each pass over them gives the same ones.
        """
        raise NotImplementedError

    @placeholder
    def eval_step(self, data: Any, output: Any) -> None:
        """Call `add_eval` with what `eval` needs to know of a test batch."""
        raise NotImplementedError

    @placeholder
    def eval(self) -> None:
        """Read `eval_table()` and call `add_metric`. By default, the configured metric script does."""
        for name, value in metric_function(self.pipe_cfg)(self.eval_table(), self.cfg).items():
            self.add_metric(name, value)

    def decoder(self) -> Any:
        """Return the object whose `decode(outputs, frame)` turns outputs into answers, or None to leave them raw."""
        return None

    @placeholder
    def eval_answer(self, truth: Truth, answer: Answer) -> None:
        """Call `add_eval` with the row that `eval_step` would add for an image.

        Args:
            truth: The image's labels.
            answer: Its answer, from the bundle or from the file that is being scored.
        """
        raise NotImplementedError

    def predict_step(self, image: np.ndarray, output: Any) -> Answer | None:
        """Return the answer for one RGB image, by default the decoder's, or None to have the raw outputs saved."""
        from pipeline.modes.predict.inference import decode_output

        return decode_output(self.__run, image, output)

    def visualize(self, folder: Path) -> None:
        """Draw the test results into that folder, for TEST.VIS. By default, the decoder does."""
        from pipeline.modes.test import draw_test_set

        draw_test_set(self.__run, folder)

    # Hooks that few tasks need.

    def complete_config(self, cfg: EasyDict, survey: Survey | None, given: Collection[str]) -> None:
        """Fill in the keys that follow from the data or from other keys.

        Args:
            cfg: The config to change. Change nothing else, since this may run more than once.
            survey: What the data holds, where its classes were needed.
            given: The dotted keys that the user set.
        """

    def build_model(self) -> nn.Module:
        """Return a new model. By default it is the class that PIPELINE.MODEL names."""
        return model_class(self.pipe_cfg)(self.model_cfg)

    def carry_over(self, weights: dict[str, Tensor], old_cfg: EasyDict | None) -> dict[str, Tensor]:
        """Fit the weights of a model with another config, such as other classes, to this one.

        Args:
            weights: The old model's state dict.
            old_cfg: Its config, or None for a bare state dict.

        Returns:
            The state dict to load.
        """
        return weights

    def prepare_model(self) -> Sequence[str] | None:
        """Get the loaded model ready for training, and return any names to freeze, as in TRAIN.FREEZE."""
        return None

    def prepare_batch(self, data: Any) -> Any:
        """Return the batch that the model and the other hooks get, from the one that the loader gave."""
        return data

    @placeholder
    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """Return the optimiser for those parameter groups, which have the configured learning rates and decays."""
        from pipeline.training.optimizer import make_optimizer

        return make_optimizer(groups, self.pipe_cfg.TRAIN)

    @placeholder
    def build_scheduler(
        self, optimizer: torch.optim.Optimizer, total_steps: int
    ) -> torch.optim.lr_scheduler.LRScheduler | None:
        """Return a scheduler to use in place of LR_SCHEDULE. It is stepped after each of the `total_steps`."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """Return the subclass's own state to checkpoint: tensors, numbers, text, and lists and dicts of those."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""

    @placeholder
    def load_own_weights(self, file: str) -> str:
        """Get the model ready, in a task that has no checkpoints.

        Args:
            file: The value of --weights, or ''.

        Returns:
            A name for the weights, for the log and the report.
        """
        raise NotImplementedError

    def ladder(self) -> Sequence[Mapping[str, object]]:
        """Return the models that `latency` times, each as the dotted keys that make it."""
        return [{}]

    def open_test_set(self, name: str) -> LabelledDataset | None:
        """Return the dataset for an entry of TEST.SETS, or for '' the test split. None leaves it out."""
        return self.__run.splits.open_extra_test_set(name) if name else self.__run.splits.test

    # What hooks call and see.

    def add_loss(self, name: str, value: Tensor) -> None:
        """Add a term to this batch's loss, which is the sum of all terms.

        Args:
            name: The term's name in the logs.
            value: A tensor of any shape, whose mean counts.
        """
        self.__run.logger.add_loss(name, value)

    def add_eval(self, row: Sequence[object] | Mapping[str, object]) -> None:
        """Add a row to `eval_table()`: a dict, with the same fields each time."""
        self.__run.logger.table.add(row)

    def eval_table(self) -> Table:
        """Return the rows of every process, in the dataset's order."""
        return self.__run.logger.table

    def add_metric(self, name: str, value: SupportsFloat) -> None:
        """Add a metric to this test's results.

        Args:
            name: Its name. `<class>/<metric>` goes into the report's table of classes.
            value: A number, or a tensor of one.
        """
        self.__run.logger.add_metric(name, value)

    def add_model(self, name: str, model: M, train: bool = True, best_metric: str = "", best_mode: str = "max") -> M:
        """Register an extra model, from `setup`. It follows the device, and is checkpointed.

        Args:
            name: A new identifier, other than `model`.
            model: The module.
            train: Whether it is trained too. If not, it is frozen.
            best_metric: The metric that picks its own best checkpoint, if it is to have one.
            best_mode: `max` or `min`: which way that metric is better.

        Returns:
            The same module.
        """
        extra = self.__run.models.extra
        if not name.isidentifier() or name in ("model", *extra) or best_mode not in ("max", "min"):
            raise ValueError("add_model needs a new name that is an identifier, and a best_mode of max or min")
        extra[name] = ExtraModel(model.to(self.device), train, best_metric, best_mode)
        if not train:
            model.requires_grad_(False).eval()
        return model

    def run_network(self, inputs: Any) -> Any:
        """Return the output for other inputs, such as tiles, from the network that is being tested or proven."""
        from pipeline.engine.loading import run_model

        network, batch = self.__run.network, (inputs, None)
        return network(batch) if network else run_model(self.model, batch, self.device)

    def training_data(self) -> LabelledDataset:
        """Return the dataset that is trained on."""
        return self.__run.splits.train

    def checkpoint_metrics(self) -> Mapping[str, float]:
        """Return the validation metrics that came with the weights being tested, deployed or predicted with."""
        return self.__run.models.validation

    @property
    def model(self) -> Any:
        """The main model, which is built when it is first needed."""
        if self.__run.models.main is None:
            from pipeline.engine.weights import resolve_and_build_model

            resolve_and_build_model(self.__run)
        return self.__run.models.main

    @model.setter
    def model(self, model: nn.Module) -> None:
        self.__run.models.main = model

    @property
    def global_step(self) -> int:
        """How many steps the model has been trained for."""
        return self.__run.models.step

    @global_step.setter
    def global_step(self, step: int) -> None:
        self.__run.models.step = step

    @cached_property
    def device(self) -> torch.device:
        """This process's device."""
        return self.__run.world.device(self.__run.options.cuda)

    @property
    def rank(self) -> int:
        """This process's number. Only rank 0 should write files."""
        return self.__run.world.rank

    # The modes.

    def train(self) -> Metrics:
        """Train, then test and deploy, and return the test metrics."""
        from pipeline.modes.train import train

        return self.__run_mode("train", train)

    def test(self) -> Metrics:
        """Test the trained weights, write the report, and return the metrics."""
        from pipeline.modes.test import test

        return self.__run_mode("test", test)

    def deploy(self) -> Mapping[str, Any]:
        """Write a proven bundle for each target, and return what verification.json holds."""
        from pipeline.modes.deploy import deploy

        return self.__run_mode("deploy", deploy)

    def predict(self, source: Any = None) -> list[Answer]:
        """Answer for images or for a video.

        Args:
            source: What --source takes, for which predict/ is written; or an RGB array, a PIL image or a list of
                images, for which nothing is.

        Returns:
            An answer for each image or frame.
        """
        if source is None or isinstance(source, str | Path | int):
            return json.loads(self.__write_predictions(source).read_bytes())
        answers = self.predictor()(source)
        return answers if isinstance(answers, list) else [answers]

    def predictor(self) -> Model:
        """Return the trained model, as `load` gives it."""
        from pipeline.modes.predict.task_model import TaskModel

        return self.__run_mode("predict", TaskModel)

    def check(self) -> Mapping[str, Any]:
        """Check the data, and return what check.json holds."""
        from pipeline.modes.check import check

        return self.__run_mode("check", check)

    def audit(self) -> Sequence[Mapping[str, Any]]:
        """Look for wrong labels, and return what audit/faults.json holds."""
        from pipeline.modes.audit import audit

        return self.__run_mode("audit", audit)

    def score(self, source: str | Path | None = None) -> Metrics:
        """Return the metrics of anyone's results, from the file or folder `source`, on the test split."""
        from pipeline.modes.score import score

        return self.__run_mode("score", score, source)

    def throughput(self) -> Mapping[str, Any]:
        """Time loading, inference and training, and return what throughput.json holds."""
        from pipeline.modes.throughput import throughput

        return self.__run_mode("throughput", throughput)

    def latency(self) -> Mapping[str, Any]:
        """Time the `ladder` of models in each target, and return what latency/latency.json holds."""
        from pipeline.modes.latency import latency

        return self.__run_mode("latency", latency)

    def __write_predictions(self, source: str | Path | int | None = None) -> Path:
        from pipeline.modes.predict import predict

        return self.__run_mode("predict", predict, source)

    def __run_mode(self, mode: str, work: Callable[[Run], T], source: str | Path | int | None = None) -> T:
        self.mode = mode
        self.__run.start_mode(mode, source)
        with explaining_dead_workers():
            return cast(T, cross_validate(self.__run)) if is_cross_validated(self.__run) else work(self.__run)

    def __start(self, options: Options) -> None:
        def make_task(child: Run) -> Pipeline:
            return copy.copy(self).__attach(child)  # noqa: SLF001

        if options.mode == "label":
            raise UsageError("`label` needs no task of your own: run it with edgepipe, and a bundle as --teacher")
        if options.mode not in MODES:
            raise UsageError(f"the mode must be one of {', '.join(MODES)}, not {options.mode!r}")
        options = choose_config(options)
        self.__attach(Run(options, read_config(options, self.load_default_model_cfg() or {}), self, make_task))

    def __attach(self, run: Run) -> Self:
        self.__run, self.mode = run, run.mode
        self.cfg, self.pipe_cfg, self.model_cfg = run.cfg, run.cfg.PIPELINE, run.cfg.MODEL
        return self
