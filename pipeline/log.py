"""What a run says. log.txt gets all of it, and the screen gets `log.debug` only with --verbose."""

import io
import logging
import os
import shutil
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipeline.errors import RunError, UsageError
from pipeline.runtime.passwords import hide_passwords

log = logging.getLogger("edgepipe")
# A level for what a command shows when it was asked for, but not as a step of another, as testing is of training.
STANDALONE = logging.INFO - 5
COLUMNS = 80  # that tables keep to, where they can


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
