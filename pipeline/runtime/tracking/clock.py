"""The time of the frames, as the tracker and the counter keep it."""

import math

LOST_SECONDS = 6.0  # the longest occlusion that is bridged
LOST_INTERVALS = 2.5  # or that many times the interval of a slow camera, so that it too may miss an object once


class FrameClock:
    def __init__(self) -> None:
        self.now = self.previous = -math.inf
        self.interval = 0.0  # between those two frames
        self.patience = LOST_SECONDS  # an object that has not been seen for longer is gone

    def advance(self, seconds: float) -> None:
        if not (math.isfinite(seconds) and seconds >= self.now):
            raise ValueError(f"time must go on, but {seconds} seconds follows {self.now}")
        interval = seconds - self.now if math.isfinite(self.now) else 0.0
        # One long interval is a break in the stream, after which other objects are in view.
        self.patience = max(LOST_SECONDS, LOST_INTERVALS * min(interval, self.interval))
        self.previous, self.now, self.interval = self.now, seconds, interval
