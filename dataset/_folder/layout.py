"""What kind of labels a folder holds, by its files' names and first bytes, and so which shipped config reads it."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline import UsageError

from .tree import PHOTO_FOLDER, Tree, folder_of, is_image, split_name, stem

SAMPLED = 100  # files of one suffix that are looked at
SIGNS = {
    "voc": (".xml", rb"(?s).*<annotation[\s>/]"),
    "cvat": (".xml", rb"(?s).*<annotations[\s>]"),
    "labelme": (".json", rb'(?s)\s*\{.*"(shapes|imagePath|imageData)"\s*:'),
    "coco": (".json", rb'(?s)\s*\{.*"(annotations|images|licenses|categories)"\s*:'),
    "createml": (".json", rb'(?s)\s*\[\s*\{.*"coordinates"\s*:|\s*\[\s*\{\s*"image\w*"\s*:\s*"[^"]*",\s*("verified"\s*:\s*\w+,\s*)?"annotations?"\s*:\s*\['),  # noqa: E501
    "label_studio": (".json", rb'(?s)\s*\[\s*\{.*"(result|file_upload|original_width|annotation_id|data)"\s*:'),
    "box_csv": (".csv", rb"(?is).{0,500}\bx[_ ]?min\b"),
}  # fmt: skip
TITLES = {"voc": "VOC", "cvat": "CVAT", "labelme": "LabelMe", "coco": "COCO", "createml": "CreateML", "yolo": "YOLO",
          "label_studio": "Label Studio", "box_csv": "CSV", "kitti": "KITTI"}  # fmt: skip
NOT_LABELS = ("notes.json",)  # Label Studio's list of classes in a YOLO export, which starts as a COCO file does
IDX = re.compile(r"idx3.ubyte")
SHARDS = re.compile(r"\.tfrec|-\d{5}-of-\d{5}$")


class Reading(NamedTuple):
    config: str
    what: str
    otherwise: str = ""  # another config that the same labels serve


def label_files(tree: Tree, form: str) -> list[str]:
    """The files of a format's suffix, but for those that show themselves to be something else."""
    files = [file for file in tree.ending(SIGNS[form][0]) if not file.endswith(NOT_LABELS)]
    forms = {file: form_of(tree, file) for file in files}
    return [f for f in files if forms[f] == form or (forms[f] is None and (stem(f) in tree.images or len(files) == 1))]


def form_of(tree: Tree, file: str) -> str | None:
    head = tree.head(file, 65536 if file.lower().endswith(".json") else 4096).replace(b"\0", b"").lstrip(b"\xff\xfe")
    signs = ((form, sign) for form, (suffix, sign) in SIGNS.items() if file.lower().endswith(suffix))
    return None if file.endswith(NOT_LABELS) else next((form for form, sign in signs if re.match(sign, head)), None)


def label_formats(tree: Tree) -> list[str]:
    """The formats of boxes or shapes that the files look like."""
    files = [file for suffix in (".xml", ".json", ".csv") for file in _some(tree.ending(suffix))]
    forms = [form_of(tree, file) for file in files] + [_text_form(rows[0]) for rows in _text_rows(tree)]
    return [form for form in dict.fromkeys(forms) if form]


