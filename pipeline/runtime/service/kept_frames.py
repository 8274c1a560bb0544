"""--keep-frames: the frames that the model is least sure of, and that are unlike each other, each with a draft."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..draft_rules import KEPT_DIGESTS, REVIEWED_FOLDER
from ..image import read_image
from ..video.reader import print_warning
from .labelme_draft import labelme_draft
from .served_model import ServedModel

MIN_DOUBT = 0.5
LOOK_SECONDS = 0.5  # the least between two frames that are compared with the kept ones
THUMBNAIL_SIZE = (32, 32)
CHANGED_LEVELS, MIN_CHANGED_SHARE = 20, 0.01  # of a thumbnail's pixels, for a frame to be another


class KeptFrame(NamedTuple):
    doubt: float  # infinite for one that is the user's, and so is never replaced
    thumbnail: np.ndarray
    digest: str  # of its draft, as it was written


class FrameKeeper:
    """Keeps up to `limit` frames in a folder. Once that is full, a frame takes the place of a less doubtful one."""

    def __init__(self, folder: Path, limit: int, model: ServedModel, threshold: float | None) -> None:
        self._folder, self._limit, self._model, self._threshold = folder, limit, model, threshold
        self._looked_at, self._has_failed = -math.inf, False
        self._mask: np.ndarray | None = None  # a segmenter's, of the frame before
        folder.mkdir(exist_ok=True)
        (folder / KEPT_DIGESTS).touch()
        ours = set((folder / KEPT_DIGESTS).read_text().split())
        self._kept = {}
        for stem in self._stems():
            photo, digest = folder / f"{stem}.jpg", self._digest_of(stem)
            doubt = json.loads(photo.with_suffix(".json").read_bytes())["doubt"] if digest in ours else math.inf
            self._kept[stem] = KeptFrame(doubt, _thumbnail(read_image(photo)), digest if digest in ours else "")

    def consider(self, bgr: np.ndarray, answer: Mapping[str, Any], seconds: float) -> None:
        """Keep the frame if it is worth it. A detector's answer must have its weak detections too."""
        doubt = self._doubt(answer)
        if doubt < MIN_DOUBT or seconds - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at, thumbnail = seconds, _thumbnail(bgr)
        try:
            if self._make_room(doubt, thumbnail):
                self._write(bgr, answer, doubt, thumbnail)
        except OSError as error:  # the counting matters more
            if not self._has_failed:
                print_warning(f"frames can't be kept in {self._folder}: {error.strerror}")
            self._has_failed = True

    def _threshold_of(self, label: str) -> float:
        return self._model.thresholds.get(label, 0.0) if self._threshold is None else self._threshold

    def _doubt(self, answer: Mapping[str, Any]) -> float:
        """Return how nearly the answer was another one, from 0 to 1."""
        scores = answer.get("scores", ())
        if "mask" in answer:  # it has no scores, so go by how much of what it marks has changed since the frame before
            before, self._mask = self._mask, answer["mask"][::4, ::4]
            if before is None:
                return 0.0
            return np.count_nonzero(before != self._mask) / max(int(np.count_nonzero(before | self._mask)), 1)
        if "anomaly" in answer:
            return 0.0 if answer.get("unusable") else 1 - 2 * abs(answer["anomaly"] - 1)
        if "boxes" in answer or "all_scores" in answer:
            pairs = answer["all_scores"].items() if "all_scores" in answer else zip(answer["labels"], scores)
            return max((_nearness(score, self._threshold_of(label)) for label, score in pairs), default=0.0)
        return min(2 * (1 - scores[0]), 1.0) if len(scores) else 0.0

    def _make_room(self, doubt: float, thumbnail: np.ndarray) -> bool:
        """Remove what the frame is to replace: those that look like it or, for want of room, the surest one."""
        if len(self._kept) >= self._limit:  # the user may have taken some
            present = self._stems()
            self._kept = {stem: kept for stem, kept in self._kept.items() if stem in present}
        replaced = [stem for stem, kept in self._kept.items() if _are_alike(kept.thumbnail, thumbnail)]
        if not replaced and len(self._kept) >= self._limit:
            replaced = [min(self._kept, key=lambda stem: self._kept[stem].doubt)]
        for stem in replaced:
            if self._digest_of(stem) != self._kept[stem].digest:  # corrected meanwhile
                self._kept[stem] = self._kept[stem]._replace(doubt=math.inf)
        if any(self._kept[stem].doubt >= doubt for stem in replaced):
            return False
        for stem in replaced:
            del self._kept[stem]
            for suffix in (".jpg", ".json"):
                (self._folder / f"{stem}{suffix}").unlink(missing_ok=True)
        return True

    def _write(self, bgr: np.ndarray, answer: Mapping[str, Any], doubt: float, thumbnail: np.ndarray) -> None:
        stem = name = f"frame_{datetime.now():%Y%m%d_%H%M%S%f}"  # to a split, that makes each day a clip
        if "anomaly" in answer:  # which learns from folders
            stem = f"{'defect' if answer['anomaly'] >= 1 else 'good'}/{name}"
            (self._folder / stem).parent.mkdir(exist_ok=True)
        rows = list(range(len(answer["labels"])))
        if "boxes" in answer:
            rows = [row for row in rows if answer["scores"][row] >= self._threshold_of(answer["labels"][row])]
        elif not {"mask", "all_scores"} & answer.keys():
            rows = rows[:1]
        draft = labelme_draft(answer, rows, self._model, f"{name}.jpg", bgr.shape[:2]) | {"doubt": float(doubt)}
        text = json.dumps(draft, indent=1).encode()
        self._kept[stem] = KeptFrame(doubt, thumbnail, hashlib.sha256(text).hexdigest())
        # The photo comes last, so that a kill leaves none that would pass for empty, or for a person's work.
        self._replace(KEPT_DIGESTS, "".join(f"{kept.digest}\n" for kept in self._kept.values() if kept.digest).encode())
        self._replace(f"{stem}.json", text)
        self._replace(f"{stem}.jpg", cv2.imencode(".jpg", bgr)[1].tobytes())

    def _replace(self, name: str, content: bytes) -> None:
        with (self._folder / ".partial").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self._folder / name)

    def _stems(self) -> set[str]:
        photos = (photo.relative_to(self._folder) for photo in self._folder.rglob("*.jpg"))
        return {photo.with_suffix("").as_posix() for photo in photos if photo.parts[0] != REVIEWED_FOLDER}

    def _digest_of(self, stem: str) -> str | None:
        draft = self._folder / f"{stem}.json"
        return hashlib.sha256(draft.read_bytes()).hexdigest() if draft.is_file() else None


def _nearness(score: float, threshold: float) -> float:
    """Return 1 for a score at the threshold, and less towards 0 and 1."""
    return score / threshold if score < threshold else (1 - score) / max(1 - threshold, 1e-9)


def _thumbnail(bgr: np.ndarray) -> np.ndarray:
    """Return a small grey copy, without the brightness that an exposure changes."""
    grey = cv2.resize(bgr, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).mean(2, dtype=np.float32)
    return grey - np.median(grey)


def _are_alike(thumbnail: np.ndarray, other: np.ndarray) -> bool:
    return bool((np.abs(thumbnail - other) > CHANGED_LEVELS).mean() < MIN_CHANGED_SHARE)
