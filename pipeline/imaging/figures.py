"""A photo with what a test made of it. Shapes and captions stay apart from its pixels, for a page to draw them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from pipeline.imaging.drawing import WHITE, Colour, Picture, make_grid, readable_scale
from pipeline.types import Mark, Paths

OUTCOME_COLOURS: dict[str, Colour] = {
    "right": (40, 210, 120),
    "false": (255, 80, 80),
    "missed": (255, 205, 0),
    "misfit": (240, 110, 255),  # an answer on the right object, whose box, angle, mask or pose is off
    "label": WHITE,
    "ignored": (150, 150, 150),
}
MAX_CAPTIONS = 12  # past this, only mistakes have one
MAX_OUTLINE_ERROR = 0.002  # of a mask's outline, as a share of the photo's longer side


class Panel(NamedTuple):
    pixels: np.ndarray  # RGB
    marks: Sequence[Mark] = ()  # in those pixels
    title: str = ""


class Figure(NamedTuple):
    panels: Sequence[Panel]
    key: Sequence[tuple[str, Colour]] = ()  # lines of text, each on its colour


def make_mark(paths: Paths, outcome: str, labels: Sequence[str] = (), caption: str = "", minor: bool = False) -> Mark:
    rounded = [np.round(path, 1).tolist() for path in paths]
    return Mark(paths=rounded, outcome=outcome, labels=list(labels), caption=caption, minor=minor)


def polygon_path(corners: np.ndarray | Sequence[float]) -> Paths:
    """Return the closed path through those corners, or around a box of x1, y1, x2, y2."""
    points = np.reshape(corners, (-1, 2))
    if len(points) == 2:
        points = points.ravel()[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    return [np.vstack([points, points[:1]]).ravel().tolist()]


def mask_paths(mask: np.ndarray, limit: int = 8) -> Paths:
    """Return the outlines of a binary mask's largest parts and holes."""
    contours, _ = cv2.findContours(np.ascontiguousarray(mask, np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    largest = sorted(contours, key=cv2.contourArea, reverse=True)[:limit]
    outlines = (cv2.approxPolyDP(contour, MAX_OUTLINE_ERROR * max(mask.shape), True) + 0.5 for contour in largest)
    return [np.vstack([outline, outline[:1]]).ravel().tolist() for outline in outlines]


def rasterise(figure: Figure) -> np.ndarray:
    """Return the figure as one picture, at a size that reads well."""
    pictures = [_draw_panel(panel) for panel in figure.panels]
    first = pictures[0]
    for line, (text, colour) in enumerate(figure.key[: first.image.height // (2 * first.text_size)]):
        first.write(2, 2 + line * (first.text_size + 3), text, colour)
    return make_grid([np.asarray(picture.image) for picture in pictures]) if pictures[1:] else np.asarray(first.image)


def _draw_panel(panel: Panel) -> Picture:
    picture = Picture(panel.pixels, (), readable_scale(panel.pixels.shape))
    for mark in panel.marks:
        colour, width = OUTCOME_COLOURS[mark["outcome"]], 1 if mark["minor"] else 2
        for path in mark["paths"]:
            points = (np.array(path) * picture.scale).tolist()
            if len(points) == 2:
                picture.pen.circle(points, 3, colour, "black")
            else:  # a dark edge makes it show on a pale photo too
                picture.pen.line(points, "black", width + 2, joint="curve")
                picture.pen.line(points, colour, width, joint="curve")
    captioned = [mark for mark in panel.marks if mark["caption"] and mark["paths"]]
    for mark in captioned:
        if not mark["minor"] or len(captioned) <= MAX_CAPTIONS:
            x, y = np.reshape(mark["paths"][0], (-1, 2)).min(0) * picture.scale
            picture.write(x, y - picture.text_size - 1, mark["caption"], OUTCOME_COLOURS[mark["outcome"]])
    if panel.title:
        picture.write(picture.image.width, picture.image.height - picture.text_size - 4, panel.title, WHITE)
    return picture
