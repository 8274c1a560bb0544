"""What a run says, on the terminal and in log.txt."""

import io
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipeline.errors import RunError, UsageError
from pipeline.runtime.passwords import hide_passwords

log = logging.getLogger("edgepipe")
PLAIN_SECONDS = 10  # between the lines that stand in for a progress bar


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stdout is looked up each time, because a progress bar stands in for it while it is drawn.
        if record.levelno < logging.ERROR:
            print(
                ("warning: " if record.levelno == logging.WARNING else "") + hide_passwords(record.getMessage()),
                flush=True,
            )


class _File(logging.FileHandler):
    """On a full disk it loses lines in silence; the next result that can't be written then gives the message."""

    def format(self, record: logging.LogRecord) -> str:
        return hide_passwords(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(file: Path | None, speak: bool = True) -> Iterator[None]:
    """Send the log to the terminal, and to the file if there is one. A failure is logged on its way out."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal can't show must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    before = log.handlers, log.level, log.propagate
    handlers: list[logging.Handler] = [_Terminal() if speak else logging.NullHandler()]
    if file and speak:
        try:
            handlers.append(_File(file, encoding="utf-8", errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"can't write to {file}: {error.strerror}") from None
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = handlers, False
    log.setLevel(logging.INFO if speak else logging.ERROR)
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


def log_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, header_style=None)
    for number, name in enumerate(header):
        table.add_column(Text(name), justify="right" if number else "left")
    for row in rows:
        table.add_row(*(Text(f"{cell:.4f}" if isinstance(cell, float) else str(cell)) for cell in row))
    console = Console(width=200, color_system=None)
    with console.capture() as captured:
        console.print(table)
    log.info("\n" + captured.get())


@contextmanager
def progress_bar(title: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show a progress bar, and yield `advance(count=1, note="")`. Off a terminal, print a line now and then."""
    live = sys.stdout.isatty() and log.isEnabledFor(logging.INFO)
    start, first, shown = time.monotonic(), done, time.monotonic()
    with ExitStack() as stack:
        if live:
            note_column = progress.TextColumn("{task.fields[note]}", markup=False)
            columns = title, progress.BarColumn(20), progress.MofNCompleteColumn(), note_column
            bar = stack.enter_context(progress.Progress(*columns, transient=True, refresh_per_second=4))
            line = bar.add_task(title, total=total, completed=done, note="")

        def advance(count: int = 1, note: str = "") -> None:
            nonlocal done, shown
            done, now = done + count, time.monotonic()
            if now - shown < (0.2 if live else PLAIN_SECONDS):
                return
            shown, rate = now, (done - first) / (now - start)
            left = "  {}:{:02} left".format(*divmod(max(round((total - done) / rate), 0), 60)) if total and rate else ""
            text = f"{note}  {rate:.1f}/s{left}"
            if live:
                bar.update(line, completed=done, note=text)
            elif log.isEnabledFor(logging.INFO):
                print(f"{title} {done}/{total or '?'}  {text.strip()}", flush=True)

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
