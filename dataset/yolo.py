"""YOLO's format: a text file for each image, with a class id and a box in shares of the image's size on each row."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from pipeline import DataError, UsageError

from ._detection import DetectionDataset
from ._index import Entry
from ._tree import BadLineError, Tree, is_image, numbers, split_name, stem

__all__ = ["YoloDataset"]

MAX_YAML_BYTES = 1_000_000
MAX_UNNAMED_ID = 9999


class YoloDataset(DetectionDataset):
    FORMAT = "yolo"

    def parse(self, tree: Tree) -> Iterable[Entry]:
        file, settings = _settings(tree)
        self._names = _class_names(tree, file, settings)
        if faults := [problem for problem in tree.problems if problem.fatal]:
            raise DataError(faults)  # without the names, every row would be a fault too
        self.declared = list(dict.fromkeys(self._names.values()))
        lists = {
            f for f in tree.ending(".txt") if split_name(stem(f)) in tree.split_names and stem(f) not in tree.images
        }
        splits = _splits(tree, file, settings, lists)
        texts = {f for f in tree.ending(".txt") if f not in lists and not re.match(r"(?i)classes$|readme", stem(f))}
        by_stem = defaultdict(list)
        for text in texts:
            by_stem[stem(text)].append(text)
        bare, labelled = [], set()
        for image in filter(is_image, tree.files):
            alone = len(tree.images[stem(image)]) == len(by_stem[stem(image)]) == 1
            label = next((f for f in _label_places(image) if f in texts), by_stem[stem(image)][0] if alone else None)
            if label and label in labelled:
                tree.report(label, None, f"two images have this label file, one being {image}; remove or rename one")
            entry = Entry(
                image, label or image, splits.get(image, ()) if splits else tree.split_of(image), relative=True
            )
            if label:
                labelled.add(label)
                self._fill(entry, tree)
            else:
                bare.append(image)
            yield entry
        if not labelled:
            raise UsageError(f"no image in {self.root} has a YOLO label file (images/x.jpg goes with labels/x.txt)")
        tree.count(bare, "images have no label file and count as background")
        tree.count(sorted(texts - labelled), "label files have no image and are not used")

    def _fill(self, entry: Entry, tree: Tree) -> None:
        for line, text in tree.lines(entry.label_file):
            try:
                label, box = self._row(text.split())
            except BadLineError as error:
                tree.report(entry.label_file, line, str(error))
                continue
            entry.labels.append(label)
            entry.boxes.append(box)
            entry.lines.append(line)

    def _row(self, words: list[str]) -> tuple[str, tuple[float, ...]]:
        number, *values = numbers(words)
        if len(values) != 4 and (len(values) < 6 or len(values) % 2):
            raise BadLineError(f"a row is `class x y width height` or a polygon, but this has {len(words)} columns")
        if max(values) > 2:
            raise BadLineError("these look like pixels; YOLO rows are shares of the image's size, from 0 to 1")
        if number not in (self._names or range(MAX_UNNAMED_ID + 1)):
            known = f"{len(self._names)} classes are named" if self._names else f"the most is {MAX_UNNAMED_ID}"
            raise BadLineError(f"class id {words[0]} has no class: ids count from 0, and {known}")
        name = self._names.get(int(number), str(int(number)))
        if len(values) > 4:
            return name, (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        x, y, width, height = values
        return name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _label_places(image: str) -> list[str]:
    beside = posixpath.splitext(image)[0] + ".txt"
    return [re.sub(r"^(.*/|)(images|JPEGImages)/", r"\1labels/", beside), beside]


def _settings(tree: Tree) -> tuple[str, dict[str, Any]]:
    """data.yaml, with every value as text, so that a class named `no` or `007` stays so."""
    for file in sorted(tree.ending(".yaml", ".yml"), key=lambda file: (stem(file) != "data", file.count("/"))):
        try:
            data = tree.read(file, MAX_YAML_BYTES)
            if (
                b"names" in data
                and isinstance(settings := yaml.load(data, yaml.BaseLoader), dict)
                and "names" in settings
            ):
                return file, settings
        except (yaml.YAMLError, BadLineError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            tree.report(file, mark and mark.line + 1, f"broken YAML: {getattr(error, 'problem', None) or error}")
    return "", {}


def _class_names(tree: Tree, file: str, settings: dict[str, Any]) -> dict[int, str]:
    if not settings:
        lists = [f for f in tree.files if f.endswith(".names") or posixpath.basename(f) == "classes.txt"]
        return {number: name for number, (_, name) in enumerate(tree.lines(lists[0]))} if lists else {}
    names = settings["names"]
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else [])
    if not pairs or not all(
        re.fullmatch(r"[0-9]{1,9}", str(n)) and isinstance(name, str) and name for n, name in pairs
    ):
        tree.report(file, None, "names must be a list of names, or a map from class id to name")
        return {}
    if settings.get("nc", str(len(pairs))) != str(len(pairs)):
        tree.report(file, None, f"nc is not the number of names, {len(pairs)}; the names are used", fatal=False)
    return dict(sorted((int(number), name) for number, name in pairs))


def _splits(tree: Tree, file: str, settings: dict[str, Any], lists: set[str]) -> dict[str, list[str]]:
    """The splits of each image, as data.yaml or the list files give them."""
    places: list[tuple[str, str]] = []
    for key, value in settings.items():
        if split_name(key) in tree.split_names:
            for written in value if isinstance(value, list) else [value]:
                if isinstance(written, str) and written not in ("", "null", "~"):
                    found = _locate(tree, file, written, settings.get("path"))
                    places += [(split_name(key), found)] if found else []
                    if not found:
                        tree.report(file, None, f"{key}: there is no {written}", fatal=split_name(key) == "train")
    for _, place in places:
        if place.startswith("..") and os.path.isdir(tree.path(place)):
            tree.include(place, posixpath.dirname(_label_places(f"{place}/x.jpg")[0]))
    splits: dict[str, list[str]] = defaultdict(list)
    for name, place in places or [(split_name(stem(file)), file) for file in sorted(lists)]:
        if os.path.isdir(tree.path(place)):
            images = [image for image in tree.files if place == "." or image.startswith(f"{place}/")]
        else:
            written = [line.replace("\\", "/") for _, line in tree.lines(place)]
            images = [tree.image_for(f"{posixpath.dirname(place)}/{line}", line) or "" for line in written]
            if missing := images.count(""):
                tree.report(place, None, f"{missing} of the images that it lists are missing", fatal=False)
        for image in dict.fromkeys(images):
            splits[image] += [name] * (name not in splits[image])
    return splits


def _locate(tree: Tree, file: str, written: str, base: Any) -> str | None:
    """Exports keep the paths of the machine that they came from, so leading folders are dropped until one fits."""
    home, parts = Path(tree.path(file)).parent, written.replace("\\", "/").split("/")
    inside = [home.joinpath(*parts[cut:]) for cut in range(len(parts)) if ".." not in parts[cut:]]
    outside = [home / (base if isinstance(base, str) else "") / written, home / written]
    found = next(
        (path for path in [*inside[:1], *outside[: ".." not in parts], *inside, *outside] if os.path.exists(path)), None
    )
    return Path(os.path.relpath(found, tree.root)).as_posix() if found else None
