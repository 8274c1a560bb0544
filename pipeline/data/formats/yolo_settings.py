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

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.folder.names import CLASS_NAMES_FILE, canonical_split, folder_of, is_image, stem
from pipeline.data.formats.parsing import read_json, report_faults
from pipeline.data.formats.shapes import numbered_names

MAX_YAML_BYTES = 1_000_000
MAX_KEYPOINTS = 1000
KEYPOINT_NAMES_FILE = "kpt_names.json"
WHOLE_NUMBER = re.compile(r"[0-9]{1,9}")
ClassNames = dict[int, str]  # by class id


class YoloSettings:
    """A YOLO dataset's class names, keypoints and splits."""

    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        self.yamls = read_data_yamls(tree)
        self.main_file = min(self.yamls, key=lambda file: file.count("/"), default="")
        self.main = self.yamls.get(self.main_file, {})
        texts = (file for file in tree.files_ending(".txt") if not tree.has_photo(file))
        self.split_lists = {file for file in texts if canonical_split(stem(file)) in tree.split_names}
        self.names_files = [file for file in tree.files if CLASS_NAMES_FILE.search(file) and not tree.has_photo(file)]
        self.class_names_in = cache(self._find_class_names)

    def _find_class_names(self, folder: str) -> ClassNames:
        """Return the class names of the nearest folder, from that one upwards, that has any."""
        inherited = self.class_names_in(folder_of(folder)) if folder else {}
        yaml_file = next((file for file in self.yamls if folder_of(file) == folder), None)
        local_files = [file for file in self.names_files if folder_of(file) == folder]
        files = self._find_darknet_names_files(folder) or local_files
        if yaml_file:
            names = parse_class_names(self.tree, yaml_file, self.yamls[yaml_file], self.names_files)
            if not names:
                return self._read_agreeing_names(files)
            for file in local_files:
                self._warn_if_overruled(file, yaml_file, names)
            return names
        if not (folder or files):  # one file anywhere serves all
            files = self._find_global_names_files()
            if not files and len(self.yamls) == 1:
                return parse_class_names(self.tree, self.main_file, self.main, self.names_files)
        names = self._read_agreeing_names(files)
        if not (names and inherited and self.main_file):
            return names or inherited
        # Where the folders' files differ among themselves, each speaks for its own rows. Otherwise data.yaml does.
        distinct_lists = {tuple(self.tree.read_names(file)) for file in self.names_files}
        if len(distinct_lists) > 1 and set(names.values()) <= set(inherited.values()):
            return names
        self._warn_if_overruled(files[0], self.main_file, inherited)
        return inherited

    def _warn_if_overruled(self, file: str, yaml_file: str, yaml_names: ClassNames) -> None:
        listed = self.tree.read_names(file)
        if listed != list(yaml_names.values()):
            unused, used = (shorten(", ".join(names), 200) for names in (listed, yaml_names.values()))
            self.tree.warn(file, f"this names {unused}, but {yaml_file} names {used}, which is used")

    def _find_global_names_files(self) -> list[str]:
        """Return the names files, unless every folder of labels has one in it or above it."""
        label_folders = {folder_of(file) for file in self.tree.files_ending(".txt") if self.tree.has_photo(file)}
        scopes = tuple(f"{folder_of(file)}/" for file in self.names_files)
        return [] if all(f"{folder}/".startswith(scopes) for folder in label_folders) else self.names_files

    def _find_darknet_names_files(self, folder: str) -> list[str]:
        names_files = []
        for file in self.tree.files_ending(".data"):
            if folder_of(file) == folder:
                for _, text in self.tree.lines(file):
                    if match := re.fullmatch(r"names\s*=\s*(.+)", text):
                        names_files += _find_nearest(match[1], file, self.names_files)
        return names_files

    def _read_agreeing_names(self, files: list[str]) -> ClassNames:
        """Return the first file's class names, and report a fault if another file's differ."""
        lists = list(map(self.tree.read_names, files))
        if differing := [file for file, names in zip(files, lists, strict=True) if names != lists[0]]:
            self.tree.report(files[0], f"this and {differing[0]} name other classes; remove one, or add a data.yaml")
        return dict(enumerate(lists[0])) if lists else {}

    def read_keypoint_shape(self) -> tuple[list[str], int]:
        """Return the keypoints' names, and the number of values for each. With no kpt_shape there are no names."""
        tree = self.tree
        if "kpt_shape" not in self.main:
            return [], 0
        kpt_shape = _parse_ints(self.main["kpt_shape"])
        if not (kpt_shape and len(kpt_shape) == 2 and 0 < kpt_shape[0] <= MAX_KEYPOINTS and kpt_shape[1] in (2, 3)):
            tree.report(self.main_file, "kpt_shape must be [points, 2] or [points, 3]")
            return [], 0
        count, dims = kpt_shape
        names = self._read_keypoint_names(count)
        flip_idx = _parse_ints(self.main.get("flip_idx", []))
        if flip_idx is None or (flip_idx and sorted(flip_idx) != list(range(count))):
            message = f"flip_idx must hold each number from 0 to {count - 1} once"
            tree.report(self.main_file, message, fatal=tree.needs_keypoints)
        else:
            tree.metadata.keypoint_flip_map = {names[n]: names[other] for n, other in enumerate(flip_idx)}
        tree.metadata.keypoint_lists.setdefault(tuple(names), self.main_file)
        return names, dims

    def _read_keypoint_names(self, count: int) -> list[str]:
        """Return the names in kpt_names, or in the file that our drafts have in its place, or else numbers."""
        stated = self.main.get("kpt_names")
        names_file = posixpath.join(folder_of(self.main_file), KEYPOINT_NAMES_FILE)
        if stated is None and names_file in self.tree.files:
            with report_faults(self.tree, names_file, "not a list of names"):
                stated = read_json(self.tree, names_file, max_bytes=MAX_YAML_BYTES)
        if not stated:
            return numbered_names(count)
        first, *others = stated.values() if isinstance(stated, dict) else [stated]
        names = list(map(str, first)) if isinstance(first, list) else []
        if len(set(names)) == len(names) == count and all(other == first for other in others):
            return names
        message = f"kpt_names must be one list of {count} different names for all classes, so the points are numbered"
        self.tree.warn(self.main_file, message)
        return numbered_names(count)

    def read_splits(self) -> dict[str, list[str]]:
        """Return the splits of each image, as data.yaml or the list files give them."""
        top_yamls = [file for file in self.yamls if file.count("/") == self.main_file.count("/")]
        sources = [source for file in top_yamls for source in self._find_split_sources(file)]
        for _, path in sources:
            if path.startswith("..") and os.path.isdir(self.tree.path(path)):
                self.tree.add_folders(path, posixpath.dirname(labels_folder(f"{path}/")))
        splits: dict[str, list[str]] = defaultdict(list)
        for split, path in sources or [(canonical_split(stem(file)), file) for file in sorted(self.split_lists)]:
            for image in self._list_images(path):
                if split not in splits[image]:
                    splits[image].append(split)
        return splits

    def _find_split_sources(self, yaml_file: str) -> list[tuple[str, str]]:
        """Return each split that a data.yaml names, with a folder, a list or an image that belongs to it."""
        tree, content = self.tree, self.yamls[yaml_file]
        sources = []
        for key, value in content.items():
            split = canonical_split(key)
            for stated in value if isinstance(value, list) else [value]:
                if split not in tree.split_names or not isinstance(stated, str) or stated in ("", "null", "~"):
                    continue
                if path := _resolve_path(tree, yaml_file, stated, content.get("path")):
                    sources.append((split, path))
                else:
                    is_needed = split == "train" and not (split in tree.splits_with_folders or tree.has_custom_splits)
                    tree.report(yaml_file, f"{key}: there is no {stated}", fatal=is_needed)
        return sources

    def _list_images(self, path: str) -> list[str]:
        """Return the files that a split's image, folder or list stands for."""
        tree = self.tree
        if is_image(path) and os.path.isfile(tree.path(path)):
            return [path]
        if os.path.isdir(tree.path(path)):
            return tree.files if path == "." else [file for file in tree.files if file.startswith(f"{path}/")]
        names = [name.replace("\\", "/") for name in tree.read_names(path)]
        images = [tree.find_photo(f"{folder_of(path)}/{name}", name) or "" for name in names]
        if num_missing := images.count(""):
            tree.warn(path, f"{num_missing} of the images that it lists are missing")
        return images


