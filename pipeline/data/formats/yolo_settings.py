"""What lies around YOLO's label files: data.yaml, darknet's obj.data, and the files of class names."""

import os
import posixpath
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from textwrap import shorten
from typing import Any

import yaml

from pipeline.data.folder.names import folder_of, is_image, split_name, stem
from pipeline.data.folder.tree import BadLineError, Tree
from pipeline.data.formats.parsing import read_json, reporting
from pipeline.data.formats.shapes import numbered

MAX_YAML_BYTES = 1_000_000
MAX_POINTS = 1000
POINT_NAMES = "kpt_names.json"
NAMES_FILE = re.compile(r"(?i)(^|/)(_?classes|labels|class_names|predefined_classes)\.txt$|\.(names|labels)$")
Names = dict[int, str]


class Settings:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.yamls = tree, read_yamls(tree)
        texts = (file for file in tree.ending(".txt") if stem(file) not in tree.images)
        self.lists = {file for file in texts if split_name(stem(file)) in tree.split_names}
        self.names_files = [file for file in tree.files if NAMES_FILE.search(file) and stem(file) not in tree.images]
        self.main = min(self.yamls, key=lambda file: file.count("/"), default="")
        self.names_in = cache(self._names_in)

    def names_for(self, label: str) -> Names:
        return self.names_in(folder_of(label))

    def _names_in(self, folder: str) -> Names:
        """The names of the nearest folder, from that one upwards, that has any."""
        above = self.names_in(folder_of(folder)) if folder else {}
        yamls = [file for file in self.yamls if folder_of(file) == folder]
        files = [file for file in self.names_files if folder_of(file) == folder]
        named = [
            named for file in self.tree.ending(".data") if folder_of(file) == folder for named in self._named(file)
        ]
        if yamls:
            stated = names_of(self.tree, yamls[0], self.yamls[yamls[0]], self.names_files)
            if not stated:
                return self._the_one(named or files)
            for file in files:
                self._warn_if_overruled(file, yamls[0], stated)
            return stated
        if not (folder or named or files):  # one file anywhere serves all
            files = self._beside_no_labels()
            if not files and len(self.yamls) == 1:
                return names_of(self.tree, self.main, self.yamls[self.main], self.names_files)
        own = self._the_one(named or files)
        if not (own and above and self.main):
            return own or above
        # Where the folders' files differ among themselves, each speaks for its own rows. Otherwise data.yaml does.
        lists = {tuple(self._listed(file)) for file in self.names_files}
        if len(lists) > 1 and set(own.values()) <= set(above.values()):
            return own
        self._warn_if_overruled((named or files)[0], self.main, above)
        return above

    def _listed(self, file: str) -> list[str]:
        return [name for _, name in self.tree.lines(file)]

    def _warn_if_overruled(self, file: str, settings: str, stated: Names) -> None:
        if (listed := self._listed(file)) != list(stated.values()):
            first, second = (shorten(", ".join(names), 200) for names in (listed, stated.values()))
            self.tree.report(file, None, f"this names {first}, but {settings} names {second}, which is used", False)

    def _beside_no_labels(self) -> list[str]:
        """A names file that lies above labels of its own speaks for those alone, unless it is the only one."""
        labelled = {folder_of(file) for file in self.tree.ending(".txt") if stem(file) in self.tree.images}
        scopes = {file: f"{folder_of(file)}/" for file in self.names_files}
        covered = all(any(f"{folder}/".startswith(scope) for scope in scopes.values()) for folder in labelled)
        return [] if covered else self.names_files

    def _named(self, file: str) -> list[str]:
        lines = (re.fullmatch(r"names\s*=\s*(.+)", line) for _, line in self.tree.lines(file))
        return [found for match in lines if match for found in _nearest(match[1], file, self.names_files)]

    def _the_one(self, files: list[str]) -> Names:
        lists = list(map(self._listed, files))
        if other := next((file for file, names in zip(files, lists, strict=True) if names != lists[0]), None):
            self.tree.report(files[0], None, f"this and {other} name other classes; remove one, or add a data.yaml")
        return dict(enumerate(lists[0])) if lists else {}

    def keypoints(self) -> tuple[list[str], int]:
        """The names of a row's keypoints, and the number of values for each. No names if no kpt_shape is given."""
        settings, tree = self.yamls.get(self.main, {}), self.tree
        if "kpt_shape" not in settings:
            return [], 0
        shape, flip = _whole(settings["kpt_shape"]), _whole(settings.get("flip_idx", []))
        if not (shape and len(shape) == 2 and 0 < shape[0] <= MAX_POINTS and shape[1] in (2, 3)):
            tree.report(self.main, None, "kpt_shape must be [points, 2] or [points, 3]")
            return [], 0
        names = self._point_names(settings, shape[0])
        if flip is None or (flip and sorted(flip) != list(range(shape[0]))):
            message = f"flip_idx must hold each number from 0 to {shape[0] - 1} once"
            tree.report(self.main, None, message, fatal=tree.needs_points)
        else:
            tree.legend.mirror = {name: names[other] for name, other in zip(names, flip, strict=False)}
        tree.legend.point_lists.setdefault(tuple(names), self.main)
        return names, shape[1]

    def _point_names(self, settings: dict[str, Any], count: int) -> list[str]:
        """From kpt_names, or from the file that our drafts have in its place; else numbers."""
        written, beside = settings.get("kpt_names"), posixpath.join(folder_of(self.main), POINT_NAMES)
        if written is None and beside in self.tree.files:
            with reporting(self.tree, beside, "not a list of names"):
                written = read_json(self.tree, beside, limit=MAX_YAML_BYTES)
        lists = list(written.values()) if isinstance(written, dict) else [written] if written else []
        if not lists:
            return numbered(count)
        names = list(map(str, lists[0])) if isinstance(lists[0], list) else []
        if len(set(names)) == len(names) == count and all(other == lists[0] for other in lists):
            return names
        message = f"kpt_names must be one list of {count} different names for all classes, so the points are numbered"
        self.tree.report(self.main, None, message, fatal=False)
        return numbered(count)

    def splits(self) -> dict[str, list[str]]:
        """The splits of each image, as data.yaml or the list files give them."""
        tree, top = self.tree, self.main.count("/")
        places = [place for file in self.yamls if file.count("/") == top for place in self._places(file)]
        for _, place in places:
            if place.startswith("..") and os.path.isdir(tree.path(place)):
                tree.include(place, posixpath.dirname(label_places(f"{place}/x.jpg")[0]))
        splits: dict[str, list[str]] = defaultdict(list)
        for name, place in places or [(split_name(stem(file)), file) for file in sorted(self.lists)]:
            for image in dict.fromkeys(self._images_at(place)):
                splits[image] += [name] * (name not in splits[image])
        return splits

    def _places(self, file: str) -> list[tuple[str, str]]:
        tree, settings, places = self.tree, self.yamls[file], []
        for key, value in settings.items():
            for written in (
                (value if isinstance(value, list) else [value]) if split_name(key) in tree.split_names else ()
            ):
                if not isinstance(written, str) or written in ("", "null", "~"):
                    continue
                if found := _locate(tree, file, written, settings.get("path")):
                    places.append((split_name(key), found))
                else:
                    is_needed = split_name(key) == "train" and "train" not in tree.split_folders
                    tree.report(
                        file, None, f"{key}: there is no {written}", fatal=is_needed and not tree.own_split_names
                    )
        return places

    def _images_at(self, place: str) -> list[str]:
        tree = self.tree
        if is_image(place) and os.path.isfile(tree.path(place)):
            return [place]
        if os.path.isdir(tree.path(place)):
            return tree.files if place == "." else [file for file in tree.files if file.startswith(f"{place}/")]
        written = [line.replace("\\", "/") for _, line in tree.lines(place)]
        images = [tree.image_for(f"{folder_of(place)}/{line}", line) or "" for line in written]
        if missing := images.count(""):
            tree.report(place, None, f"{missing} of the images that it lists are missing", fatal=False)
        return images


