"""The latest frame as the page gets it. It is made only while someone looks, and on the viewer's thread."""

import base64
import threading
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from ..rle import decode_rle
from ..tracking.scene import id_colour
from .watcher import Sighting

MAX_VIEW_SIDE = 1280
VIEW_SECONDS = 0.08  # the least between two pictures, however many look
SHOWN_FIELDS = ("labels", "scores", "boxes", "ids", "corners", "keypoints", "regions", "anomaly", "unusable")
TINT = 0.45


def data_url(image: np.ndarray, kind: str, *settings: int) -> str:
    """Return BGR or grey pixels as the address of a "jpeg" or "png" picture."""
    encoded = cv2.imencode(f".{kind}", image, settings)[1].tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(encoded).decode()}"


class LiveView:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._view: dict[str, Any] = {}
        self._answered_at = -np.inf

    def of(self, sighting: Sighting) -> dict[str, Any]:
        """Return a recent frame's number, size, picture and answer."""
        with self._lock:
            if sighting.answered_at - self._answered_at >= VIEW_SECONDS:
                answer = {field: sighting.answer[field] for field in SHOWN_FIELDS if field in sighting.answer}
                picture = data_url(_picture(sighting.bgr, sighting.answer), "jpeg", cv2.IMWRITE_JPEG_QUALITY, 80)
                size, self._answered_at = sighting.bgr.shape[:2], sighting.answered_at
                self._view = {"number": sighting.number, "size": size, "picture": picture, "answer": answer}
            return self._view


def _picture(frame: np.ndarray, answer: Mapping[str, Any]) -> np.ndarray:
    """Return a copy of the frame, tinted with what the answer says of each pixel. The page draws all else."""
    scale = min(MAX_VIEW_SIDE / max(frame.shape), 1)
    bgr = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    def shrink(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(plane.astype(np.uint8), bgr.shape[1::-1], interpolation=cv2.INTER_NEAREST)

    def tint(where: np.ndarray, colour: Any) -> None:
        bgr[where] = (1 - TINT) * bgr[where] + TINT * np.asarray(colour)[::-1]

    if "heat" in answer and not answer.get("unusable"):
        tint(shrink(answer["heat"]) >= 128, (255, 0, 0))  # the threshold
    if "mask" in answer:
        mask = shrink(answer["mask"])
        for class_id in np.unique(mask[mask > 0]).tolist():
            tint(mask == class_id, id_colour(class_id))
    for track_id, own_mask in zip(answer.get("ids", ()), answer.get("masks", ())):
        tint(shrink(decode_rle(own_mask)) > 0, id_colour(track_id))
    return bgr
