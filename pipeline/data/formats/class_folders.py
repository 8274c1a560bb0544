"""A folder of photos for each class, on disk or in a zip archive."""

import posixpath
from collections.abc import Collection

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import canonical_split, folder_of, is_image, is_junk
from pipeline.data.folder.stores import ZipStore
from pipeline.data.formats.shapes import ImageEntry

NOT_CLASS_FOLDERS = {"images", "jpegimages", "image_2", "obj_train_data"}


def find_class_folders(tree: FileTree) -> tuple[list[ImageEntry], list[str]]:
    """Return an entry for each image in a class folder, with that folder as its label file; and the images in none."""
    images = list(filter(is_image, tree.files))
    # An archive often wraps everything in one folder.
    shared = posixpath.commonpath([folder_of(image) for image in images] or [""]).split("/")
    ends = (depth for depth, part in enumerate(shared) if not part or canonical_split(part) in tree.split_names)
    top = next(ends, len(shared))
    paths = {image: image.split("/")[top:-1] for image in images}
    in_splits = [folders for folders in paths.values() if folders and canonical_split(folders[0]) in tree.split_names]
    # `train` beside `car` and `ship`, with no classes inside it, is a class itself.
    has_splits = any(len(folders) > 1 for folders in in_splits) or len(in_splits) == sum(map(bool, paths.values()))
    entries, loose_images = [], []
    for image, folders in paths.items():
        splits = tree.split_from_folder("/".join([*folders[:1], ""])) if has_splits else ()
        if len(folders) > len(splits):
            class_folder = "/".join(image.split("/")[: top + len(splits) + 1])
            entries.append(ImageEntry(image, class_folder, splits, [folders[len(splits)]]))
        else:
            loose_images.append(image)
    return entries, loose_images


def are_doubtful_classes(folders: Collection[str]) -> bool:
    """Return whether folders of those names may well be something else than classes."""
    return len(folders) < 2 or any(name.lower() in NOT_CLASS_FOLDERS for name in folders)


def open_archive(tree: FileTree) -> ZipStore | None:
    """Give the tree the files of the zip archive that is its root. None is a labelling tool's export, not classes."""
    store = ZipStore(tree.root)
    members = [name for name in store.archive.namelist() if not any(map(is_junk, name.split("/")))]
    tree.folders = [name.rstrip("/") for name in members if name.endswith("/")]
    tree.files = sorted(members)
    classes = {entry.labels[0] for entry in find_class_folders(tree)[0]}
    is_export = are_doubtful_classes(classes) and (tree.masks or tree.files_ending(".xml", ".json", ".txt", ".csv"))
    return None if is_export else store
