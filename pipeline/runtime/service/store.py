"""What the service remembers, in one SQLite file: the events, the lines and zones, and a few settings."""

import json
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..manifest import BundleError
from ..types import Counts

STATE_VERSION = 1
SCHEMA = f"""
    BEGIN;
    CREATE TABLE shapes (key INTEGER PRIMARY KEY, name TEXT, kind TEXT, points TEXT, size TEXT, is_removed INTEGER);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY, time REAL, shape INTEGER, id INTEGER, label TEXT, direction TEXT, stay REAL
    );
    CREATE INDEX events_by_time ON events (time);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
    PRAGMA user_version = {STATE_VERSION};
    COMMIT;
"""
ANSWER_NAME = "answer"  # of the events that belong to no shape: those in which a verdict changes
NAMED_EVENTS = "events LEFT JOIN shapes ON shape = key"
NAME = f"COALESCE(name, '{ANSWER_NAME}')"


class Shape(NamedTuple):
    """A line or a zone. Its events name its key, so that they follow it when it is renamed."""

    key: int
    name: str
    kind: str  # "line" or "zone"
    points: "list[list[float]]"
    size: "list[int] | None"  # the height and width of the frame that it was drawn on, once that is known
    is_removed: bool = False

    def points_in(self, size: Sequence[int]) -> "list[list[float]]":
        height, width = self.size or size
        return [[x * size[1] / width, y * size[0] / height] for x, y in self.points]


class NewEvent(NamedTuple):
    time: float  # by the clock, in seconds since 1970
    shape: "int | None"
    id: "int | None"
    label: str
    direction: str = ""
    stay: "float | None" = None


class StoredEvent(NamedTuple):
    number: int  # from 1, with no gaps
    time: float
    name: str
    id: "int | None"
    label: str
    direction: str
    stay: "float | None"


class Store:
    """Any thread may call it. What it has taken is on the disk; what it can't take raises an sqlite3.Error."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        self._database = database = sqlite3.connect(path, check_same_thread=False)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > STATE_VERSION:
            raise BundleError(f"{path} has the newer format {version}; use the serve.py that wrote it")
        database.execute("PRAGMA journal_mode = WAL")  # so that reading never holds up the counting
        database.execute("PRAGMA synchronous = FULL")  # so that a power cut loses no event
        if not version:
            database.executescript(SCHEMA)
        self.settings = {name: json.loads(value) for name, value in database.execute("SELECT * FROM settings")}
        self.shapes = {  # replaced whole on each change, so it can be read with no lock
            key: Shape(key, name, kind, json.loads(points), json.loads(size), bool(is_removed))
            for key, name, kind, points, size, is_removed in database.execute("SELECT * FROM shapes")
        }
        self.last_number, self.last_id = database.execute(
            "SELECT COALESCE(MAX(number), 0), COALESCE(MAX(id), 0) FROM events"
        ).fetchone()
        totals = database.execute("SELECT shape, label, direction, COUNT(*) FROM events GROUP BY 1, 2, 3")
        self._totals = defaultdict(int, {tuple(kind): count for *kind, count in totals})

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def save(self, events: Sequence[NewEvent] = (), **settings: Any) -> None:
        """Add events and change settings, all or none. With nothing new, it needs no room on the disk."""
        with self._lock:
            settings = {name: value for name, value in settings.items() if self.settings.get(name, ...) != value}
            with self._database as database:
                database.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", events)
                rows = [(name, json.dumps(value)) for name, value in settings.items()]
                database.executemany("REPLACE INTO settings VALUES (?, ?)", rows)
            self.settings.update(settings)
            self.last_number += len(events)
            for event in events:
                self._totals[event.shape, event.label, event.direction] += 1

    @contextmanager
    def editing_shapes(self) -> Iterator[dict[int, Shape]]:
        """Yield a copy of the shapes, to change or add to. It takes their place if the block ends well."""
        with self._lock:
            shapes = dict(self.shapes)
            yield shapes
            rows = [(*own[:3], json.dumps(own.points), json.dumps(own.size), own.is_removed) for own in shapes.values()]
            with self._database as database:
                database.executemany("REPLACE INTO shapes VALUES (?, ?, ?, ?, ?, ?)", rows)
            self.shapes = shapes

    def counts(self) -> Counts:
        """Return all that each line and zone has ever counted."""
        with self._lock:
            shapes, totals = self.shapes, sorted((kind, n) for kind, n in self._totals.items() if kind[0] is not None)
        counts: Counts = {shape.name: {} for shape in shapes.values() if not shape.is_removed}
        for (key, label, direction), count in totals:
            if not shapes[key].is_removed:
                counts[shapes[key].name].setdefault(label, {"in": 0, "out": 0})[direction] = count
        return counts

    def events_after(self, number: int, limit: int) -> list[StoredEvent]:
        query = f"SELECT number, time, {NAME}, id, label, direction, stay FROM {NAMED_EVENTS} WHERE number > ?"
        return [StoredEvent(*row) for row in self._read(f"{query} ORDER BY number LIMIT ?", [number, limit])]

    def counts_by_quarter_hour(self, since: float) -> list[Mapping[str, Any]]:
        """Return the events since then, added up. Every time zone's hours and days consist of quarter hours."""
        columns = f"CAST(time / 900 AS INTEGER) * 900, {NAME}, label, direction, COUNT(*)"
        rows = self._read(f"SELECT {columns} FROM {NAMED_EVENTS} WHERE time >= ? GROUP BY 1, 2, 3, 4", [since])
        return [dict(zip(("time", "name", "label", "direction", "count"), row)) for row in rows]

    def _read(self, query: str, values: Sequence[float]) -> list[Any]:
        with closing(sqlite3.connect(self._path)) as database:
            return database.execute(query, values).fetchall()
