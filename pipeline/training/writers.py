"""Where training's losses and metrics go. What a resumed run had written after its snapshot is dropped."""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pipeline.config.load import to_plain
from pipeline.errors import RunError, UsageError
from pipeline.log import log
from pipeline.progress import progress_bar
from pipeline.results.files import as_csv, non_finite_to_none
from pipeline.results.names import STEP_LOG, SUMMARY, TENSORBOARD_DIR, WANDB_ID
from pipeline.run.run import Run
from pipeline.types import Metrics


class Writer:
    """Lives on rank 0 while training runs. `cleanup` is closed when it ends, however it ends."""

    def __init__(self, run: Run, total_steps: int, cleanup: ExitStack) -> None:
        self.run, self.results, self.models = run, run.results, run.models
        self.train = run.pipe.TRAIN
        self.open(total_steps, cleanup)

    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        """Get ready to go on from the models' step."""

    def advance(self, losses: Metrics, epoch: int) -> None:
        """Count a step."""

    def write_training(self, scalars: Metrics, means: Metrics, epoch: int, ends_epoch: bool) -> None:
        """Write a step's losses and `lr`. `means` has the same names, over the epoch so far."""
        self.write_scalars(_tagged("training_losses", scalars), epoch)

    def write_validation(self, metrics: Metrics, epoch: int) -> None:
        self.write_scalars(_tagged("test_metrics", metrics), epoch)

    def write_scalars(self, scalars: Metrics, epoch: int) -> None:
        """Write the values of a step or a validation, under their tags."""

    def write_history(self, rows: list[Metrics]) -> None:
        """Write the row of every epoch so far: when training starts, and after each epoch."""

    def write_histograms(self) -> None:
        """Write the parameters' histograms, after each epoch."""


def _tagged(section: str, scalars: Metrics) -> Metrics:
    return {"learning_rate" if name == "lr" else f"{section}/{name}": value for name, value in scalars.items()}


def _format(scalars: Metrics) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in scalars.items())


def _short(value: float) -> str:
    """Return a figure whose width seldom changes, so that the bar's line stays still."""
    return f"{value:.3f}" if 0.001 <= abs(value) < 10 else f"{value:#.3g}"


class TerminalWriter(Writer):
    """Draws the progress bar, and logs a line of losses or metrics, which only --verbose also shows."""

    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        self.advance_bar = cleanup.enter_context(progress_bar("train", total_steps, self.models.step))
        self.validation = ""  # the latest figure

    def advance(self, losses: Metrics, epoch: int) -> None:
        terms = " ".join(f"{name} {_short(value)}" for name, value in losses.items())
        total, figure = f"loss {_short(sum(losses.values()))}", self.validation
        in_full = (terms if "loss" in terms else f"loss: {terms}") + (f"  val {figure}" if figure else "")
        notes = [note.strip() for note in (in_full, f"{terms}  {figure}", f"{total}  {figure}", total)]
        title = f"epoch {epoch}" if self.train.MAX_STEPS > 0 else f"epoch {epoch}/{self.train.END_EPOCH}"
        self.advance_bar(notes=notes, title=title)

    def write_history(self, rows: list[Metrics]) -> None:
        if not self.validation:  # a resumed run shows the figure that it had
            for row in rows:
                self._note_validation(row, self.run.best_metric)

    def _note_validation(self, metrics: Metrics, name: str) -> None:
        if values := [metrics[key] for key in (name, f"ema/{name}") if key in metrics]:
            better = max if self.train.BEST_MODE == "max" else min
            self.validation = f"{name} {_short(better(values))}"

    def write_training(self, scalars: Metrics, means: Metrics, epoch: int, ends_epoch: bool) -> None:
        stage = "train" if ends_epoch else "train so far"
        log.debug(f"epoch {epoch}  step {self.models.step}  {stage}  {_format(means)}")

    def write_validation(self, metrics: Metrics, epoch: int) -> None:
        names = [name for name in metrics if not name.startswith("ema/")]
        leading = {*names[:3], self.run.best_metric, "loss"}  # of many metrics, these say enough
        shown = {name: value for name, value in metrics.items() if name.removeprefix("ema/") in leading}
        log.debug(f"epoch {epoch}  step {self.models.step}  validation  {_format(shown)}")
        self._note_validation(metrics, self.run.best_metric or next(iter(names), ""))


class CsvWriter(Writer):
    def write_history(self, rows: list[Metrics]) -> None:
        try:
            if rows:
                self.results.write(SUMMARY, as_csv(rows))
        except RunError as error:  # on Windows, while a spreadsheet has it open
            if not isinstance(error.__cause__, PermissionError):
                raise
            log.warning(f"{SUMMARY} is held open by another program; it catches up at the next epoch after that ends")


