"""What was asked for on the command line or in `from_config`, and the config that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .._checkpoint import Checkpoint
from .._errors import DataError, Problem, UsageError
from . import nodes
from .load import Written, merge_layers, override, read_layers

MODES = ("train", "test", "deploy", "predict", "check", "score", "throughput")


@dataclass
class Options:
    cfg: Any = None  # a path, a dict, or a list of those
    mode: str = "train"
    cuda: bool = False
    opts: Sequence[Any] | Mapping[str, Any] | None = None
    data: str | Path | None = None
    output: str | Path | None = None
    epochs: int | None = None
    batch_size: int | None = None
    resume: bool | str | Path | None = None
    weights: str | Path | None = None
    source: str | Path | None = None
    nproc: int | None = None

    @classmethod
    def of(cls, args: Any) -> "Options":
        return cls(**{field.name: getattr(args, field.name) for field in fields(cls) if hasattr(args, field.name)})

    def read(self, model_defaults: Mapping[str, Any], check: bool = True) -> Written:
        """The files and the flags, merged."""
        if self.mode not in MODES:
            raise UsageError(f"the mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        problems: list[Problem] = []
        written = merge_layers(self._file_layers(problems), self._flag_layers(problems), model_defaults, problems)
        if problems and check:
            raise DataError(sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or 0)))
        if self.cuda and "PIPELINE.DATA.NUM_WORKERS" not in written.flagged:
            data = written.cfg.PIPELINE.DATA
            data.NUM_WORKERS = max(data.NUM_WORKERS, data.GPU_WORKERS)
        return written

    def _file_layers(self, problems: list[Problem]) -> list[nodes.Node]:
        if self.cfg is None and self.weights:
            return [nodes.from_value(Checkpoint.load(self.weights).portable_config(), str(self.weights))]
        if self.cfg is None:
            raise UsageError("give --cfg FILE, or --weights FILE to use the config that a checkpoint carries")
        layers = []
        for entry in self.cfg if isinstance(self.cfg, list | tuple) else [self.cfg]:
            is_file = not isinstance(entry, Mapping)
            layers += read_layers([entry], problems) if is_file else [nodes.from_value(entry, "cfg")]
        return layers

    def _flag_layers(self, problems: list[Problem]) -> list[nodes.Node]:
        if isinstance(self.opts, Mapping):
            layers = [override(key, nodes.from_value(value, "opts")) for key, value in self.opts.items()]
        else:
            opts, layers = list(self.opts or []), []
            if len(opts) % 2:
                raise UsageError(f"--opts takes pairs of KEY VALUE, but {opts[-1]!r} is left over")
            for key, value in zip(opts[::2], opts[1::2], strict=True):
                text = isinstance(value, str)
                node = nodes.parse(value, "--opts", problems, lines=False) if text else nodes.from_value(value, "opts")
                layers.append(override(key, node))
        fine_tune = self.weights if self.mode == "train" else None
        short = [
            ("--data", "DATA.ROOT", self.data and Path(self.data).expanduser().absolute()),
            ("--output", "TRAIN.RESULTS_ROOT", self.output),
            ("--epochs", "TRAIN.END_EPOCH", self.epochs),
            ("--batch-size", "TRAIN.BATCH_SIZE", self.batch_size),
            ("--resume", "TRAIN.RESUME", True if self.resume else None),
            ("--weights", "TRAIN.FINE_TUNE", True if fine_tune else None),
            ("--weights", "TRAIN.FINE_TUNE_MODEL", fine_tune),
        ]
        given = [(flag, key, value) for flag, key, value in short if value is not None]
        return layers + [override(f"PIPELINE.{key}", nodes.from_value(value, flag)) for flag, key, value in given]
