"""The same boxes, written as each labelling tool writes them."""

import csv
import io
import json
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from helpers import COLOURS, scenes, write


def kitti(items, names):
    for stem, _, objects in items:
        yield f"labels/{stem}.txt", "".join("{} 0 0 0 {} {} {} {} 1 1 1 1 1 1 1\n".format(n, *b) for n, b in objects)


def yolo(items, names):
    for stem, (h, w), objects in items:
        rows = (
            [names.index(n), (a + c) / 2 / w, (b + d) / 2 / h, (c - a) / w, (d - b) / h] for n, (a, b, c, d) in objects
        )
        yield f"labels/{stem}.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows)


def voc(items, names):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    row = "<object><name>{}</name><bndbox>" + corners + "</bndbox></object>\n"
    for stem, _, objects in items:
        rows = "".join(row.format(escape(name), *box) for name, box in objects)
        yield f"annotations/{stem}.xml", f"<annotation>\n{rows}</annotation>"


def coco(items, names):
    tables = {"images": [], "annotations": [], "categories": [{"id": 3 * n, "name": c} for n, c in enumerate(names)]}
    for number, (stem, (height, width), objects) in enumerate(items):
        tables["images"].append({"id": number, "file_name": f"{stem}.png", "width": width, "height": height})
        for name, (x1, y1, x2, y2) in objects:
            row = {"id": 0, "image_id": number, "category_id": 3 * names.index(name)}
            tables["annotations"].append(row | {"bbox": [x1, y1, x2 - x1, y2 - y1]})
    yield "_annotations.coco.json", json.dumps(tables)


def labelme(items, names):
    for stem, (height, width), objects in items:
        shapes = [{"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle"} for name, box in objects]
        image = {"imagePath": f"..\\images\\{stem}.png", "imageHeight": height, "imageWidth": width}
        yield f"labels/{stem}.json", json.dumps({"version": "5.4.1", "shapes": shapes, **image}, indent=2)


def cvat(items, names):
    text = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
    for stem, (height, width), objects in items:
        rows = ('<box label={} xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format(quoteattr(n), *b) for n, b in objects)
        text += f'<image name="{stem}.png" width="{width}" height="{height}">\n{"".join(rows)}</image>\n'
    yield "annotations.xml", text + "</annotations>"


def createml(items, names):
    def box(name, x1, y1, x2, y2):
        return {
            "label": name,
            "coordinates": {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1},
        }

    images = [{"image": f"{stem}.png", "annotations": [box(n, *b) for n, b in objects]} for stem, _, objects in items]
    yield "_annotations.createml.json", json.dumps(images)


def label_studio(items, names):
    def result(h, w, name, x1, y1, x2, y2):
        value = {"x": 100 * x1 / w, "y": 100 * y1 / h, "width": 100 * (x2 - x1) / w, "height": 100 * (y2 - y1) / h}
        return {"original_width": w, "original_height": h, "value": value | {"rectanglelabels": [name]}}

    tasks = [
        {
            "annotations": [{"result": [result(*size, name, *box) for name, box in objects]}],
            "data": {"image": f"/data/upload/1/0a1b2c3d-{quote(stem)}.png"},
        }
        for stem, size, objects in items
    ]
    yield "project-1.json", json.dumps(tasks)


def box_csv(items, names):
    rows = [[f"{stem}.png", w, h, n, *box] for stem, (h, w), objects in items for n, box in objects or [("", [""] * 4)]]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"], *rows]
    )
    yield "_annotations.csv", text.getvalue()


def dota(items, names):
    for stem, _, objects in items:
        rows = (f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {name} 0\n" for name, (x1, y1, x2, y2) in objects)
        yield f"labelTxt/{stem}.txt", "".join(rows)


UPRIGHT = {form.__name__: form for form in (kitti, voc, coco, yolo, labelme, cvat, createml, label_studio, box_csv)}
WRITERS = UPRIGHT | {"dota": dota}  # whose task, unasked, is rotated boxes


def write_labelled(root, form, splits):
    """Write a dataset of boxes in that format. `splits` maps a split's name ('' for none) to scenes."""
    splits = {split: list(items) for split, items in splits.items()}
    names = sorted({name for items in splits.values() for _, objects in items for name, _ in objects})
    for split, items in splits.items():
        for number, (image, _) in enumerate(items):
            write(root / split / "images" / f"{split}{number:03}.png", image)
        described = [(f"{split}{n:03}", image.shape[:2], objects) for n, (image, objects) in enumerate(items)]
        for name, text in WRITERS[form](described, names):
            write(root / split / name, text)
    if form == "yolo":
        write(root / "data.yaml", f"names: {json.dumps(names)}\n")
    return root


def mask_of(image, objects):
    mask = np.zeros(image.shape[:2], np.uint8)
    for name, (x1, y1, x2, y2) in objects:
        mask[y1:y2, x1:x2] = 1 + list(COLOURS).index(name)
    return mask


def write_masks(root, counts):
    """Write masks of the scenes' rectangles on a background, with an ignored top row."""
    for split, count in counts.items():
        for number, (image, objects) in enumerate(scenes(count, seed=count)):
            (mask := mask_of(image, objects))[0] = 255
            write(root / "images" / split / f"{split}{number}.png", image)
            write(root / "masks" / split / f"{split}{number}.png", mask)
    write(root / "classes.txt", "\n".join(["background", *COLOURS]))
    return root


def write_poses(root, counts):
    """Write YOLO poses with three keypoints for each rectangle: its two top corners and the middle of its bottom."""
    write_labelled(root, "yolo", {split: scenes(count, seed=count) for split, count in counts.items()})
    for path in root.glob("*/labels/*.txt"):
        label, x, y, w, h = np.loadtxt(path).T
        seen = np.full_like(x, 2)
        points = [x - w / 2, y - h / 2, seen, x + w / 2, y - h / 2, seen, x, y + h / 2, seen]
        np.savetxt(path, np.column_stack([label, x, y, w, h, *points]), "%g")
    write(root / "data.yaml", f"names: {list(COLOURS)}\nkpt_shape: [3, 3]\nflip_idx: [1, 0, 2]\n")
    return root
