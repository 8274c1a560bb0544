"""Adding and changing the remembered lines and zones, from the page and from the command line."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..tracking.shapes import Coordinates, make_line, make_zone
from .store import ANSWER_NAME, Shape, Store

MAX_SHAPES, MAX_CORNERS, MAX_NAME_LENGTH = 50, 100, 60
MAX_PIXELS_AWAY = 1e5


def put_shape(store: Store, key: int | None, name: Any, kind: Any, points: Any, size: Any) -> Shape:
    """Change the shape with that key, or add one. One that takes the name of a removed one goes on with its counts."""
    if not (isinstance(name, str) and 0 < len(name.strip()) <= MAX_NAME_LENGTH and name.strip().isprintable()):
        raise ValueError(f"a line or zone needs a name of up to {MAX_NAME_LENGTH} letters")
    name, corners = name.strip(), _check_points(name, kind, points)
    with store.editing_shapes() as shapes:
        others = [shape.name for shape in shapes.values() if not shape.is_removed and shape.key != key]
        if name in (*others, ANSWER_NAME):
            raise ValueError(f"the name {name} is taken")
        if len(others) >= MAX_SHAPES:
            raise ValueError(f"there can be {MAX_SHAPES} lines and zones at most")
        namesakes = [shape.key for shape in shapes.values() if (shape.name, shape.kind) == (name, kind)]
        key = key or max(namesakes, default=len(shapes) + 1)
        if key in shapes and shapes[key].kind != kind:
            raise ValueError(f"{shapes[key].name} is a {shapes[key].kind}; remove it first, or choose another name")
        shapes[key] = shape = Shape(key, name, kind, corners, size)
    return shape


def remove_shape(store: Store, key: int) -> None:
    """Stop counting there. Its events stay."""
    with store.editing_shapes() as shapes:
        shapes[key] = shapes[key]._replace(is_removed=True)


def apply_shape_flags(store: Store, lines: Mapping[str, Coordinates], zones: Mapping[str, Coordinates]) -> None:
    """Put in the shapes of --line and --zone. One that was given just so before stays as the page has left it."""
    known = dict(store.settings.get("flags", {}))
    for kind, shapes in (("line", lines), ("zone", zones)):
        for name, points in shapes.items():
            if known.get(name) != [kind, points]:
                keys = (shape.key for shape in store.shapes.values() if shape.name == name and not shape.is_removed)
                put_shape(store, next(keys, None), name, kind, points, None)
                known[name] = [kind, points]
    store.save(flags=known)


def _check_points(name: str, kind: Any, points: Any) -> list[list[float]]:
    if kind not in ("line", "zone"):
        raise ValueError(f"{name} must be a line or a zone")
    (make_line if kind == "line" else make_zone)(name, points)
    corners = np.array(points, float).reshape(-1, 2)
    if len(corners) > MAX_CORNERS or np.abs(corners).max() > MAX_PIXELS_AWAY:
        raise ValueError(f"{name} may have {MAX_CORNERS} corners at most, all near the picture")
    return corners.tolist()
