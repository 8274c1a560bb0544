"""The same scenes as outlines, brush strokes, points and tags, written as each labelling tool writes them."""

import base64
import io
import itertools
import json

import numpy as np
from helpers import COLOURS, scenes, write
from PIL import Image

POINTS = ("nose", "chin", "ear")  # not in the alphabet's order, and the last is left unlabelled in every other object
SIZE = HEIGHT, WIDTH = 60, 100
NAMES = list(COLOURS)


def outline(box):
    """Return the box without its top right quarter, as pairs of x and y."""
    x1, y1, x2, y2 = box
    x, y = (x1 + x2) // 2, (y1 + y2) // 2
    return [(x1, y1), (x, y1), (x, y), (x2, y), (x2, y2), (x1, y2)]


def pixels(box):
    x1, y1, x2, y2 = box
    inside = np.zeros(SIZE, bool)
    inside[y1:y2, x1:x2] = True
    inside[y1 : (y1 + y2) // 2, (x1 + x2) // 2 : x2] = False
    return inside


def points(box):
    x1, y1, x2, y2 = box
    return {
        "nose": (x1 + 2, y1 + 3, 2),
        "chin": (x2 - 4, y2 - 1, 2),
        "ear": (x1 + 1, y2 - 2, 2) if x1 < 50 else (0, 0, 0),
    }


def run_lengths(values):
    lengths = [len(list(run)) for _, run in itertools.groupby(values)]
    return [0, *lengths] if values[0] else lengths


def cvat_shapes(drawn, name, box, group):
    x1, y1, x2, y2 = box
    if drawn == "polygons":
        return f'<polygon label="{name}" points="{";".join(f"{x},{y}" for x, y in outline(box))}"/>'
    if drawn == "brush":
        rle = ", ".join(map(str, run_lengths(pixels(box)[y1:y2, x1:x2].ravel())))
        return f'<mask label="{name}" rle="{rle}" left="{x1}" top="{y1}" width="{x2 - x1}" height="{y2 - y1}"/>'
    text = f'<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" group_id="{group}"/>'
    if drawn == "points":
        seen = {point: place for point, place in points(box).items() if place[2]}
        text += "".join(f'<points label="{p}" points="{x},{y}" group_id="{group}"/>' for p, (x, y, _) in seen.items())
    if drawn == "skeletons":
        parts = (
            f'<points label="{p}" outside="{int(not v)}" points="{x},{y}"/>' for p, (x, y, v) in points(box).items()
        )
        text += f'<skeleton label="{name}" group_id="{group}">{"".join(parts)}</skeleton>'
    return text


def cvat(drawn, items):
    text = ""
    for stem, objects in items:
        shapes = [cvat_shapes(drawn, name, box, group) for group, (name, box) in enumerate(objects, 1)]
        shapes = [f'<tag label="{objects[0][0]}"/>'] if drawn == "tags" else shapes
        text += f'<image name="{stem}.png" width="{WIDTH}" height="{HEIGHT}">{"".join(shapes)}</image>\n'
    yield "annotations.xml", f"<annotations>\n{text}</annotations>"


def brush_bytes(inside):
    """Pack a mask's RGBA values as Label Studio does, with only repeated runs."""
    values = np.repeat(inside.ravel() * 255, 4).tolist()
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    bits += "".join(f"111{len(list(run)) - 1:016b}{value:08b}" for value, run in itertools.groupby(values))
    bits += "0" * (-len(bits) % 8)
    return [int(bits[start : start + 8], 2) for start in range(0, len(bits), 8)]


def label_studio_results(drawn, name, box, group):
    def percent(x, y):
        return [100 * x / WIDTH, 100 * y / HEIGHT]

    if drawn == "polygons":
        yield {"value": {"points": [percent(*corner) for corner in outline(box)], "polygonlabels": [name]}}
    elif drawn == "brush":
        yield {"value": {"format": "rle", "rle": brush_bytes(pixels(box)), "brushlabels": [name]}}
    else:
        sides = percent(*box[:2]) + percent(box[2] - box[0], box[3] - box[1])
        value = dict(zip(("x", "y", "width", "height"), sides, strict=True))
        yield {"id": f"box{group}", "value": value | {"rotation": 0, "rectanglelabels": [name]}}
    for point, (x, y, seen) in points(box).items():
        if seen and drawn == "points":
            value = dict(zip("xy", percent(x, y), strict=True)) | {"width": 0.3, "keypointlabels": [point]}
            yield {"id": f"{point}{group}", "parentID": f"box{group}", "value": value}


def label_studio(drawn, items):
    tasks = []
    for stem, objects in items:
        results = [one for group, each in enumerate(objects) for one in label_studio_results(drawn, *each, group)]
        results = [result | {"original_width": WIDTH, "original_height": HEIGHT} for result in results]
        results = [{"type": "choices", "value": {"choices": [objects[0][0]]}}] if drawn == "tags" else results
        tasks.append({"annotations": [{"result": results}], "data": {"image": f"/data/upload/1/0a1b2c3d-{stem}.png"}})
    yield "project-1.json", json.dumps(tasks)


def labelme_shapes(drawn, name, box, group):
    x1, y1, x2, y2 = box
    if drawn == "polygons":
        yield {"label": name, "points": outline(box), "shape_type": "polygon"}
    elif drawn == "brush":
        Image.fromarray(pixels(box)[y1:y2, x1:x2].astype(np.uint8)).save(png := io.BytesIO(), "PNG")
        mask = base64.b64encode(png.getvalue()).decode()
        yield {"label": name, "points": [[x1, y1], [x2 - 1, y2 - 1]], "shape_type": "mask", "mask": mask}
    elif drawn != "tags":
        yield {"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle", "group_id": group}
    for point, (x, y, seen) in points(box).items():
        if seen and drawn == "points":
            yield {"label": point, "points": [[x, y]], "shape_type": "point", "group_id": group}


def labelme(drawn, items):
    for stem, objects in items:
        shapes = [shape for group, each in enumerate(objects) for shape in labelme_shapes(drawn, *each, group)]
        flags = {name: name == objects[0][0] for name in NAMES} if drawn == "tags" else {}
        yield f"{stem}.json", json.dumps({"flags": flags, "shapes": shapes, "imagePath": f"{stem}.png"})


def coco(drawn, items, order=POINTS):
    named = {"keypoints": order} if drawn == "skeletons" else {}
    tables = {
        "images": [],
        "annotations": [],
        "categories": [{"id": n, "name": c, **named} for n, c in enumerate(NAMES)],
    }
    for number, (stem, objects) in enumerate(items):
        tables["images"].append({"id": number, "file_name": f"{stem}.png", "width": WIDTH, "height": HEIGHT})
        for name, box in objects:
            corners = [value for corner in outline(box) for value in corner]
            counts = run_lengths(pixels(box).T.ravel())
            fields = {
                "polygons": {"segmentation": [corners]},
                "flat polygons": {"segmentation": corners},
                "brush": {"segmentation": {"size": SIZE, "counts": counts}, "iscrowd": 1},
                "skeletons": {"keypoints": [value for point in order for value in points(box)[point]]},
            }[drawn]
            bbox = [*box[:2], box[2] - box[0], box[3] - box[1]]
            tables["annotations"].append({"image_id": number, "category_id": NAMES.index(name), "bbox": bbox, **fields})
    yield "_annotations.coco.json", json.dumps(tables)


def yolo(drawn, items):
    def row(name, box):
        x1, y1, x2, y2 = np.divide(box, [WIDTH, HEIGHT] * 2)
        if drawn == "polygons":
            return [NAMES.index(name), *np.divide(outline(box), [WIDTH, HEIGHT]).ravel()]
        places = np.divide(list(points(box).values()), [WIDTH, HEIGHT, 1]).ravel()
        return [NAMES.index(name), (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, *places]

    for stem, objects in items:
        yield f"{stem}.txt", "".join(" ".join(map(str, row(*each))) + "\n" for each in objects)
    pose = f"kpt_shape: [3, 3]\nkpt_names: {{0: {list(POINTS)}}}\n" if drawn == "skeletons" else ""
    yield "data.yaml", f"names: {NAMES}\n{pose}"


DRAWINGS = {
    cvat: ("boxes", "polygons", "brush", "points", "skeletons", "tags"),
    label_studio: ("boxes", "polygons", "brush", "points", "tags"),
    labelme: ("boxes", "polygons", "brush", "points", "tags"),
    coco: ("polygons", "flat polygons", "brush", "skeletons"),
    yolo: ("polygons", "skeletons"),
}


def write_drawn(root, form, drawn, count=4, prefix="", **options):
    """Write scenes in that format and way of drawing, and return each image's objects, by its stem."""
    items = {}
    for number, (image, objects) in enumerate(scenes(count)):
        write(root / f"{prefix}{number}.png", image)
        items[f"{prefix}{number}"] = objects
    for name, text in form(drawn, items.items(), **options):
        write(root / name, text)
    return items
