"""Where training figures go. A resumed run first drops what was written after its snapshot."""

from __future__ import annotations

import json
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._config.load import plain
from .._errors import RunError, UsageError
from .._files import finite, write_csv, write_text
from .._log import log, progress_bar

if TYPE_CHECKING:
    from .._base import Pipeline

Figures = dict[str, float]
TAGS = {"train": "training_losses", "validation": "test_metrics"}


class Writer:
    """Lives on rank 0 while training runs. `cleanup` is closed when it ends, however it ends."""

    def __init__(self, task: Pipeline, total_steps: int, cleanup: ExitStack) -> None:
        self.task, self.train = task, task.pipe_cfg.TRAIN
        self.open(total_steps, cleanup)

    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        """Get ready to go on from the task's global step."""

    def tick(self, losses: Figures) -> None:
        """After every step."""

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        """`kind` is train (the losses and `lr`) or validation."""

    def history(self, rows: list[Figures]) -> None:
        """The row of every epoch so far: when training starts, and after each epoch."""

    def histograms(self) -> None:
        """After each epoch."""


def _text(figures: Figures) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in figures.items())


def _tagged(kind: str, figures: Figures) -> Figures:
    return {"learning_rate" if name == "lr" else f"{TAGS[kind]}/{name}": value for name, value in figures.items()}


class Terminal(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        self.advance = cleanup.enter_context(progress_bar("train", total_steps, self.task.global_step))

    def tick(self, losses: Figures) -> None:
        self.advance(note=_text(losses))

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        if kind == "validation":  # of many metrics, the leading ones say enough
            best = self.train.BEST_METRIC or self.task.best_metric
            leading = {*[name for name in figures if not name.startswith("ema/")][:3], best, "loss"}
            figures = {name: value for name, value in figures.items() if name.removeprefix("ema/") in leading}
        log.info(f"epoch {epoch}  step {self.task.global_step}  {kind}  {_text(figures)}")


class Csv(Writer):
    def history(self, rows: list[Figures]) -> None:
        if rows:
            write_csv(self.task._results / "summary.csv", rows)


class JsonLines(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        path = self.task._results / "metrics.jsonl"
        lines = path.read_text("utf-8").splitlines(keepends=True) if path.exists() else []
        whole = [line for line in lines if line.endswith("}\n")]
        write_text(path, "".join(line for line in whole if json.loads(line)["step"] <= self.task.global_step))
        self.file = cleanup.enter_context(path.open("ab", buffering=0))

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        record = {"step": self.task.global_step, "epoch": epoch, **finite(_tagged(kind, figures))}
        self.file.write(json.dumps(record).encode() + b"\n")


class TensorBoard(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        # SummaryWriter's queue could still hold events when a snapshot is saved, so they are written directly.
        from tensorboardX.event_file_writer import EventsWriter

        folder = self.task._results / "tflog"
        folder.mkdir(exist_ok=True)
        earlier = list(folder.glob("events.out.tfevents.*"))
        for path in earlier:
            _cut_events(path, self.task.global_step)
        self.events = EventsWriter(str(folder / "events"), f".{len(earlier):04}")
        cleanup.callback(self.events.close)

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in _tagged(kind, figures).items()]
        self.write(Summary(value=values))

    def histograms(self) -> None:
        from tensorboardX.summary import histogram

        for name, parameter in self.task.model.named_parameters() if self.train.TB_LOG_PARAM_HIST else ():
            if self.train.TB_FILTER in name:
                self.write(histogram(name, parameter.detach().float().cpu().numpy(), "auto", max_bins=64))

    def write(self, summary: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self.events.write_event(Event(wall_time=time.time(), step=self.task.global_step, summary=summary))
        self.events.flush()


def _cut_events(path: Path, step: int) -> None:
    """End an event file before its first later or torn record. A record is length, checksum, data, checksum."""
    from tensorboardX.proto.event_pb2 import Event

    with path.open("r+b") as file:
        end = 0
        while len(header := file.read(12)) == 12:
            (length,) = struct.unpack("<Q", header[:8])
            record = file.read(length + 4)
            if len(record) < length + 4 or Event.FromString(record[:length]).step > step:
                break
            end = file.tell()
        file.truncate(end)


class Wandb(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        try:
            import wandb
        except ImportError:
            raise UsageError("the wandb writer needs the `wandb` package: pip install wandb") from None
        import secrets

        id_file = self.task._results / "wandb_id.txt"  # so that a resumed run goes on in the same page
        if not id_file.exists():
            write_text(id_file, secrets.token_hex(4))
        try:
            self.run = wandb.init(
                project=self.train.WANDB_PROJECT,
                name=self.train.WANDB_NAME or None,
                id=id_file.read_text().strip(),
                resume="allow",
                dir=self.task._results,
                config=plain(self.task.cfg),
            )
        except wandb.Error as error:
            raise UsageError(f"Weights & Biases could not start: {error}") from None
        cleanup.callback(self.run.finish)
        self.run.define_metric("*", step_metric="global_step")
        if self.train.WANDB_WATCH:
            every = self.train.DISP_INTERVAL if self.train.DISP_INTERVAL > 0 else 1000
            self.run.watch(self.task.model, log="gradients", log_freq=every)
            cleanup.callback(self.run.unwatch)

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        self.run.log({"global_step": self.task.global_step, **_tagged(kind, figures)})


WRITERS = {"terminal": Terminal, "csv": Csv, "jsonl": JsonLines, "tensorboard": TensorBoard, "wandb": Wandb}


class Writers:
    """All the configured writers, as one."""

    def __init__(self, writers: list[Writer]) -> None:
        self.writers = writers

    def send(self, event: str, *arguments: Any) -> None:
        try:
            for writer in self.writers:
                getattr(writer, event)(*arguments)
        except OSError as error:
            raise RunError(f"could not write the training log: {error}") from error


@contextmanager
def open_writers(task: Pipeline, total_steps: int) -> Iterator[Writers]:
    names = dict.fromkeys(task.pipe_cfg.TRAIN.WRITERS if task.rank == 0 else [])
    cleanup = ExitStack()
    try:
        yield Writers([WRITERS[name](task, total_steps, cleanup) for name in names])
    finally:
        with suppress(OSError):  # on a full disk, the first failure is the one to report
            cleanup.close()
