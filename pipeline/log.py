"""What a run says. log.txt gets all of it, and the screen gets `log.debug` only with --verbose."""

import io
import logging
import os
import shutil
import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from pipeline.errors import RunError, UsageError
from pipeline.runtime.passwords import hide_passwords

log = logging.getLogger("edgepipe")
# A level for what a command shows when it was asked for, but not as a step of another, as testing is of training.
STANDALONE = logging.INFO - 5
COLUMNS = 80  # that tables keep to, where they can
LIVE_SECONDS = 0.2  # between two drawings of a progress bar
PLAIN_SECONDS = 30  # at least, between the lines that stand in for one
BAR_CELLS = 10


class _Terminal(logging.Handler):
    """Unless it is verbose it says each thing once, though training, testing and deploying may all come upon it."""

    def __init__(self, verbose: bool, outer: "_Terminal | None") -> None:
        super().__init__(logging.DEBUG if verbose else logging.INFO if outer else STANDALONE)
        self.verbose = verbose
        self.said: set[str] = outer.said if outer else set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage() if self.verbose else getattr(record, "brief", record.getMessage())
        text = ("warning: " if record.levelno == logging.WARNING else "") + hide_passwords(message)
        if record.levelno >= logging.ERROR or not message or (text in self.said and not self.verbose):
            return
        self.said.add(text)
        # sys.stdout is looked up each time, because a progress bar stands in for it while it is drawn.
        print(_wrap(text) if sys.stdout.isatty() else text, flush=True)


def _wrap(text: str) -> str:
    """Break long lines between words. An indented one is a command or a table's row, and stays whole."""
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False)
    return "\n".join(line if line.startswith(" ") else wrapper.fill(line) for line in text.split("\n"))