def read_data_yamls(tree: FileTree) -> dict[str, dict[str, Any]]:
    """Return each folder's data.yaml, with every value as text, so that a class named `no` or `007` stays so."""
    yamls: dict[str, dict[str, Any]] = {}
    for file in sorted(tree.files_ending(".yaml", ".yml"), key=lambda file: (stem(file) != "data", file.count("/"))):
        if folder_of(file) in map(folder_of, yamls):
            continue
        try:
            raw = tree.read_bytes(file, MAX_YAML_BYTES)
            content = yaml.load(raw, yaml.BaseLoader) if re.search(b"names|kpt_shape", raw) else None
            if isinstance(content, dict) and {"names", "kpt_shape"} & content.keys():
                yamls[file] = content
        except (yaml.YAMLError, LabelError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            message = f"broken YAML: {getattr(error, 'problem', None) or error}"
            tree.report(file, message, mark.line + 1 if mark else None, fatal=not yamls)
    return yamls


def parse_class_names(tree: FileTree, file: str, content: dict[str, Any], names_files: list[str]) -> ClassNames:
    """Return a data.yaml's `names`, which are a list, a map from class id to name, or one of the `names_files`."""
    if "names" not in content:
        return {}
    names = content["names"]
    if isinstance(names, str):
        nearest = _find_nearest(names, file, names_files or tree.files)
        names = tree.read_names(nearest[0]) if nearest else []
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if not pairs or not all(WHOLE_NUMBER.fullmatch(str(n)) and isinstance(name, str) and name for n, name in pairs):
        tree.report(file, "names must be a list of names, a map from class id to name, or a file of names")
        return {}
    if content.get("nc", str(len(pairs))) != str(len(pairs)):
        tree.warn(file, f"nc is not the number of names, {len(pairs)}; the names are used")
    return dict(sorted((int(class_id), name) for class_id, name in pairs))


@cache
def labels_folder(folder: str) -> str:
    """Return the labels/ folder that goes with a folder of images. Both end with a slash."""
    return re.sub(r"^(.*/|)(images|JPEGImages)/", r"\1labels/", folder)


def _find_nearest(stated: str, referrer: str, files: list[str]) -> list[str]:
    """Return a list of the one file with the stated path's name that lies nearest to the referrer, or an empty list."""
    matches = [file for file in files if f"/{file}".endswith("/" + re.split(r"[/\\]", stated)[-1])]
    return sorted(matches, key=lambda file: (not file.startswith(folder_of(referrer)), file.count("/")))[:1]


def _parse_ints(value: object) -> list[int] | None:
    if isinstance(value, list) and all(isinstance(item, str) and WHOLE_NUMBER.fullmatch(item) for item in value):
        return list(map(int, value))
    return None


def _resolve_path(tree: FileTree, yaml_file: str, stated: str, base: object) -> str | None:
    """Find a path of data.yaml. Exports keep another machine's paths, so leading folders are dropped until one fits."""
    home = Path(tree.path(yaml_file)).parent
    parts = stated.replace("\\", "/").split("/")
    inside = [home.joinpath(*parts[cut:]) for cut in range(len(parts)) if ".." not in parts[cut:]]
    from_base = home / (base if isinstance(base, str) else "") / stated
    candidates = [*inside, from_base] if ".." in parts else [inside[0], from_base, *inside[1:]]
    path = next(filter(os.path.exists, [*candidates, home / stated]), None)
    return Path(os.path.relpath(path, tree.root)).as_posix() if path else None
