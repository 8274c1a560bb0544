"""Reading a class for each image: from class folders, a zip archive of them, lists, tags, or TFRecord shards."""

import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.data.folder.names import PHOTO_FOLDER, folder_of, is_image, is_junk, split_name
from pipeline.data.folder.stores import RecordStore, Store, ZipStore
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.class_lists import list_doubt, lists_images, read_csv, read_lines
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.tfrecord import SHARDS, read_shards
from pipeline.data.layout import label_readings, read_for, refuse_another_layout
from pipeline.data.samples.targets import to_classes
from pipeline.errors import UsageError

NOT_CLASS_FOLDERS = {"images", "jpegimages", "image_2", "obj_train_data"}


def read_class_labels(root: Path, tree: Tree) -> tuple[Store, Iterable[Entry]]:
    """Return the store that holds the images of a folder or a file, and an entry with the class of each."""
    if root.name.lower().endswith(".zip") and root.is_file():
        archive = ZipStore(root)
        members = [name for name in archive.archive.namelist() if not any(map(is_junk, name.split("/")))]
        tree.folders = [name.rstrip("/") for name in members if name.endswith("/")]
        tree.files = sorted(members)
        return archive, _check_class_folders(root, tree, *_find_class_folders(tree))
    is_file = root.is_file()
    if is_file:
        tree.move_to(root.parent)
    if shards := list(filter(SHARDS.search, [root.name] if is_file else tree.files)):
        records = RecordStore(tree.root)
        return records, read_shards(tree, shards, records)
    if is_file and not root.name.lower().endswith((".csv", ".txt")):
        raise UsageError(f"{root} is not a folder, a .zip, a .csv or .txt list, or a TFRecord shard")
    return Store(tree.root), _read_lists(tree, [root.name]) if is_file else _read_folder(root, tree)


def _read_folder(root: Path, tree: Tree) -> Iterable[Entry]:
    """Read a labelling tool's tags, lists or class folders, whichever the folder has the best evidence for."""
    entries, loose_images = _find_class_folders(tree)
    classes = {entry.labels[0] for entry in entries}
    are_folders_doubtful = len(classes) < 2 or any(name.lower() in NOT_CLASS_FOLDERS for name in classes)
    tasks = {reading.task for reading in label_readings(tree)}
    if "classes" in tasks:
        return to_classes(read_for(tree, "classes"), tree)
    if are_folders_doubtful and (tasks or not (entries or loose_images)):
        refuse_another_layout(tree, "a class for each image")
    lists = [file for file in tree.ending(".csv", ".txt") if file.count("/") < 3 and lists_images(tree, file)]
    if not are_folders_doubtful:  # class folders may well lie beside a table of something else
        lists = [file for file in lists if not list_doubt(tree, file)] or lists
    split_lists = [file for file in lists if file.endswith(".txt") and tree.named_split(file.rpartition("/")[2])]
    if split_lists or (lists and (are_folders_doubtful or all(map(PHOTO_FOLDER.fullmatch, classes)))):
        return _read_lists(tree, split_lists or [file for file in lists if file.lower().endswith(".csv")] or lists)
    tree.count(lists, "lists are not used, since there are class folders; to use one, give it as --data")
    return _check_class_folders(root, tree, entries, loose_images)


def _find_class_folders(tree: Tree) -> tuple[list[Entry], list[str]]:
    """Return an entry for each image in a class folder, with that folder as its label file; and the images in none."""
    images = list(filter(is_image, tree.files))
    # An archive often wraps everything in one folder.
    shared = posixpath.commonpath([folder_of(image) for image in images] or [""]).split("/")
    top = next((n for n, part in enumerate(shared) if not part or split_name(part) in tree.split_names), len(shared))
    paths = {image: image.split("/")[top:-1] for image in images}
    in_splits = [folders for folders in paths.values() if folders and split_name(folders[0]) in tree.split_names]
    # `train` beside `car` and `ship`, with no classes inside it, is a class itself.
    has_splits = any(len(folders) > 1 for folders in in_splits) or len(in_splits) == sum(map(bool, paths.values()))
    entries, loose_images = [], []
    for image, folders in paths.items():
        splits = tree.split_of("/".join([*folders[:1], ""])) if has_splits else ()
        if len(folders) > len(splits):
            class_folder = "/".join(image.split("/")[: top + len(splits) + 1])
            entries.append(Entry(image, class_folder, splits, [folders[len(splits)]]))
        else:
            loose_images.append(image)
    return entries, loose_images


def _check_class_folders(root: Path, tree: Tree, entries: list[Entry], loose_images: list[str]) -> list[Entry]:
    if not (entries or loose_images):
        raise UsageError(f"{root} holds no images")
    if len({entry.labels[0] for entry in entries}) < 2:
        raise UsageError(f"{root} needs a folder of images for each of at least two classes")
    tree.count(loose_images, "images are in no class folder and are not used")
    depths = {entry.label_file.count("/") for entry in entries}
    filled = {"/".join(image.split("/")[: depth + 1]) for image in filter(is_image, tree.files) for depth in depths}
    for folder in tree.folders:
        if folder.count("/") in depths and folder not in filled and folder != ".":
            tree.report(folder, None, "this class folder is empty", fatal=False)
    return entries


def _read_lists(tree: Tree, files: list[str]) -> Iterator[Entry]:
    for file in files:
        if doubt := list_doubt(tree, file):
            tree.report(file, None, f"this is no list of classes: it {doubt}")
        else:
            yield from read_csv(tree, file) if file.lower().endswith(".csv") else read_lines(tree, file)
