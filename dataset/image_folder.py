"""Labelled images for classification: class folders, a zip archive of them, a CSV list, or TFRecord shards."""

import csv
import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline import UsageError

from ._classification import ClassificationDataset
from ._index import Entry
from ._stores import RecordStore, Store, ZipStore
from ._tfrecord import read_shards
from ._tree import Tree, is_image, is_junk, split_name, stem

__all__ = ["ImageFolderDataset"]

COLUMNS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "img"),
    "label": ("label", "class", "category", "target", "classname"),
    "split": ("split", "set", "subset"),
}
NOT_CLASS_FOLDERS = {"images", "jpegimages", "image_2", "obj_train_data"}


class ImageFolderDataset(ClassificationDataset):
    def read(self, tree: Tree) -> Iterable[Entry]:
        single = [self.root.name] if self.root.is_file() else []
        if self.root.suffix.lower() == ".zip" and single:
            self.store = ZipStore(self.root)
            members = self.store.archive.namelist()
            tree.folders = [name.rstrip("/") for name in members if name.endswith("/") and not _in_junk(name)]
            tree.files = sorted(name for name in members if not _in_junk(name))
            return self._from_folders(tree)
        if single:
            tree.root, tree.files = self.root.parent, single
            self.store = Store(tree.root)
        if shards := [file for file in tree.files if re.search(r"\.tfrec|-\d{5}-of-\d{5}$", file)]:
            self.store = RecordStore(tree.root)
            return read_shards(tree, shards, self.store)
        if lists := [file for file in tree.ending(".csv") if "/" not in file and (single or _lists_images(tree, file))]:
            return (entry for file in lists for entry in _from_csv(tree, file))
        if single:
            raise UsageError(f"{self.root} is not a folder, a .zip, a .csv or a TFRecord shard")
        return self._from_folders(tree)

    def _from_folders(self, tree: Tree) -> list[Entry]:
        images = list(filter(is_image, tree.files))
        if not images:
            idx = any(re.search("idx3.ubyte", file) for file in tree.files)
            raise UsageError(f"{self.root} holds no images" + ("; for IDX files, use --cfg mnist.yml" if idx else ""))
        # An archive often wraps everything in one folder.
        shared = posixpath.commonpath([posixpath.dirname(image) for image in images]).split("/")
        top = next(
            (n for n, part in enumerate(shared) if not part or split_name(part) in tree.split_names), len(shared)
        )
        entries, loose, depths = [], [], set()
        for image in images:
            folders = image.split("/")[top:-1]
            split = tree.split_of("/".join([*folders[:1], ""]))
            if len(folders) > len(split):
                entries.append(Entry(image, image, split, [folders[len(split)]]))
                depths.add(top + len(split) + 1)
            else:
                loose.append(image)
        classes = {entry.labels[0] for entry in entries}
        doubtful = len(classes) < 2 or {name.lower() for name in classes} & NOT_CLASS_FOLDERS
        if doubtful and self.root.is_dir() and (other := next(tree.label_formats(), None)):
            raise UsageError(f"{self.root} holds {other.upper()} detection labels; use --cfg {other}.yml")
        if len(classes) < 2:
            raise UsageError(f"{self.root} needs a folder of images for each of at least two classes")
        tree.count(loose, "images are in no class folder and are not used")
        filled = {"/".join(image.split("/")[:depth]) for image in images for depth in depths}
        for folder in tree.folders:
            if folder.count("/") + 1 in depths and folder not in filled and folder != ".":
                tree.report(folder, None, "this class folder is empty", fatal=False)
        return entries


def _in_junk(member: str) -> bool:
    return any(map(is_junk, member.split("/")))


def _lists_images(tree: Tree, file: str) -> bool:
    return bool(re.search(rb"\.(jpe?g|png|bmp|webp|tiff?)\b", tree.head(file).replace(b"\0", b""), re.IGNORECASE))


def _from_csv(tree: Tree, file: str) -> Iterator[Entry]:
    """Rows of file, label and perhaps split, in that order or under a header that names them."""
    text = tree.text(file)
    first = next((line for line in text.splitlines() if re.search(r"\.\w{3,4}\b", line)), "")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=first.count), skipinitialspace=True)
    columns, started = {"file": 0, "label": 1, "split": 2}, False
    named = [name for name in map(split_name, [stem(file)]) if name in tree.split_names]
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            if not started and not any(map(is_image, cells)):  # a header, or a title above it
                words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
                header = {key: n for key, names in COLUMNS.items() for n, word in enumerate(words) if word in names}
                if "file" in header and "label" not in header and sum(map(bool, cells)) > 2:
                    tree.report(file, reader.line_num, "it isn't clear which column is the class; name it `label`")
                    return
                columns = header if {"file", "label"} <= header.keys() else columns
                continue
            started, values = True, {key: cells[n] for key, n in columns.items() if n < len(cells)}
            image, split = values.get("file", "").replace("\\", "/"), split_name(values.get("split", ""))
            label = " ".join(values.get("label", "").split())  # spreadsheets leave no-break spaces
            if not (is_image(image) and label):
                tree.report(
                    file, reader.line_num, f"expected an image's file and its label, got {','.join(row)[:80]!r}"
                )
            elif not os.path.isfile(tree.path(image)):
                tree.report(file, reader.line_num, f"there is no image {image} (paths start at the list's folder)")
            else:
                image = Path(os.path.relpath(tree.path(image), tree.root)).as_posix()
                yield Entry(image, file, [split] if split else named or tree.split_of(image), [label])
    except csv.Error as error:
        tree.report(file, reader.line_num, f"broken CSV: {error}")
