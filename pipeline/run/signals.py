"""How a run stops: after this step on SIGTERM or Ctrl-C, and with all its processes if it is killed."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Give SIGINT and SIGTERM to that handler for a while. Python lets only the main thread do so."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {number: signal.signal(number, handler) for number in STOP_SIGNALS if is_main_thread}
    try:
        yield
    finally:
        for number, previous in previous_handlers.items():
            signal.signal(number, previous)


def end_with_parent() -> None:
    """Make this process exit as soon as the one that started it is gone."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class StopRequest:
    """A signal handler that only takes note, until a second Ctrl-C."""

    def __init__(self, announce: bool) -> None:
        self.announce = announce
        self.signal = 0  # the first that came
        self.was_interrupted = False

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT and self.was_interrupted:
            os._exit(128 + number)  # snapshots are renamed into place, so none is left torn
        if self.announce and not self.signal:
            os.write(2, b"\nStopping after this step. Press Ctrl-C again to exit without saving.\n")
        self.was_interrupted |= number == signal.SIGINT
        self.signal = self.signal or number
