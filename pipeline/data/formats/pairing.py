"""Finding the image that belongs to each set of labels."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of, stem
from pipeline.data.formats.entry import ImageEntry
from pipeline.errors import UsageError


def pair_by_stem(
    tree: FileTree, files: Sequence[str], title: str, image_names: Mapping[str, str] | None = None
) -> Iterator[ImageEntry]:
    """Yield an empty entry for each label file with the image of its stem, or else of its name in `image_names`."""
    if not files:
        raise UsageError(f"{tree.root} holds no {title} label files")
    orphans, paired = [], set()
    for file in files:
        name = (image_names or {}).get(file, "")
        image = tree.find_photo(file, name if stem(name) == stem(file) or not tree.has_photo(file) else "")
        if image is None and tree.needs_images:
            orphans.append(file)
            continue
        paired.add(image)
        yield ImageEntry(image or file, file, tree.splits_from_lists(file), image_missing=image is None)
    if len(orphans) == len(files):
        raise UsageError(f"{tree.root} has {len(files)} label files, such as {files[0]}, but no image for any")
    tree.warn_files(orphans, "label files have no image and are not used")
    warn_unpaired_photos(tree, paired, "label file")


def warn_unpaired_photos(tree: FileTree, paired: Collection[str | None], missing: str) -> None:
    """Warn of photos that lie among the paired ones, but lack a label file or a mask."""
    folders = {folder_of(image) for image in paired if image}
    unpaired = [file for file in tree.photos() if file not in paired and folder_of(file) in folders]
    tree.warn_unlabelled(unpaired, len(paired), f"have no {missing} and are not used", f"give each an empty {missing}")


def pair_by_name(tree: FileTree, file: str, entries: Iterable[ImageEntry]) -> Iterator[ImageEntry]:
    """Yield the entries of a file that labels many images, each with the image that its name points to."""
    missing, faults = [], []
    total = 0
    for entry in entries:
        total += 1
        name = entry.image.replace("\\", "/")
        image = tree.find_photo("/".join([*entry.splits, file]), name)
        if image and _is_in_another_split(tree, image, name, entry.splits):
            faults.append(f"{name} is missing from {entry.splits[0]}; {image} is another split's")
        elif image is None and tree.needs_images:
            missing.append(name)
        else:
            entry.image = image or name
            entry.image_missing = image is None
            entry.splits = entry.splits or tree.split_from_folder(entry.image)
            yield entry
    for fault in faults:
        tree.report(file, None, fault)
    if missing:
        tree.report(file, None, f"{len(missing)} of its {total} images are missing, such as {missing[0]}", fatal=False)


def _is_in_another_split(tree: FileTree, image: str, name: str, splits: Sequence[str]) -> bool:
    """Return whether the image lies in another split's folder, although its entry's split has a folder too."""
    actual = tree.split_from_folder(image)
    if not (splits and actual) or actual[0] == splits[0] or ("/" in name and f"/{image}".endswith(f"/{name}")):
        return False
    return splits[0] in tree.splits_with_folders
