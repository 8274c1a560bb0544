"""Answers as labels for a person to correct: a folder for each format, with the photos as they came."""

import hashlib
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml

from .._io.drawing import as_jpeg
from .._io.files import as_json
from .._log import log
from ._decoder import Answer, Photo, Save

LONGEST_STEM = 200  # bytes
SURE_POINT = 0.1  # a point with a lower score is left unlabelled


class Drafts:
    def __init__(self, formats: Collection[str], classes: Sequence[str], points: Sequence[str]) -> None:
        self.formats, self.classes, self.points = sorted(formats), list(classes), list(points)
        self.images: list[dict[str, Any]] = []  # COCO's two tables
        self.annotations: list[dict[str, Any]] = []

    def add(self, answer: Answer, photo: Photo, save: Save) -> None:
        if not self.formats or photo.original is None:
            return
        stem = _short(photo.stem)
        if isinstance(photo.original, Path):
            name, content = stem + photo.original.suffix, photo.original.read_bytes()
        else:
            name, content = f"{stem}.jpg", as_jpeg(photo.original)
        if "yolo" in self.formats:
            save(f"drafts/yolo/images/{name}", content)
            save(f"drafts/yolo/labels/{stem}.txt", yolo_rows(answer, photo.size, self.classes))
        if "labelme" in self.formats:
            saved = save(f"drafts/labelme/{name}", content)
            save(f"drafts/labelme/{stem}.json", as_json(self._labelme(answer, saved, photo.size), indent=1))
        if "coco" in self.formats:
            self._add_to_coco(answer, save(f"drafts/coco/images/{name}", content), photo.size)

    def finish(self, save: Save) -> None:
        if "yolo" in self.formats:
            settings = {"train": "images", "names": dict(enumerate(self.classes))}
            settings |= {"kpt_shape": [len(self.points), 3], "kpt_names": {0: self.points}} if self.points else {}
            save("drafts/yolo/data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
            save("drafts/yolo/labels/classes.txt", "".join(f"{name}\n" for name in self.classes))
        if "coco" in self.formats:
            points = {"keypoints": self.points, "skeleton": []} if self.points else {}
            categories = [{"id": number, "name": name, **points} for number, name in enumerate(self.classes, 1)]
            tables = {"images": self.images, "annotations": self.annotations, "categories": categories}
            about = {"info": {"description": "Model-labelled drafts"}, "licenses": []}
            save("drafts/coco/annotations/instances_default.json", json.dumps(about | tables))
        if self.formats:
            log.info(f"Drafts to correct in a labelling tool are in {', '.join(f'drafts/{f}' for f in self.formats)}")

    def _add_to_coco(self, answer: Answer, saved: str, size: Sequence[int]) -> None:
        image = len(self.images) + 1
        self.images.append({"id": image, "file_name": saved.split("/", 3)[3], "height": size[0], "width": size[1]})
        for label, (x1, y1, x2, y2), points in zip(
            answer["labels"], answer["boxes"], _points(answer, size), strict=True
        ):
            row: dict[str, Any] = {"id": len(self.annotations) + 1, "image_id": image}
            row["category_id"] = self.classes.index(label) + 1
            row |= {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0, "segmentation": []}
            if self.points:
                row |= {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}
            self.annotations.append(row)

    def _labelme(self, answer: Answer, saved: str, size: Sequence[int]) -> dict[str, Any]:
        shapes = []
        for number, (label, box, points) in enumerate(
            zip(answer["labels"], answer["boxes"], _points(answer, size), strict=True)
        ):
            own = [(label, "rectangle", [box[:2], box[2:]])]
            own += [(name, "point", [point[:2]]) for name, point in zip(self.points, points, strict=True) if point[2]]
            group: dict[str, Any] = {"group_id": number if self.points else None, "flags": {}}
            shapes += [{"label": name, "points": places, "shape_type": kind, **group} for name, kind, places in own]
        image = {
            "imagePath": PurePosixPath(saved).name,
            "imageData": None,
            "imageHeight": size[0],
            "imageWidth": size[1],
        }
        return {"version": "5.0.1", "flags": {}, "shapes": shapes, **image}


def yolo_rows(answer: Answer, size: Sequence[int], classes: Sequence[str]) -> str:
    shares, points = np.reshape(answer["boxes"], (-1, 4)) / np.tile(size[1::-1], 2), _points(answer, size)
    points = (points / [size[1], size[0], 1]).reshape(len(points), 3 * points.shape[1])
    rows = np.hstack([(shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2], points])
    numbers = (str(classes.index(name)) for name in answer["labels"])
    return "".join(" ".join([n, *map("{:.6f}".format, row)]) + "\n" for n, row in zip(numbers, rows, strict=True))


def _points(answer: Answer, size: Sequence[int]) -> np.ndarray:
    """As labels have them: x, y and 2, or zeros for a point that is doubtful or outside the photo."""
    if not len(answer.get("keypoints", ())):
        return np.zeros((len(answer["labels"]), 0, 3))
    points = np.array(answer["keypoints"], float)
    sure = (points[..., 2] >= SURE_POINT) & ((points[..., :2] >= 0) & (points[..., :2] <= size[1::-1])).all(2)
    points[..., 2] = 2
    return np.where(sure[..., None], points, 0)


def _short(stem: str) -> str:
    """A photo and its labels must keep one stem, so a long one is cut for both alike."""
    folder, slash, name = stem.rpartition("/")
    if len(encoded := os.fsencode(name)) > LONGEST_STEM:
        name = f"{encoded[:LONGEST_STEM].decode(errors='ignore')}~{hashlib.sha256(encoded).hexdigest()[:8]}"
    return folder + slash + name
