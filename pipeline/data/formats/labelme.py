"""LabelMe's and X-AnyLabeling's format: a JSON file of shapes for each image."""

import base64
import io
import json
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.formats import rle, shapes
from pipeline.data.formats.format import Draft, DraftWriter, LabelFormat, pair_by_stem
from pipeline.data.formats.parsing import (
    OtherFormatError,
    parse_floats,
    parse_label,
    parse_score,
    parse_size,
    read_json,
)
from pipeline.data.formats.shapes import BOX, KEYPOINT, OTHER, POLYGON, RLE, ROTATED, TAG, TRACED, ImageEntry, Shape
from pipeline.runtime.draft_rules import FLAG_SCORES_KEY, ROTATED_KEY

MAX_BYTES = 200_000_000  # a file may hold its image too


class LabelMeWriter(DraftWriter):
    def add(self, draft: Draft) -> None:
        path = PurePosixPath(draft.split, draft.stem).as_posix()
        tags = {shape.label: shape.score for shape in draft.shapes if shape.kind == TAG}
        content = {
            "version": "5.0.1",
            "flags": {label: label in tags for label in self.classes} if tags else {},
            "shapes": [row for group, shape in enumerate(draft.shapes) for row in _shape_to_rows(shape, group)],
            "imagePath": PurePosixPath(path + draft.suffix).name,
            "imageData": None,
            "imageHeight": draft.size[0],
            "imageWidth": draft.size[1],
        }
        self.save(path + draft.suffix, draft.content)
        self.save(f"{path}.json", json.dumps(content | ({FLAG_SCORES_KEY: tags} if tags else {}), indent=1))


class LabelMe(LabelFormat):
    name = "labelme"
    title = "LabelMe"
    suffix = ".json"
    writer = LabelMeWriter
    writable_kinds = (TAG, BOX, RLE, KEYPOINT, ROTATED, POLYGON)

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        if KEYPOINT in kinds:
            return ["keypoints"]
        if TRACED in kinds and not {BOX, ROTATED}.intersection(kinds):
            return ["masks"]
        return ["classes" if set(kinds) == {TAG} else "boxes"]

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        parsed = {file: entry for file in files for entry in self.read_or_report(tree, file)}
        for entry in pair_by_stem(tree, list(parsed), self.title, {file: parsed[file].image for file in parsed}):
            entry.size = parsed[entry.label_file].size
            entry.shapes = parsed[entry.label_file].shapes
            yield entry

    def read_file(self, tree: FileTree, file: str) -> list[ImageEntry]:
        content = read_json(tree, file, skip_key="imageData", max_bytes=MAX_BYTES)
        if not isinstance(content, dict) or not {"shapes", "imagePath", "imageData"} & content.keys():
            raise OtherFormatError("a LabelMe file is a JSON object with `shapes`")
        tags = (name for name, is_set in (content.get("flags") or {}).items() if is_set is True)
        drawn = [Shape(TAG, name, score=parse_score(content.get(FLAG_SCORES_KEY, {}).get(name))) for name in tags]
        for row in content["shapes"]:
            shape = _parse_shape(row, tree.needs_outlines)
            shape.group, shape.score = row.get("group_id"), parse_score(row.get("score"))
            hash(shape.group)  # a list must fail here, where the fault is reported with its file
            drawn.append(shape)
        size = parse_size(content.get("imageHeight"), content.get("imageWidth"))
        return [ImageEntry((content.get("imagePath") or "").replace("\\", "/"), file, shapes=drawn, size=size)]


def _parse_shape(row: dict[str, Any], with_outline: bool) -> Shape:
    label = parse_label(row["label"]).strip()
    shape_type = (row.get("shape_type") or "polygon").strip().lower()
    coords = parse_floats([value for x, y in row["points"] for value in (x, y)])
    if shape_type == "rectangle":
        return Shape(BOX, label, shapes.bounding_box(coords))
    if shape_type in ("rotation", "oriented_rectangle") or (row.get(ROTATED_KEY) and len(coords) == 8):
        return Shape.from_corners(label, coords)
    if shape_type in ("polygon", "quadrilateral"):
        return replace(Shape.from_polygon(label, coords), is_traced=row.get("shape_type") == "polygon")
    if shape_type == "circle":
        radius = math.dist(coords[:2], coords[2:4])
        return Shape.from_polygon(label, shapes.ellipse_polygon(coords[0], coords[1], radius, radius))
    if shape_type == "mask":
        box = shapes.bounding_box(coords)
        if with_outline:
            return rle.mask_to_shape(label, _decode_mask(row["mask"]), (int(box[0]), int(box[1])))
        return Shape(RLE, label, box)
    if shape_type == "point":
        if len(coords) != 2:
            raise LabelError("a point must be one x and one y")
        return Shape.from_keypoint(label, (*coords, 2))
    return Shape(OTHER, label, outline=[coords])


def _decode_mask(text: str) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as png:
            rle.check_size(png.height, png.width)
            return np.asarray(png.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise LabelError("a shape's `mask` is not a PNG file in base64") from None


def _shape_to_rows(shape: Shape, group: int) -> Iterator[dict[str, object]]:
    """Yield an object's rows for a draft. Its keypoints, or its polygons, share its group.

    LabelMe and X-AnyLabeling each refuse the other's rotated boxes, and only LabelMe has masks, so both are polygons.
    """
    group_id = group if shape.keypoints is not None or shape.kind in (POLYGON, RLE) else None

    def make_row(label: str, vertices: object, shape_type: str) -> dict[str, object]:
        row = {"label": label, "points": vertices, "shape_type": shape_type, "group_id": group_id, "flags": {}}
        return row | {"score": shape.score}

    if shape.kind == BOX:
        yield make_row(shape.label, [shape.box[:2], shape.box[2:]], "rectangle")
    elif isinstance(shape.outline, dict):
        for vertices in rle.trace_polygons(shape.outline):
            yield make_row(shape.label, vertices.tolist(), "polygon")
    elif shape.outline is not None:
        for polygon in shape.outline:
            row = make_row(shape.label, np.reshape(polygon, (-1, 2)).tolist(), "polygon")
            yield row | {ROTATED_KEY: True} if shape.kind == ROTATED else row
    for name, (x, y, visibility) in (shape.keypoints or {}).items():
        if visibility:
            yield make_row(name, [[x, y]], "point")
