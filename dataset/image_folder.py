"""Labelled images for classification: class folders, a zip archive of them, lists, tags, or TFRecord shards."""

import posixpath
from collections.abc import Iterable, Iterator

from pipeline import UsageError
from pipeline.data.folder.names import PHOTO_FOLDER, folder_of, is_image, is_junk, split_name
from pipeline.data.folder.stores import RecordStore, Store, ZipStore
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.class_lists import list_doubt, lists_images, read_csv, read_lines
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.tfrecord import SHARDS, read_shards
from pipeline.data.layout import label_readings, read_for, refuse_another_layout
from pipeline.data.samples.classification import ClassificationDataset
from pipeline.data.samples.targets import as_classes

__all__ = ["ImageFolderDataset"]

NOT_CLASS_FOLDERS = {"images", "jpegimages", "image_2", "obj_train_data"}


class ImageFolderDataset(ClassificationDataset):
    def read(self, tree: Tree) -> Iterable[Entry]:
        if self.root.is_file():
            return self._from_file(tree)
        if shards := list(filter(SHARDS.search, tree.files)):
            self.store = RecordStore(tree.root)
            return read_shards(tree, shards, self.store)
        entries, loose = _in_folders(tree)
        classes = {entry.labels[0] for entry in entries}
        doubtful = len(classes) < 2 or bool({name.lower() for name in classes} & NOT_CLASS_FOLDERS)
        tasks = {reading.task for reading in label_readings(tree)}
        if "classes" in tasks:
            return as_classes(read_for(tree, "classes"), tree)
        if doubtful and (tasks or not (entries or loose)):
            refuse_another_layout(tree, "a class for each image")
        lists = [file for file in tree.ending(".csv", ".txt") if file.count("/") < 3 and lists_images(tree, file)]
        if not doubtful:  # class folders may well lie beside a table of something else
            lists = [file for file in lists if not list_doubt(tree, file)] or lists
        of_splits = [file for file in lists if file.endswith(".txt") and tree.named_split(file.rpartition("/")[2])]
        if of_splits or (lists and (doubtful or all(map(PHOTO_FOLDER.fullmatch, classes)))):
            return _from_lists(tree, of_splits or [file for file in lists if file.lower().endswith(".csv")] or lists)
        tree.count(lists, "lists are not used, since there are class folders; to use one, give it as --data")
        return self._from_folders(tree, entries, loose)

    def _from_file(self, tree: Tree) -> Iterable[Entry]:
        name = self.root.name
        if name.lower().endswith(".zip"):
            self.store = ZipStore(self.root)
            members = self.store.archive.namelist()
            tree.folders = [name.rstrip("/") for name in members if name.endswith("/") and not _in_junk(name)]
            tree.files = sorted(name for name in members if not _in_junk(name))
            return self._from_folders(tree, *_in_folders(tree))
        tree.move_to(self.root.parent)
        self.store = RecordStore(tree.root) if SHARDS.search(name) else Store(tree.root)
        if isinstance(self.store, RecordStore):
            return read_shards(tree, [name], self.store)
        if not name.lower().endswith((".csv", ".txt")):
            raise UsageError(f"{self.root} is not a folder, a .zip, a .csv or .txt list, or a TFRecord shard")
        return _from_lists(tree, [name])

    def _from_folders(self, tree: Tree, entries: list[Entry], loose: list[str]) -> list[Entry]:
        if not (entries or loose):
            raise UsageError(f"{self.root} holds no images")
        if len({entry.labels[0] for entry in entries}) < 2:
            raise UsageError(f"{self.root} needs a folder of images for each of at least two classes")
        tree.count(loose, "images are in no class folder and are not used")
        depths = {entry.label_file.count("/") for entry in entries}
        filled = {"/".join(image.split("/")[: depth + 1]) for image in filter(is_image, tree.files) for depth in depths}
        for folder in tree.folders:
            if folder.count("/") in depths and folder not in filled and folder != ".":
                tree.report(folder, None, "this class folder is empty", fatal=False)
        return entries


def _in_folders(tree: Tree) -> tuple[list[Entry], list[str]]:
    """An entry for each image in a class folder, with that folder as its label file; and the images in none."""
    images = list(filter(is_image, tree.files))
    # An archive often wraps everything in one folder.
    shared = posixpath.commonpath([folder_of(image) for image in images] or [""]).split("/")
    top = next((n for n, part in enumerate(shared) if not part or split_name(part) in tree.split_names), len(shared))
    paths = {image: image.split("/")[top:-1] for image in images}
    named = [folders for folders in paths.values() if folders and split_name(folders[0]) in tree.split_names]
    # `train` beside `car` and `ship`, with no classes inside it, is a class itself.
    has_splits = any(len(folders) > 1 for folders in named) or len(named) == sum(map(bool, paths.values()))
    entries, loose = [], []
    for image, folders in paths.items():
        split = tree.split_of("/".join([*folders[:1], ""])) if has_splits else ()
        if len(folders) > len(split):
            entries.append(
                Entry(image, "/".join(image.split("/")[: top + len(split) + 1]), split, [folders[len(split)]])
            )
        else:
            loose.append(image)
    return entries, loose


def _from_lists(tree: Tree, files: list[str]) -> Iterator[Entry]:
    for file in files:
        if doubt := list_doubt(tree, file):
            tree.report(file, None, f"this is no list of classes: it {doubt}")
            continue
        yield from (read_csv if file.lower().endswith(".csv") else read_lines)(tree, file)


def _in_junk(member: str) -> bool:
    return any(map(is_junk, member.split("/")))
