"""The addresses of a review's page."""

import threading
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from flask import Flask, Response, abort, jsonify, request
from werkzeug.exceptions import HTTPException

from pipeline.data.formats.parsing import MALFORMED_ERRORS
from pipeline.errors import RunError, UsageError
from pipeline.exporting.proof.javascript import style_sheet
from pipeline.imaging.drawing import encode_jpeg
from pipeline.imaging.images import load_pixels
from pipeline.review import views
from pipeline.review.review import Decision, Review
from pipeline.scripts import BUILT_IN

PAGE = Path(__file__).parent / "page"
SHARED_MODULE = BUILT_IN / "deploy/service/elements.mjs"
MIME_TYPES = {".html": "text/html", ".css": "text/css", ".mjs": "text/javascript"}
MAX_SIDE = 4096  # of a picture
DECODED_PHOTOS = 4  # are kept, since several crops are often of one


class Site:
    """The Flask application, as `app`."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._lock = threading.Lock()
        self._read_photo = lru_cache(DECODED_PHOTOS)(lambda number: load_pixels(review.folder.source(number)))
        self._files = {path.name: path.read_text("utf-8") for path in (*PAGE.glob("*.*"), SHARED_MODULE)}
        self._files["style.css"] = style_sheet(PAGE / "layout.css")
        self.app = app = Flask("edgepipe", static_folder=None, root_path=".")
        app.get("/")(self.page_file)
        app.get("/<name>")(self.page_file)
        app.get("/api/progress")(self.progress)
        app.get("/api/list")(self.list_cards)
        app.get("/api/cards")(self.cards)
        app.get("/api/photos/<int:number>")(self.photo)
        app.get("/pictures/<int:number>")(self.picture)
        app.post("/api/decisions")(self.decide)
        app.post("/api/undo")(self.undo)
        app.register_error_handler(HTTPException, lambda error: (jsonify(error=error.description), error.code))
        app.register_error_handler(UsageError, lambda error: (jsonify(error=str(error)), 409))
        app.register_error_handler(RunError, lambda error: (jsonify(error=f"Not saved: {error}"), 507))
        for malformed in MALFORMED_ERRORS:
            app.register_error_handler(malformed, lambda error: (jsonify(error=f"a faulty request: {error!r}"), 400))

    def page_file(self, name: str = "index.html") -> Response:
        if name not in self._files:
            abort(404)
        return Response(self._files[name], mimetype=MIME_TYPES[Path(name).suffix])

    def progress(self) -> Response:
        with self._lock:
            return jsonify(views.describe_progress(self._review, request.args.get("tab", "")))

    def list_cards(self) -> Response:
        """Return the ids of a group's cards: those still to check or, with `decided`, the others."""
        review, group = self._review, request.args["group"]
        with self._lock:
            if group == "class":
                cards = review.class_cards(request.args["name"])
            else:
                cards = {"photos": review.photo_cards, "doubts": review.doubt_cards}[group]()
            wants_open = "decided" not in request.args
            return jsonify([views.card_id(card) for card in cards if review.is_open(card) == wants_open])

    def cards(self) -> Response:
        with self._lock:
            cards = [views.parse_card(self._review, text) for text in request.args["ids"].split(",")]
            present = (card for card in cards if card.row in (None, *self._review.objects[card.photo]))
            return jsonify([views.describe_card(self._review, card) for card in present])

    def photo(self, number: int) -> Response:
        with self._lock:
            return jsonify(views.describe_photo(self._review, number))

    def picture(self, number: int) -> Response:
        """Return the part of a photo that `view` names, with no side longer than `side`."""
        x1, y1, x2, y2 = map(int, request.args["view"].split(","))
        crop = self._read_photo(number)[max(y1, 0) : y2, max(x1, 0) : x2]
        scale = min(int(request.args["side"]), MAX_SIDE) / max(crop.shape[:2])
        if not crop.size or scale <= 0:
            abort(400, "that is no part of the photo")
        if scale < 1:
            size = np.maximum(np.multiply(crop.shape[1::-1], scale).round(), 1).astype(int).tolist()
            crop = cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
        return Response(encode_jpeg(crop), mimetype="image/jpeg")

    def decide(self) -> Response:
        sent = request.get_json()
        with self._lock:
            if sent["opening"] != self._review.opening:
                raise UsageError("The review was started anew, so that was not saved. Look again, and repeat it.")
            cards = [views.parse_card(self._review, text) for text in sent["cards"]]
            decision = Decision(sent["action"], cards, sent.get("label", ""), sent.get("box", ()))
            return jsonify(note=self._review.decide(decision, sent["tab"], sent["seen"]))

    def undo(self) -> Response:
        with self._lock:
            cards = self._review.undo(request.get_json()["tab"])
            return jsonify(photo=cards[0].photo, cards=list(map(views.card_id, cards)))