def read_yamls(tree: Tree) -> dict[str, dict[str, Any]]:
    """Each folder's data.yaml, with every value as text, so that a class named `no` or `007` stays so."""
    found: dict[str, dict[str, Any]] = {}
    for file in sorted(tree.ending(".yaml", ".yml"), key=lambda file: (stem(file) != "data", file.count("/"))):
        try:
            data = b"" if folder_of(file) in map(folder_of, found) else tree.read(file, MAX_YAML_BYTES)
            settings = yaml.load(data, yaml.BaseLoader) if re.search(b"names|kpt_shape", data) else None
            if isinstance(settings, dict) and {"names", "kpt_shape"} & settings.keys():
                found[file] = settings
        except (yaml.YAMLError, BadLineError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            message = f"broken YAML: {getattr(error, 'problem', None) or error}"
            tree.report(file, mark and mark.line + 1, message, fatal=not found)
    return found


def names_of(tree: Tree, file: str, settings: dict[str, Any], names_files: list[str]) -> Names:
    if "names" not in settings:
        return {}
    names = settings["names"]
    if isinstance(names, str):
        names = [name for found in _nearest(names, file, names_files or tree.files) for _, name in tree.lines(found)]
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if not pairs or not all(
        re.fullmatch(r"[0-9]{1,9}", str(n)) and isinstance(name, str) and name for n, name in pairs
    ):
        tree.report(file, None, "names must be a list of names, a map from class id to name, or a file of names")
        return {}
    if settings.get("nc", str(len(pairs))) != str(len(pairs)):
        tree.report(file, None, f"nc is not the number of names, {len(pairs)}; the names are used", fatal=False)
    return dict(sorted((int(number), name) for number, name in pairs))


def label_places(image: str) -> list[str]:
    folder, slash, name = image.rpartition("/")
    name = f"{name.rpartition('.')[0]}.txt"
    return [_labels_folder(folder + slash) + name, folder + slash + name]


@cache
def _labels_folder(folder: str) -> str:
    return re.sub(r"^(.*/|)(images|JPEGImages)/", r"\1labels/", folder)


def _nearest(written: str, beside: str, files: list[str]) -> list[str]:
    """The file of that name that lies nearest, if there is one."""
    named = [file for file in files if f"/{file}".endswith("/" + re.split(r"[/\\]", written)[-1])]
    return sorted(named, key=lambda file: (not file.startswith(folder_of(beside)), file.count("/")))[:1]


def _whole(written: Any) -> list[int] | None:
    is_whole = isinstance(written, list) and all(isinstance(n, str) and re.fullmatch(r"[0-9]{1,9}", n) for n in written)
    return list(map(int, written)) if is_whole else None


def _locate(tree: Tree, file: str, written: str, base: Any) -> str | None:
    """Exports keep the paths of the machine that they came from, so leading folders are dropped until one fits."""
    home, parts = Path(tree.path(file)).parent, written.replace("\\", "/").split("/")
    inside = [home.joinpath(*parts[cut:]) for cut in range(len(parts)) if ".." not in parts[cut:]]
    outside = [home / (base if isinstance(base, str) else "") / written, home / written]
    found = next(
        (path for path in [*inside[:1], *outside[: ".." not in parts], *inside, *outside] if os.path.exists(path)), None
    )
    return Path(os.path.relpath(found, tree.root)).as_posix() if found else None
