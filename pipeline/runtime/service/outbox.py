"""Handing the stored events to a receiver, in their order and at least once, however long it is away."""

import sqlite3
import threading
from contextlib import suppress
from datetime import datetime
from typing import Any

from ..video.reader import print_warning
from .store import Store, StoredEvent

MAX_WAITING_EVENTS = 10_000
BATCH_SIZE = 100
IDLE_SECONDS = 0.1
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 5.0  # between tries


def clock_time(seconds: float) -> str:
    """Return a time as ISO 8601, in this machine's time zone."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="milliseconds")


def event_fields(event: StoredEvent) -> dict[str, Any]:
    """Return an event as other programs get it, without the fields that it has no use for."""
    fields = event._asdict() | {"time": clock_time(event.time)}
    return {name: value for name, value in fields.items() if value not in (None, "")}


class Outbox(threading.Thread):
    """A thread that keeps its place among the stored events. A subclass sends them, and raises OSError if it can't."""

    def __init__(self, name: str, receiver: str, store: Store, stop: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self.receiver, self.store = receiver, store  # the first is for messages
        self.trouble = ""
        self._is_stopping, self._setting = stop, f"sent to {name}"
        self._sent = store.settings.get(self._setting, store.last_number)  # a new receiver doesn't get the past
        store.save(**{self._setting: self._sent})

    def send(self, event: StoredEvent) -> None:
        raise NotImplementedError

    def connect(self) -> None:
        """Get ready to send, at the start and after each failure."""

    def keep_up(self) -> None:
        """Do whatever else is due, after each batch of events and while there are none."""

    def disconnect(self) -> None:
        """Let go of what `connect` made."""

    def run(self) -> None:
        pause = 0.0
        while not self._is_stopping.wait(pause):
            try:
                self.connect()
                while self._send_batch() or not self._is_stopping.wait(IDLE_SECONDS):
                    self.trouble = ""
            except (OSError, sqlite3.Error) as error:
                if not self.trouble:
                    print_warning(f"{self.receiver} takes no events ({error}); they wait for it")
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if self.trouble else FIRST_PAUSE_SECONDS
                self.trouble = f"{self.receiver} takes no events: {error}"
            finally:
                self.disconnect()

    def _send_batch(self) -> bool:
        """Send some of the waiting events, and return whether there were any."""
        self._sent = max(self._sent, self.store.last_number - MAX_WAITING_EVENTS)
        events = self.store.events_after(self._sent, BATCH_SIZE) if self._sent < self.store.last_number else []
        try:
            for event in events:
                self.send(event)
                self._sent = event.number
        finally:
            if self._sent != self.store.settings[self._setting]:
                with suppress(sqlite3.Error):  # then a restart sends some again, which receivers must bear anyway
                    self.store.save(**{self._setting: self._sent})
        self.keep_up()
        return bool(events)