class _File(logging.FileHandler):
    """On a full disk it loses lines in silence; the next result that can't be written then gives the message."""

    def format(self, record: logging.LogRecord) -> str:
        record.levelname = logging.getLevelName(max(record.levelno, logging.INFO))  # the lower ones are for the screen
        return hide_passwords(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(file: Path | None, speak: bool = True, verbose: bool = False) -> Iterator[None]:
    """Send the log to the terminal, and to the file if there is one. A failure is logged on its way out."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal can't show must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    before = log.handlers, log.level, log.propagate
    outer = next((handler for handler in log.handlers if isinstance(handler, _Terminal)), None)
    handlers: list[logging.Handler] = [_Terminal(verbose, outer) if speak else logging.NullHandler()]
    if file and speak:
        try:
            handlers.append(_File(file, encoding="utf-8", errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"can't write to {file}: {error.strerror}") from None
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = handlers, False
    log.setLevel(logging.DEBUG if speak else logging.ERROR)
    try:
        yield
    except Exception as error:
        log.error(error, exc_info=not isinstance(error, UsageError | RunError))
        raise
    finally:
        log.handlers, level, log.propagate = before
        log.setLevel(level)
        for handler in handlers:
            handler.close()


@contextmanager
def _filtering(keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    log.addFilter(keep)
    try:
        yield
    finally:
        log.removeFilter(keep)


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that gets each warning's text as it is logged."""
    noted: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            noted.append(record.getMessage())
        return True

    with _filtering(note):
        yield noted


def progress_only() -> AbstractContextManager[None]:
    """Show only errors and progress bars, for a run within a run, whose other lines would repeat the outer one's."""
    return _filtering(lambda record: record.levelno >= logging.ERROR)


def log_briefly(message: object, brief: str, level: int = logging.INFO) -> None:
    """Log a message, of which the screen shows only the brief form, or nothing if that is empty."""
    log.log(level, message, extra={"brief": brief})


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table's lines, each after a line break. Where it is too wide, its headings are broken."""
    cells = [[f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]

    def render(headings: Iterable[str]) -> list[str]:
        table, text = Table(box=None, header_style=None), io.StringIO()
        for number, heading in enumerate(headings):
            table.add_column(Text(heading), justify="right" if number else "left")
        for row in cells:
            table.add_row(*map(Text, row))
        Console(file=text, width=200, color_system=None, force_jupyter=False).print(table)
        return [line.rstrip() for line in text.getvalue().splitlines()]

    lines = render(header)
    if max(map(len, lines), default=0) > COLUMNS:
        lines = render(textwrap.fill(heading, 10, break_long_words=False) for heading in header)
    return "".join(f"\n{line}" for line in lines)


def log_table(header: Sequence[str], rows: Iterable[Sequence[object]], level: int = logging.INFO) -> None:
    log.log(level, format_table(header, rows))


def format_duration(seconds: float) -> str:
    """Return minutes and seconds as a clock shows them, with the hours if there are any."""
    minutes, rest = divmod(max(round(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


@dataclass(eq=False)
class _Progress:
    """How far one piece of work has come."""

    title: str
    total: int | None
    done: int
    done_before: int  # by an earlier run, so it says nothing of the speed
    notes: Sequence[str] = ()  # ways to say how it is going, of which the first that fits is shown
    start: float = field(default_factory=time.monotonic)

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1.0) if self.total else 0.0

    @property
    def count(self) -> str:
        return f"{min(self.done, self.total)}/{self.total}" if self.total else str(self.done or "")

    def line(self, width: int, cells: str = "", inner: "_Progress | None" = None) -> str:
        """Return the progress in one line. `cells` are a bar's full and empty characters; a percentage needs none."""
        rate = (self.done - self.done_before) / max(time.monotonic() - self.start, 1e-9)
        filled = round(self.share * BAR_CELLS)
        bar = cells[0] * filled + cells[1] * (BAR_CELLS - filled) if cells else f"{self.share:.0%}"
        left = f"{format_duration((self.total - self.done) / rate)} left" if self.total and rate else ""
        notes = self.notes or ([f"{self.count}  {rate:.1f}/s"] if rate else [])
        within = f"{inner.title} {inner.count}".strip() if inner else ""
        parts = ([self.title, bar if self.total else "", note, within, left] for note in (*notes, ""))
        lines = ["  ".join(filter(None, part)) for part in parts]
        return next((line for line in lines if len(line) <= width), lines[-1][:width])


Draw = Callable[[_Progress, _Progress | None], None]  # takes the work, and the work within it


@contextmanager
def _terminal_display() -> Iterator[Draw]:
    console = Console(file=sys.stdout, soft_wrap=True, force_jupyter=False)
    cells = "#-" if console.options.ascii_only else "█░"
    with Live(console=console, auto_refresh=False, transient=True) as live:
        console.show_cursor()  # a run that is killed could not bring it back
        yield lambda work, inner: live.update(Text(work.line(console.width - 1, cells, inner)), refresh=True)


@contextmanager
def _notebook_display() -> Iterator[Draw]:
    handle = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda work, inner: handle.update({"text/plain": work.line(100, "█░", inner)}, raw=True)
    finally:
        handle.update({"text/plain": ""}, raw=True)


@contextmanager
def _plain_display() -> Iterator[Draw]:
    """For a file or a pipe: a line for each tenth of the work, and more only if a tenth takes long."""
    last_time, last_share = time.monotonic(), -1.0

    def draw(work: _Progress, _inner: _Progress | None) -> None:
        nonlocal last_time, last_share
        if time.monotonic() - last_time >= PLAIN_SECONDS * (1 if work.share - last_share >= 0.1 else 20):
            last_time, last_share = time.monotonic(), work.share
            print(f"progress: {work.line(COLUMNS - 10)}", flush=True)

    yield draw


def _open_display() -> AbstractContextManager[Draw]:
    ipython = sys.modules.get("IPython")  # a kernel has imported it, and nothing else needs it
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _notebook_display()
    is_live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return _terminal_display() if is_live else _plain_display()


_open_bars: list[tuple[_Progress, Draw]] = []  # the outermost first, since a screen has one line for them all


@contextmanager
def progress_bar(title: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show a bar, and yield `advance(count=1, notes=(), title="")`. One within another is shown in that one's line."""
    if not log.isEnabledFor(logging.INFO):
        yield lambda *_, **__: None
        return
    work, drawn = _Progress(title, total, done, done), time.monotonic()
    with ExitStack() as stack:
        outer, draw = _open_bars[0] if _open_bars else (work, stack.enter_context(_open_display()))
        inner = None if outer is work else work
        _open_bars.append((work, draw))
        stack.callback(_open_bars.remove, (work, draw))

        def advance(count: int = 1, notes: Sequence[str] = (), title: str = "") -> None:
            nonlocal drawn
            work.done, work.notes, work.title = work.done + count, notes, title or work.title
            if not count or time.monotonic() - drawn >= LIVE_SECONDS:
                drawn = time.monotonic()
                draw(outer, inner)

        draw(outer, inner)
        yield advance


@contextmanager
def suppress_output() -> Iterator[None]:
    """Hide all output, from C++ too: converters print pages of warnings about which a user can do nothing."""
    before, terminals = logging.root.manager.disable, {stream: os.dup(stream) for stream in (1, 2)}
    logging.disable(logging.WARNING)
    sys.stdout.flush()
    try:
        with open(os.devnull, "wb") as nowhere:
            for stream in terminals:
                os.dup2(nowhere.fileno(), stream)
        sink = io.StringIO()
        with warnings.catch_warnings(), redirect_stdout(sink), redirect_stderr(sink):
            warnings.simplefilter("ignore")
            yield
    finally:
        for stream, terminal in terminals.items():
            os.dup2(terminal, stream)
            os.close(terminal)
        logging.disable(before)
