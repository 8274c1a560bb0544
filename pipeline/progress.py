"""The one progress bar: on a terminal, in a notebook, or as a line now and then in a file."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pipeline.log import COLUMNS, log

LIVE_SECONDS = 0.2  # between two drawings of a progress bar
PLAIN_SECONDS = 30  # at least, between the lines that stand in for one
BAR_CELLS = 10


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
    """Show a bar, and yield `advance(count=1, notes=(), title="", was_done=False)`.

    Work that `was_done` by an earlier run says nothing of the speed. A bar within another is shown in that one's line.
    """
    if not log.isEnabledFor(logging.INFO):
        yield lambda *_, **__: None
        return
    work = _Progress(title, total, done, done)
    drawn = advanced = time.monotonic()
    with ExitStack() as stack:
        outer, draw = _open_bars[0] if _open_bars else (work, stack.enter_context(_open_display()))
        inner = None if outer is work else work
        _open_bars.append((work, draw))
        stack.callback(_open_bars.remove, (work, draw))

        def advance(count: int = 1, notes: Sequence[str] = (), title: str = "", was_done: bool = False) -> None:
            nonlocal drawn, advanced
            before, advanced = advanced, time.monotonic()
            if was_done:
                work.done_before, work.start = work.done_before + count, work.start + advanced - before
            work.done, work.notes, work.title = work.done + count, notes, title or work.title
            if not count or time.monotonic() - drawn >= LIVE_SECONDS:
                drawn = time.monotonic()
                draw(outer, inner)

        draw(outer, inner)
        yield advance