def _some(files: list[str]) -> list[str]:
    return files[:: len(files) // SAMPLED + 1]


def _text_rows(tree: Tree) -> Iterator[list[list[bytes]]]:
    texts = [file for file in tree.ending(".txt") if stem(file) in tree.images] or tree.ending(".txt")
    for head in map(tree.head, _some(texts)):
        lines = head.splitlines()[: -1 if len(head) > 4000 and b"\n" in head else None]
        if rows := [line.split() for line in lines if line.strip()]:
            yield rows


def _text_form(row: list[bytes]) -> str | None:
    numeric = [bool(re.fullmatch(rb"[-+]?[\d.,]+(e[-+]?\d+)?", word, re.IGNORECASE)) for word in row]
    if len(row) >= 15 and not numeric[0] and all(numeric[-14:]):
        return "kitti"
    return "yolo" if len(row) >= 5 and numeric[0] and sum(numeric) >= 4 else None


def readings(tree: Tree) -> list[Reading]:
    """Every plausible way to read the folder."""
    found = [reading for form in label_formats(tree) for reading in _of_format(tree, form)]
    if tree.masks:
        found.append(Reading("segment", "masks"))
    if found:
        return list({reading.config: reading for reading in found}.values())
    if any(map(IDX.search, tree.files)):
        return [Reading("mnist", "IDX files")]
    lists = tree.ending(".csv", ".txt")
    folders = {folder_of(file).rpartition("/")[2] for file in tree.photos()}
    classes = [name for name in folders if name and not PHOTO_FOLDER.fullmatch(name)]
    has_classes = len(classes) > 1 and any(split_name(name) not in tree.split_names for name in classes)
    if has_classes or any(map(SHARDS.search, tree.files)) or any(lists_images(tree, file) for file in _some(lists)):
        return [Reading("imagefolder", "a class for each image")]
    return []


def lists_images(tree: Tree, file: str) -> bool:
    """Whether some row has an image's name and something more."""
    rows = (re.split(r'[,;\t"]| (?=\S+$)', line.strip()) for line in tree.head(file).decode("latin-1").splitlines())
    return any(len(cells := [c.strip() for c in row if c.strip()]) > 1 and any(map(is_image, cells)) for row in rows)


def _of_format(tree: Tree, form: str) -> Iterator[Reading]:
    title, shapes = TITLES[form], _shapes(tree, form)
    if "points" in shapes:
        yield Reading("pose", f"{title} keypoints", form)
    if shapes == {"polygons"}:
        yield Reading("segment", f"{title} polygons", form)
    elif "points" not in shapes or "instances" in shapes:
        yield Reading(form, f"{title} labels", "segment" * ("polygons" in shapes))


def _shapes(tree: Tree, form: str) -> set[str]:
    """Which of boxes, polygons and points the labels hold, as far as that can be seen quickly."""
    if form == "yolo":
        settings = b"".join(tree.head(file, 65536) for file in tree.ending(".yaml", ".yml"))
        lengths = {len(row) for rows in _text_rows(tree) for row in rows}
        if re.search(rb"(?m)^kpt_shape\s*:", settings):
            return {"points"}
        return {"polygons" if length > 6 and lengths != {9} else "boxes" for length in lengths}  # 9: turned boxes
    files = [file for file in _some(tree.ending(".json")) if form_of(tree, file) == form]
    if form == "labelme":
        kinds = {kind for file in files for kind in re.findall(rb'"shape_type"\s*:\s*"(\w+)"', tree.head(file, 10**7))}
        names = {b"point": "points", b"polygon": "polygons", b"rectangle": "boxes", b"rotation": "boxes"}
        return {names[kind] for kind in kinds if kind in names}
    shapes = {"boxes"}
    for file in files if form == "coco" else ():
        text = tree.head(file, 30_000_000)
        if "person_keypoints" in file or re.search(rb'"keypoints"\s*:\s*\[\s*[\d"-]', text):
            shapes.add("points")
        elif stem(file).startswith("instances_"):
            shapes.add("instances")
        shapes |= {"polygons"} if re.search(rb'"segmentation"\s*:\s*\[\s*\[\s*\d', text) else set()
    return shapes


def refuse_another_layout(tree: Tree, wanted: str) -> None:
    """For a reader that doesn't find its own kind of labels."""
    if others := readings(tree):
        advice = " or ".join(f"--cfg {reading.config}.yml" for reading in others)
        raise UsageError(f"{tree.root} holds {' and '.join(r.what for r in others)}, not {wanted}; use {advice}")


def one_format(tree: Tree, known: Collection[str], wanted: str) -> str:
    """The format that a reader of several is to read."""
    forms = [form for form in label_formats(tree) if form in known]
    shape = "points" if tree.wanted == "points" else "polygons"
    forms = [form for form in forms if shape in _shapes(tree, form)] or forms
    if not forms:
        refuse_another_layout(tree, wanted)
        raise UsageError(f"{tree.root} holds no {wanted} in a layout that edgepipe knows; docs/data.md lists them")
    if len(forms) > 1:
        titles = " and ".join(TITLES[form] for form in forms)
        raise UsageError(f"{tree.root} holds both {titles} labels; give --data a folder with only one kind")
    return forms[0]


def choose(root: Path) -> Reading:
    """The one way to read a folder, or a file of class labels."""
    if not root.exists():
        raise UsageError(f"the data {root} doesn't exist; give its folder with --data DIR")
    if root.is_file():
        if form_of(Tree(root.parent), root.name):
            raise UsageError(f"{root} is a label file; give --data the folder that holds it and the images")
        return Reading("imagefolder", "a class for each image")
    found = readings(Tree(root))
    if len(found) != 1:
        ways = "; ".join(f"--cfg {reading.config}.yml for its {reading.what}" for reading in found)
        raise UsageError(
            f"{root} can be read in {len(found)} ways, so choose one: {ways}"
            if found
            else f"{root} holds no labels that edgepipe knows, nor folders of classes; docs/data.md lists the layouts"
        )
    return found[0]


def readers_for(root: Path) -> list[str]:
    """Every shipped config that can read the folder."""
    found = readings(Tree(root)) if root.is_dir() else []
    return list(dict.fromkeys(name for reading in found for name in (reading.config, reading.otherwise) if name))
