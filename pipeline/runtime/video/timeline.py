"""The time of each frame: the source's own where it has one, made to run on through its breaks and jumps."""

import math
import time

MAX_LIVE_STEP_SECONDS = 10.0  # a live source whose time leaps by more than this, and than ours, has had its clock set
CATCH_UP = 1.02  # frames fall due a little faster than they were filmed, so that no delay lasts or builds up


class Timeline:
    """Places frames in time, one after the other."""

    def __init__(self) -> None:
        self.seconds = 0.0  # of the latest frame, from the first
        self.stamp: float | None = None  # the source's own time for it
        self._number = -1
        self._arrival = self._due = -math.inf  # on the monotonic clock
        self._is_live, self._fps = False, 1.0

    def restart(self, is_live: bool, fps: float) -> None:
        """Begin an opening of the source, whose stamps have nothing to do with those before."""
        self._is_live, self._fps, self.stamp = is_live, fps, None

    def place(self, stamp: float | None, number: int) -> float:
        """Return the seconds of the next frame, which has that stamp, if any, and that number."""
        step = self._step_to(stamp, number) if self._number >= 0 else 0.0
        self.seconds += step
        self._number, self.stamp, self._arrival = number, stamp, time.monotonic()
        self._due = max(self._due + step / CATCH_UP, self._arrival) if stamp is not None else self._arrival
        return self.seconds

    def seconds_until_due(self) -> float:
        """Return how early the latest frame is. Of a segment that comes at once, all but the first are early."""
        return self._due - time.monotonic()

    def _step_to(self, stamp: float | None, number: int) -> float:
        usual, waited = (number - self._number) / self._fps, time.monotonic() - self._arrival
        if stamp is None or self.stamp is None:
            return waited if self._is_live else usual
        longest = waited + MAX_LIVE_STEP_SECONDS if self._is_live else math.inf
        return stamp - self.stamp if 0 < stamp - self.stamp <= longest else usual
