"""LabelMe's and X-AnyLabeling's format: a JSON file of shapes for each image."""

import base64
import io
import json
import math
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from pipeline.data.folder.tree import BadLineError, Tree, numbers
from pipeline.data.formats import rle as runs
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Draft, Format, Writer, kinds_matching
from pipeline.data.formats.pairing import paired
from pipeline.data.formats.parsing import label_text, read_json, reporting, stated_size
from pipeline.data.formats.shapes import (
    BOX,
    OTHER,
    POINT,
    POLYGON,
    ROTATED,
    RUNS,
    TAG,
    Shape,
    around,
    ellipse,
    polygon,
    rotated,
)

MAX_BYTES = 200_000_000  # a file may hold its image too
TURNED = ("rotation", "oriented_rectangle")


def _typed(*names: str) -> bytes:
    return rf'"shape_type"\s*:\s*"({"|".join(names)})"'.encode()


TYPES = {
    TAG: rb'(?s)\A\s*\{[^\[]*?"flags"\s*:\s*\{[^}]*true',
    BOX: _typed("rectangle"),
    ROTATED: _typed(*TURNED),
    POLYGON: _typed("polygon"),
    RUNS: _typed("mask"),
    POINT: _typed("point"),
    OTHER: rb'"points"\s*:',
}


class LabelMeWriter(Writer):
    def add(self, draft: Draft) -> None:
        own = PurePosixPath(draft.split, draft.stem).as_posix()
        name = own + draft.suffix
        tags = {shape.label for shape in draft.shapes if shape.kind == TAG}
        content = {
            "version": "5.0.1",
            "flags": {label: label in tags for label in self.classes} if tags else {},
            "shapes": [row for group, shape in enumerate(draft.shapes) for row in _rows(shape, group)],
            "imagePath": PurePosixPath(name).name,
            "imageData": None,
            "imageHeight": draft.size[0],
            "imageWidth": draft.size[1],
        }
        self.save(name, draft.content)
        self.save(f"{own}.json", json.dumps(content, indent=1))


class LabelMe(Format):
    name = "labelme"
    title = "LabelMe"
    suffix = ".json"
    sign = rb'(?s)\s*\{.*"(shapes|imagePath|imageData)"\s*:'
    holds = tuple(TYPES)
    writer = LabelMeWriter
    writes = (TAG, BOX, RUNS, POINT, ROTATED, POLYGON)

    def kinds_in(self, tree: Tree, files: list[str]) -> set[str]:
        return kinds_matching(tree, files, TYPES, 10**7)

    def usual_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        if POINT in kinds:
            return ["keypoints"]
        if POLYGON in kinds and not {BOX, ROTATED}.intersection(kinds):
            return ["masks"]
        return ["classes" if set(kinds) == {TAG} else "boxes"]

    def read(self, tree: Tree, files: list[str]) -> Iterator[Entry]:
        contents = {file: _read_file(tree, file) for file in files}
        for entry in paired(tree, files, self.title, {file: image for file, (image, *_) in contents.items()}):
            _, entry.size, entry.shapes = contents[entry.label_file]
            yield entry


LABELME = LabelMe()


def _read_file(tree: Tree, file: str) -> tuple[str, tuple[int, int] | None, list[Shape]]:
    """The name of its image, that image's stated size, and its shapes."""
    with reporting(tree, file, "not a LabelMe file"):
        content = read_json(tree, file, "imageData", MAX_BYTES)
        shapes = [Shape(TAG, name) for name, is_set in (content.get("flags") or {}).items() if is_set is True]
        for row in content["shapes"]:
            shapes.append(_shape(row, tree.needs_outlines))
            shapes[-1].group = row.get("group_id")
            hash(shapes[-1].group)
        size = stated_size(content.get("imageHeight"), content.get("imageWidth"))
        return (content.get("imagePath") or "").replace("\\", "/"), size, shapes
    return "", None, []


def _shape(row: dict[str, Any], with_outline: bool) -> Shape:
    label = label_text(row["label"]).strip()
    kind = (row.get("shape_type") or "polygon").strip().lower()
    places = numbers([value for x, y in row["points"] for value in (x, y)])
    if kind == "rectangle":
        return Shape(BOX, label, around(places))
    if kind in TURNED:
        return rotated(label, places)
    if kind in ("polygon", "quadrilateral"):
        return polygon(label, places)
    if kind == "circle":
        radius = math.dist(places[:2], places[2:4])
        return polygon(label, ellipse(places[0], places[1], radius, radius))
    if kind == "mask":
        box = around(places)
        if with_outline:
            return runs.painted(label, _patch(row["mask"]), (int(box[0]), int(box[1])))
        return Shape(RUNS, label, box)
    if kind == "point":
        if len(places) != 2:
            raise BadLineError("a point must be one x and one y")
        return Shape(POINT, label, points={label: (*places, 2)})
    return Shape(OTHER, label)


def _patch(text: str) -> np.ndarray:
    """A painted mask is a PNG file in base64."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as png:
            runs.require_size(png.height, png.width)
            return np.asarray(png.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise BadLineError("a shape's `mask` is not a PNG file in base64") from None


def _rows(shape: Shape, group: int) -> Iterator[dict[str, Any]]:
    """An object's rows in a draft. Its keypoints, or its pieces, share its group."""
    shared: dict[str, Any] = {"group_id": None if shape.points is None else group, "flags": {}}
    if shape.kind == BOX:
        yield {"label": shape.label, "points": [shape.box[:2], shape.box[2:]], "shape_type": "rectangle", **shared}
    elif shape.kind == ROTATED:
        corners = np.reshape(shape.outline, (4, 2)).tolist()
        yield {"label": shape.label, "points": corners, "shape_type": "oriented_rectangle", **shared}
    elif shape.kind == POLYGON:
        for piece in shape.outline:
            row = {"label": shape.label, "points": np.reshape(piece, (-1, 2)).tolist(), "shape_type": "polygon"}
            yield row | shared | {"group_id": group}
    elif shape.kind == RUNS:
        x1, y1, x2, y2 = map(int, shape.box)
        png = io.BytesIO()
        Image.fromarray(runs.decode(shape.outline)[y1:y2, x1:x2].astype(np.uint8)).save(png, "PNG")
        row = {"label": shape.label, "points": [[x1, y1], [x2 - 1, y2 - 1]], "shape_type": "mask", **shared}
        yield row | {"mask": base64.b64encode(png.getvalue()).decode()}
    for name, (x, y, visibility) in (shape.points or {}).items():
        if visibility:
            yield {"label": name, "points": [[x, y]], "shape_type": "point", **shared}
