"""The Pipeline class: the hooks that a task fills in, and the modes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from easydict import EasyDict

from ._config.schema import PREPROCESSING_KEYS
from ._engine.world import World
from ._errors import UsageError, exit_status
from ._log import log
from ._options import Options
from ._scripts import load_object
from ._splits import Splits
from ._table import Table

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import Tensor, nn

    from ._engine.checkpoint import Checkpoint
    from ._images import Preprocess

M = TypeVar("M", bound="nn.Module")


@dataclass
class FurtherModel:
    model: nn.Module
    train: bool
    best_metric: str
    best_mode: str


class Pipeline:
    """Subclass this and write `loss`, `eval_step` and `eval`. `Task(args)` then runs `args.mode`."""

    best_metric = ""  # what picks the best checkpoint, unless TRAIN.BEST_METRIC names another
    _model: Any

    def __init__(self, args: Any) -> None:
        from ._modes.launch import launch

        with exit_status():
            self._configure(Options.of(args))
            launch(self)

    @classmethod
    def from_config(cls, cfg: Any = None, opts: Sequence[Any] | Mapping[str, Any] | None = None, **flags: Any) -> Self:
        """Build without running. `cfg` is a path, a dict or a list of those; `flags` are the command line's."""
        task = cls.__new__(cls)
        task._configure(Options(cfg, opts=opts, **flags))
        task._prepare()
        return task

    @staticmethod
    def default_config() -> EasyDict:
        """The PIPELINE section's defaults, for using a dataset or a metric on its own."""
        return Options({}).config({})[0]

    # Hooks to fill in.

    def load_default_model_cfg(self) -> Mapping[str, Any]:
        """The defaults, and so the schema, of the MODEL section."""
        return EasyDict()

    def setup(self) -> None:
        """Make the subclass's own state. Runs once, when the model has been built."""

    def loss(self, data: Any, output: Any) -> None:
        """Call `add_loss` for each term."""
        raise NotImplementedError

    def eval_step(self, data: Any, output: Any) -> None:
        """Call `add_eval` with what `eval` needs to know of this batch."""
        raise NotImplementedError

    def eval(self) -> None:
        """Read `eval_table()` and call `add_metric`. By default, through the configured metric script."""
        test = self.pipe_cfg.TEST
        evaluate = load_object(test.EVAL_SCRIPT, test.EVAL_FUNCTION, "PIPELINE.TEST.EVAL_SCRIPT and EVAL_FUNCTION")
        for name, value in evaluate(self.eval_table(), self.cfg).items():
            self.add_metric(name, value)

    def visualize(self, folder: Path) -> None:
        """With TEST.VIS, draw the rows of `eval_table()` into the folder."""
        log.warning(f"TEST.VIS draws nothing, since {type(self).__name__} has no visualize(folder)")

    def predict_step(self, image: np.ndarray, output: Any) -> Mapping[str, Any] | None:
        """The answer for one RGB image, as JSON values. With None, the raw outputs are saved."""
        return None

    def build_model(self) -> nn.Module:
        names = self.pipe_cfg.MODEL
        if not (names.SCRIPT and names.NAME):
            raise UsageError("set PIPELINE.MODEL.SCRIPT and NAME: the class NAME in model/<TASK>/<SCRIPT>.py")
        script = f"model.{names.TASK}.{names.SCRIPT}"
        return load_object(script, names.NAME, "PIPELINE.MODEL.SCRIPT and NAME")(self.model_cfg)

    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """`groups` are the trained parameters, with the configured rates and decays."""
        from ._engine.optimizer import make_optimizer

        return make_optimizer(groups, self.pipe_cfg.TRAIN)

    def build_scheduler(self, optimizer: torch.optim.Optimizer, total_steps: int) -> Any:
        """A torch scheduler, stepped after each step, to use instead of LR_SCHEDULE."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """The subclass's own state to checkpoint: tensors, numbers, text, and lists and dicts of those."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""

    # What hooks call and see.

    def add_loss(self, name: str, value: Tensor) -> None:
        self._losses[name] = self._losses[name] + value.mean() if name in self._losses else value.mean()

    def add_eval(self, row: Sequence[Any] | Mapping[str, Any]) -> None:
        self._table.add(row)

    def eval_table(self) -> Table:
        return self._table

    def add_metric(self, name: str, value: Any) -> None:
        self._metrics[name] = float(value)

    def add_model(self, name: str, model: M, train: bool = True, best_metric: str = "", best_mode: str = "max") -> M:
        """From `setup`: register a further model, which follows the device and is checkpointed."""
        if not name.isidentifier() or name in ("model", *self._further) or best_mode not in ("max", "min"):
            raise ValueError("add_model needs a new name that is an identifier, and a best_mode of max or min")
        self._further[name] = FurtherModel(model.to(self.device), train, best_metric, best_mode)
        if not train:
            model.requires_grad_(False).eval()
        return model

    @property
    def model(self) -> Any:
        if self._model is None:
            self._build()
        return self._model

    @model.setter
    def model(self, model: nn.Module) -> None:
        self._model = model

    @cached_property
    def device(self) -> torch.device:
        return self._world.device(self._options.cuda)

    @property
    def rank(self) -> int:
        """This process's number. Only rank 0 should write files."""
        return self._world.rank

    # The modes.

    def train(self) -> dict[str, float]:
        """Train, then test and deploy. Returns the test metrics."""
        return self._run("train")

    def test(self) -> dict[str, float]:
        return self._run("test")

    def deploy(self) -> dict[str, Any]:
        """Returns what verification.json holds."""
        return self._run("deploy")

    def predict(self, source: str | Path | None = None) -> list[dict[str, Any]]:
        """Returns what predictions.json holds."""
        import json

        self._options.source = source or self._options.source
        return json.loads(self._run("predict").read_bytes())

    def check(self) -> dict[str, Any]:
        """Returns what check.json holds."""
        return self._run("check")

    def score(self, source: str | Path | None = None) -> dict[str, float]:
        self._options.source = source or self._options.source
        return self._run("score")

    def throughput(self) -> dict[str, Any]:
        return self._run("throughput")

    def _run(self, mode: str) -> Any:
        self.mode = mode
        folds = self.pipe_cfg.TRAIN.KFOLD > 0 and not self._splits.fold
        if folds and (mode == "train" or (mode in ("test", "deploy") and not self._options.weights)):
            mode = "kfold"
        return import_module(f"._modes.{mode}", __package__).run(self)

    # The core's own, some of which the built-in tasks extend.

    def _configure(self, options: Options, world: World | None = None) -> None:
        self.cfg, self._flagged = options.config(self.load_default_model_cfg() or {})
        self.pipe_cfg, self.model_cfg = self.cfg.PIPELINE, self.cfg.MODEL
        if options.cuda and "PIPELINE.DATA.NUM_WORKERS" not in self._flagged:
            self.pipe_cfg.DATA.NUM_WORKERS = max(self.pipe_cfg.DATA.NUM_WORKERS, self.pipe_cfg.DATA.GPU_WORKERS)
        self.mode, self.global_step = options.mode, 0
        self._options, self._world, self._splits = options, world or World(), Splits(self.cfg)
        self._results = Path(self.pipe_cfg.TRAIN.RESULTS_ROOT).expanduser()
        self._model = None
        self._further: dict[str, FurtherModel] = {}
        self._losses: dict[str, Tensor] = {}
        self._metrics: dict[str, float] = {}
        self._table = Table()
        self._input_shape: list[int] = []  # of one training sample

    def _prepare(self, checkpoint: Checkpoint | None = None) -> None:
        """Build the model, ready for the weights of that checkpoint."""
        if checkpoint and checkpoint.config and self.mode != "train":
            for key in PREPROCESSING_KEYS:
                if (then := checkpoint.config["PIPELINE"]["DATA"][key]) != self.pipe_cfg.DATA[key]:
                    log.warning(f"DATA.{key} is {self.pipe_cfg.DATA[key]!r}, but the model was trained with {then!r}")
        if self._model is None:
            self._build()

    def _build(self) -> None:
        from ._engine.seeding import seed_everything

        seed_everything(self.pipe_cfg.SEED)
        self._further.clear()
        self._model = self.build_model().to(self.device)
        self.setup()

    def _load_trained(self) -> str:
        """Take the weights to test, deploy or predict with. Returns which they are, in words."""
        from ._engine.weights import load_trained

        return load_trained(self)

    def _writes(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Pipeline, hook)

    def _near(self, hook: str) -> str:
        """A sentence ending that points at a method which looks like a misspelling of the hook."""
        near = get_close_matches(hook, set(dir(type(self))) - set(dir(Pipeline)), n=1, cutoff=0.75)
        return f"; is {near[0]} a misspelling?" if near else ""

    def _require(self, *hooks: str) -> None:
        for hook in hooks:
            if not self._writes(hook):
                raise UsageError(
                    f"--mode {self.mode} needs {type(self).__name__}.{hook}(self, data, output){self._near(hook)}"
                )
        if "eval_step" in hooks and not self._writes("eval"):
            test = self.pipe_cfg.TEST
            load_object(test.EVAL_SCRIPT, test.EVAL_FUNCTION, "PIPELINE.TEST.EVAL_SCRIPT and EVAL_FUNCTION")

    def _preprocess(self) -> Preprocess:
        from ._images import Preprocess

        base = Preprocess.from_config(self.cfg, self._input_shape[1:] if len(self._input_shape) == 3 else ())
        grey = self._input_shape[:1] == [1]
        return Preprocess(base.size, base.resize, base.mean, base.std, "GRAY" if grey else "RGB", base.crop)

    def _test_sets(self) -> Iterable[tuple[str, Any]]:
        """Each test set, with the name that its metrics are filed under."""
        yield "", self._splits.test
        for name, written in self._splits.further_sets().items():
            yield name, self._splits.further(written)

    def _frozen(self) -> list[str]:
        """The names and patterns of what is not to be trained."""
        return self.pipe_cfg.TRAIN.FREEZE

    def _checkpoint_extras(self) -> dict[str, Any]:
        return {"labels": []}

    def _carry_over(self, weights: dict[str, Tensor], checkpoint: Checkpoint) -> dict[str, Tensor]:
        """The weights to fine-tune from."""
        return weights

    def _write_results(self, folder: Path, dataset: Any) -> None:
        """Save what `eval_table()` holds, beside the metrics."""
