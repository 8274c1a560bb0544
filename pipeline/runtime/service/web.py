"""The service's addresses: its page, its counts and events, its health, and answers for any image."""

import io
import json
import math
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from flask import Flask, Response, abort, request
from PIL import Image
from werkzeug.exceptions import HTTPException as RequestError

from ..image import read_image
from ..manifest import BundleError
from ..spreadsheet import csv_line
from .editing import put_shape, remove_shape
from .live_view import LiveView, data_url
from .outbox import Outbox, event_fields
from .store import Store, StoredEvent
from .watcher import Watcher

MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS = 20_000_000, 50_000_000
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
MAX_WAITING_ANSWERS = 4
CSV_ROWS = 1000  # are read at a time
PAGE_TYPES = {"index.html": "text/html", "page.mjs": "text/javascript", "style.css": "text/css"}


def json_response(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, default=lambda array: array.tolist()), status, mimetype="application/json")


class Site:
    """The Flask application, as `app`. `page` has the text of each file in PAGE_TYPES."""

    def __init__(self, watcher: Watcher, store: Store, outboxes: Sequence[Outbox], page: Mapping[str, str]) -> None:
        self._watcher, self._store, self._outboxes, self._page = watcher, store, outboxes, page
        self._live_view = LiveView()
        self._places = threading.BoundedSemaphore(MAX_WAITING_ANSWERS)
        self._turn = threading.Lock()  # so that one request at a time competes with the camera for the model
        self.app = app = Flask("edgepipe", static_folder=None, root_path=".")
        app.get("/")(self.page_file)
        app.get("/<any('page.mjs', 'style.css'):name>")(self.page_file)
        app.get("/healthz")(self.health)
        app.get("/api/counts")(self.counts)
        app.get("/api/events.csv")(self.events)
        app.post("/api/answer")(self.answer)
        # These are the page's own.
        app.get("/api/live")(self.live)
        app.get("/api/history")(self.history)
        app.post("/api/shapes")(self.save_shape)
        app.put("/api/shapes/<int:key>")(self.save_shape)
        app.delete("/api/shapes/<int:key>")(self.delete_shape)
        app.register_error_handler(RequestError, lambda error: json_response({"error": error.description}, error.code))
        app.register_error_handler(sqlite3.Error, lambda error: json_response({"error": str(error)}, 507))

    def page_file(self, name: str = "index.html") -> Response:
        return Response(self._page[name], mimetype=PAGE_TYPES[name])

    def health(self) -> Response:
        trouble, video, latest = self._watcher.trouble, self._watcher.video, self._watcher.latest
        frames = {"frames": latest.number + 1, "dropped": video.dropped} if video and latest else {}
        return json_response({"ok": not trouble, "troubles": self._troubles(), **frames}, 503 if trouble else 200)

    def counts(self) -> Response:
        return json_response(self._store.counts())

    def events(self) -> Response:
        def lines() -> Iterator[str]:
            yield csv_line(StoredEvent._fields)
            for start in range(0, self._store.last_number, CSV_ROWS):
                rows = map(event_fields, self._store.events_after(start, CSV_ROWS))
                yield "".join(csv_line(row.get(field, "") for field in StoredEvent._fields) for row in rows)

        return Response(
            lines(), mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=events.csv"}
        )

    def answer(self) -> Response:
        if not self._places.acquire(blocking=False):
            response = json_response({"error": f"{MAX_WAITING_ANSWERS} images are waiting already"}, 503)
            response.headers["Retry-After"] = "1"
            return response
        try:
            with self._turn:
                answer = self._watcher.answer(_posted_image())
        except BundleError as error:
            abort(500, str(error))
        finally:
            self._places.release()
        pictures = {field: data_url(answer[field], "png") for field in ("mask", "heat") if field in answer}
        return json_response({**answer, **pictures})

    def live(self) -> Response:
        """Give all that the page shows now. The picture comes only if the page doesn't have it yet."""
        watcher, latest = self._watcher, self._watcher.latest
        state = {"source": watcher.video and watcher.video.name, "troubles": self._troubles()}
        view = self._live_view.of(latest) if latest else {}
        shapes = [
            shape._asdict() | {"inside": latest and latest.inside.get(shape.key)}
            for shape in self._store.shapes.values()
            if not shape.is_removed
        ]
        is_new = view and view["number"] != request.args.get("has", type=int)
        known = {"shapes": shapes, "counts": self._store.counts(), "events": self._store.last_number}
        return json_response({**state, **known, "verdict": watcher.verdict, "frame": view if is_new else None})

    def history(self) -> Response:
        since = request.args.get("since", 0.0, type=float)
        return json_response(self._store.counts_by_quarter_hour(since if math.isfinite(since) else 0.0))

    def save_shape(self, key: int | None = None) -> Response:
        given, latest = request.get_json(), self._watcher.latest
        self._require_shape(key)
        if not (latest and "boxes" in latest.answer):
            abort(409, "lines and zones are drawn on a frame, of a model that gives boxes")
        if not isinstance(given, dict):
            abort(400, "a shape is an object with a name, a kind and points")
        name, kind, points = map(given.get, ("name", "kind", "points"))
        try:
            shape = put_shape(self._store, key, name, kind, points, list(latest.bgr.shape[:2]))
        except ValueError as error:
            abort(400, str(error))
        return json_response(shape._asdict())

    def delete_shape(self, key: int) -> Response:
        self._require_shape(key)
        remove_shape(self._store, key)
        return json_response({})

    def _require_shape(self, key: int | None) -> None:
        if key is not None and (key not in self._store.shapes or self._store.shapes[key].is_removed):
            abort(404, "that line or zone has been removed")

    def _troubles(self) -> list[str]:
        return list(filter(None, [self._watcher.trouble, *(outbox.trouble for outbox in self._outboxes)]))


def _posted_image() -> np.ndarray:
    """Return the request's body, or the one file of its form, as BGR. Its size is checked before it is decoded."""
    is_form = request.mimetype == "multipart/form-data"
    files = [file.read() for _, file in request.files.items(multi=True)] if is_form else [request.get_data()]
    if len(files) != 1:
        abort(400, f"a form must hold one file, not {len(files)}")
    (data,) = files
    try:
        with Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as header:
            is_too_large = header.width * header.height > MAX_IMAGE_PIXELS
        if not is_too_large:
            return np.ascontiguousarray(read_image(data)[..., ::-1])
    except Image.DecompressionBombError:
        pass
    except (OSError, ValueError):
        abort(400, f"send a whole image, as one of {', '.join(IMAGE_FORMATS)}; with curl, as --data-binary @FILE")
    abort(413, f"an image may have {MAX_IMAGE_PIXELS // 1_000_000} megapixels at most")
