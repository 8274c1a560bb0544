"""How a run stops: after this step on SIGTERM or Ctrl-C, and with all its processes if it is killed."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    allowed = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in STOP_SIGNALS if allowed}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def end_with_parent() -> None:
    """From now on, this process exits as soon as the one that asked for it is gone."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class StopRequest:
    """A signal handler that only takes note, until a second Ctrl-C."""

    def __init__(self, speak: bool) -> None:
        self.signal, self.interrupted, self.speak = 0, False, speak

    def __call__(self, number: int, _frame: Any) -> None:
        if number == signal.SIGINT and self.interrupted:
            os._exit(128 + number)  # snapshots are renamed into place, so none is left torn
        if self.speak and not self.signal:
            os.write(2, b"\nStopping after this step. Press Ctrl-C again to exit without saving.\n")
        self.interrupted |= number == signal.SIGINT
        self.signal = self.signal or number