class JsonLinesWriter(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        lines = self.results.read(STEP_LOG).splitlines(keepends=True)
        try:
            kept = [line for line in lines if line.endswith(b"}\n") and json.loads(line)["step"] <= self.models.step]
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{self.results.root / STEP_LOG} has lines that are not ours; move it away") from None
        path = self.results.root / self.results.write(STEP_LOG, b"".join(kept))
        self.file = cleanup.enter_context(path.open("ab", buffering=0))

    def write_scalars(self, scalars: Metrics, epoch: int) -> None:
        line = json.dumps({"step": self.models.step, "epoch": epoch, **non_finite_to_none(scalars)})
        self.file.write(f"{line}\n".encode())


class TensorBoardWriter(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        # SummaryWriter's queue could still hold events when a snapshot is saved, so they are written directly.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        folder = self.results.root / TENSORBOARD_DIR
        folder.mkdir(exist_ok=True)
        earlier_files = set(folder.iterdir())
        self.events = EventsWriter(str(folder / "events"), f".{len(earlier_files):04}")
        for path in set(folder.iterdir()) - earlier_files:
            self.results.record(f"{TENSORBOARD_DIR}/{path.name}")
        cleanup.callback(self.events.close)
        # SummaryWriter's purge_step: TensorBoard drops the earlier events from that step on, the step included.
        # It ignores a run's first START, and files of release 0.2 have none, so there are two.
        for _ in range(2):
            self._write_event(self.models.step + 1, session_log=SessionLog(status=SessionLog.START))

    def write_scalars(self, scalars: Metrics, epoch: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write_event(self.models.step, summary=Summary(value=values))

    def write_histograms(self) -> None:
        from tensorboardX.summary import histogram

        if not self.train.TB_LOG_PARAM_HIST:
            return
        for name, parameter in self.models.main.named_parameters():
            if self.train.TB_FILTER in name:
                values = parameter.detach().float().cpu().numpy()
                self._write_event(self.models.step, summary=histogram(name, values, "auto", max_bins=64))

    def _write_event(self, step: int, **fields: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self.events.write_event(Event(wall_time=time.time(), step=step, **fields))
        self.events.flush()


class WandbWriter(Writer):
    def open(self, total_steps: int, cleanup: ExitStack) -> None:
        try:
            import wandb
        except ImportError:
            raise UsageError("the wandb writer needs the `wandb` package: pip install wandb") from None
        if not self.results.read(WANDB_ID):  # so that a resumed run goes on in the same page
            self.results.write(WANDB_ID, secrets.token_hex(4))
        try:
            self.wandb_run = wandb.init(
                project=self.train.WANDB_PROJECT,
                entity=self.train.WANDB_ENTITY or None,
                name=self.train.WANDB_NAME or None,
                id=self.results.read(WANDB_ID).decode().strip(),
                resume="allow",
                dir=self.results.root,
                config=to_plain(self.run.cfg),
            )
        except wandb.Error as error:
            raise UsageError(f"Weights & Biases could not start: {error}") from None
        cleanup.callback(self.wandb_run.finish)
        self.wandb_run.define_metric("*", step_metric="global_step")
        if self.train.WANDB_WATCH:
            interval = self.train.DISP_INTERVAL if self.train.DISP_INTERVAL > 0 else 1000
            self.wandb_run.watch(self.models.main, log="gradients", log_freq=interval)
            cleanup.callback(self.wandb_run.unwatch)

    def write_scalars(self, scalars: Metrics, epoch: int) -> None:
        self.wandb_run.log({"global_step": self.models.step, **scalars})


WRITERS = {
    "terminal": TerminalWriter,
    "csv": CsvWriter,
    "jsonl": JsonLinesWriter,
    "tensorboard": TensorBoardWriter,
    "wandb": WandbWriter,
}
# The name that each needs to be free.
WRITER_FILES = {"csv": SUMMARY, "jsonl": STEP_LOG, "tensorboard": f"{TENSORBOARD_DIR}/events", "wandb": WANDB_ID}


@contextmanager
def open_writers(run: Run, total_steps: int) -> Iterator[list[Writer]]:
    names = dict.fromkeys(run.pipe.TRAIN.WRITERS if run.world.rank == 0 else [])
    cleanup = ExitStack()
    try:
        yield [WRITERS[name](run, total_steps, cleanup) for name in names]
    finally:
        with suppress(OSError):  # on a full disk, the first failure is the one to report
            cleanup.close()
