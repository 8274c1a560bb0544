"""Finding the image that belongs to each set of labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from pipeline.data.folder.names import folder_of, stem
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.parsing import reporting
from pipeline.errors import UsageError


def paired(tree: Tree, labels: Sequence[str], title: str, names: Mapping[str, str] | None = None) -> Iterator[Entry]:
    """For formats with a label file for each image: an empty entry for each pair, by stem or else by `names`."""
    if not labels:
        raise UsageError(f"{tree.root} holds no {title} label files")
    orphans, used = [], set()
    for label in labels:
        name = (names or {}).get(label, "")
        image = tree.image_for(label, name if stem(name) == stem(label) or stem(label) not in tree.images else "")
        if image is None and tree.needs_images:
            orphans.append(label)
            continue
        used.add(image)
        yield Entry(image or label, label, tree.listed_splits(label), absent=image is None)
    if len(orphans) == len(labels):
        raise UsageError(f"{tree.root} has {len(labels)} label files, such as {labels[0]}, but no image for any")
    tree.count(orphans, "label files have no image and are not used")
    folders = {folder_of(image) for image in used if image}
    bare = [file for file in tree.photos() if file not in used and folder_of(file) in folders]
    tree.count_unlabelled(bare, len(used), "have no label file and are not used", "give each an empty label file")


def from_listings(
    tree: Tree, files: list[str], title: str, read: Callable[[Tree, str], Iterable[Entry]]
) -> Iterator[Entry]:
    """For a format whose files each label many images."""
    for file in files:
        entries: list[Entry] = []
        with reporting(tree, file, f"not a {title} file"):
            entries = list(read(tree, file))
        yield from with_found_images(tree, file, entries)


def with_found_images(tree: Tree, file: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """For a file that labels many images: find each by the name that its entry has."""
    missing, strays, total = [], [], 0
    for entry in entries:
        name, total = entry.image.replace("\\", "/"), total + 1
        image = tree.image_for("/".join([*entry.splits, file]), name)
        if image and _of_another_split(tree, image, name, entry.splits):
            strays.append(f"{name} is missing from {entry.splits[0]}; {image} is another split's")
        elif image is None and tree.needs_images:
            missing.append(name)
        else:
            entry.image, entry.absent = image or name, image is None
            entry.splits = entry.splits or tree.split_of(entry.image)
            yield entry
    for stray in strays:
        tree.report(file, None, stray)
    if missing:
        message = f"{len(missing)} of its {total} images are missing, such as {missing[0]}"
        tree.report(file, None, message, fatal=False)


def _of_another_split(tree: Tree, image: str, name: str, splits: Sequence[str]) -> bool:
    """Splits may well share one folder, so this holds only where the image's own split has a folder too."""
    lies_in = tree.split_of(image)
    if not (splits and lies_in) or lies_in[0] == splits[0] or ("/" in name and f"/{image}".endswith(f"/{name}")):
        return False
    return splits[0] in tree.split_folders
