"""Where training figures go. A resumed run first drops what was written after its snapshot."""

import json
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pipeline.config.load import plain
from pipeline.errors import RunError, UsageError
from pipeline.log import log, progress_bar
from pipeline.results.files import as_csv, finite
from pipeline.results.names import EVENTS, STEPS, SUMMARY, WANDB_ID
from pipeline.run.run import Run

Figures = dict[str, float]
TAGS = {"train": "training_losses", "validation": "test_metrics"}


class Writer:
    """Lives on rank 0 while training runs. `cleanup` is closed when it ends, however it ends."""

    def __init__(self, run: Run, best_metric: str, total_steps: int, cleanup: ExitStack) -> None:
        self.run, self.results, self.models, self.train = run, run.results, run.models, run.pipe.TRAIN
        self.best_metric = self.train.BEST_METRIC or best_metric
        self.open(total_steps, cleanup)

    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        """Get ready to go on from the models' step."""

    def tick(self, losses: Figures) -> None:
        """After every step."""

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        """`kind` is train (the step's losses, and `lr`) or validation."""

    def means(self, figures: Figures, epoch: int, whole: bool) -> None:
        """With each train `scalars`: the epoch's mean losses, which are `whole` at its end."""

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
        self.advance = cleanup.enter_context(progress_bar("train", total_steps, self.models.step))

    def tick(self, losses: Figures) -> None:
        self.advance(note=_text(losses))

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        if kind == "validation":  # of many metrics, the leading ones say enough
            leading = {*[name for name in figures if not name.startswith("ema/")][:3], self.best_metric, "loss"}
            self.say(
                epoch, kind, {name: value for name, value in figures.items() if name.removeprefix("ema/") in leading}
            )

    def means(self, figures: Figures, epoch: int, whole: bool) -> None:
        self.say(epoch, "train" if whole else "train so far", figures)

    def say(self, epoch: int, kind: str, figures: Figures) -> None:
        log.info(f"epoch {epoch}  step {self.models.step}  {kind}  {_text(figures)}")


class Csv(Writer):
    def history(self, rows: list[Figures]) -> None:
        try:
            if rows:
                self.results.write(SUMMARY, as_csv(rows))
        except RunError as error:  # on Windows, while a spreadsheet has it open
            if not isinstance(error.__cause__, PermissionError):
                raise
            log.warning(f"{SUMMARY} is held open by another program; it catches up at the next epoch after that ends")


class JsonLines(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        lines = self.results.read(STEPS).splitlines(keepends=True)
        try:
            done = [line for line in lines if line.endswith(b"}\n") and json.loads(line)["step"] <= self.models.step]
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{self.results.root / STEPS} has lines that are not ours; move it away") from None
        path = self.results.root / self.results.write(STEPS, b"".join(done))
        self.file = cleanup.enter_context(path.open("ab", buffering=0))

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        record = {"step": self.models.step, "epoch": epoch, **finite(_tagged(kind, figures))}
        self.file.write(json.dumps(record).encode() + b"\n")


class TensorBoard(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        # SummaryWriter's queue could still hold events when a snapshot is saved, so they are written directly.
        from tensorboardX.event_file_writer import EventsWriter

        folder = self.results.root / EVENTS
        folder.mkdir(exist_ok=True)
        present, earlier = set(folder.iterdir()), [self.results.root / name for name in self.results.under(EVENTS)]
        for path in filter(Path.is_file, earlier):
            _cut_events(path, self.models.step)
        self.events = EventsWriter(str(folder / "events"), f".{len(present):04}")
        for path in set(folder.iterdir()) - present:
            self.results.record(f"{EVENTS}/{path.name}")
        cleanup.callback(self.events.close)

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in _tagged(kind, figures).items()]
        self.write(Summary(value=values))

    def histograms(self) -> None:
        from tensorboardX.summary import histogram

        for name, parameter in self.models.main.named_parameters() if self.train.TB_LOG_PARAM_HIST else ():
            if self.train.TB_FILTER in name:
                self.write(histogram(name, parameter.detach().float().cpu().numpy(), "auto", max_bins=64))

    def write(self, summary: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self.events.write_event(Event(wall_time=time.time(), step=self.models.step, summary=summary))
        self.events.flush()


def _cut_events(path: Path, step: int) -> None:
    """End an event file before its first later or torn record. A record is length, checksum, data, checksum."""
    from tensorboardX.proto.event_pb2 import Event

    with path.open("r+b") as file:
        end, size = 0, path.stat().st_size
        while len(header := file.read(12)) == 12:
            (length,) = struct.unpack("<Q", header[:8])
            record = file.read(min(length + 4, size))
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
        if not self.results.read(WANDB_ID):  # so that a resumed run goes on in the same page
            self.results.write(WANDB_ID, secrets.token_hex(4))
        try:
            self.page = wandb.init(
                project=self.train.WANDB_PROJECT,
                entity=self.train.WANDB_ENTITY or None,
                name=self.train.WANDB_NAME or None,
                id=self.results.read(WANDB_ID).decode().strip(),
                resume="allow",
                dir=self.results.root,
                config=plain(self.run.cfg),
            )
        except wandb.Error as error:
            raise UsageError(f"Weights & Biases could not start: {error}") from None
        cleanup.callback(self.page.finish)
        self.page.define_metric("*", step_metric="global_step")
        if self.train.WANDB_WATCH:
            every = self.train.DISP_INTERVAL if self.train.DISP_INTERVAL > 0 else 1000
            self.page.watch(self.models.main, log="gradients", log_freq=every)
            cleanup.callback(self.page.unwatch)

    def scalars(self, kind: str, figures: Figures, epoch: int) -> None:
        self.page.log({"global_step": self.models.step, **_tagged(kind, figures)})


WRITERS = {"terminal": Terminal, "csv": Csv, "jsonl": JsonLines, "tensorboard": TensorBoard, "wandb": Wandb}
FILES = {"csv": SUMMARY, "jsonl": STEPS, "tensorboard": f"{EVENTS}/events", "wandb": WANDB_ID}  # that each needs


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
def open_writers(run: Run, best_metric: str, total_steps: int) -> Iterator[Writers]:
    names = dict.fromkeys(run.pipe.TRAIN.WRITERS if run.world.rank == 0 else [])
    cleanup = ExitStack()
    try:
        yield Writers([WRITERS[name](run, best_metric, total_steps, cleanup) for name in names])
    finally:
        with suppress(OSError):  # on a full disk, the first failure is the one to report
            cleanup.close()
