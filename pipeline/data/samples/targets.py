"""From the shapes that were drawn to each task's targets. What a task can't use is counted and reported."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.entry import ImageEntry
from pipeline.data.formats.shapes import AREA_KINDS, BACKGROUND_LABEL, BOX, TAG, box_corners
from pipeline.tasks.registry import TASKS


def keep_shapes(entries: Iterable[ImageEntry], tree: FileTree, kinds: Collection[str]) -> Iterator[ImageEntry]:
    """Yield each entry with only the shapes of those kinds, and then report the others."""
    unused = defaultdict(list)  # for each kind, the label file of each such shape
    for entry in entries:
        rows = [row for row, shape in enumerate(entry.shapes) if shape.kind in kinds]
        if len(rows) < len(entry.shapes):
            for shape in entry.shapes:
                if shape.kind not in kinds:
                    unused[shape.kind].append(entry.label_file)
        entry.keep_shapes(rows)
        yield entry
    for kind, files in unused.items():
        tasks = [f"--task {name}" for name, task in TASKS.items() if kind in task.shapes]
        tree.warn_files(files, f"{kind} are not used here; {' or '.join(tasks) or 'no task'} can use them")


def to_boxes(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    """Yield entries in which any shape with an area counts as the upright box around it."""
    holes = []
    for entry in keep_shapes(entries, tree, AREA_KINDS):
        if BACKGROUND_LABEL in entry.labels:
            holes += [entry.label_file] * entry.labels.count(BACKGROUND_LABEL)
            entry.keep_shapes([row for row, label in enumerate(entry.labels) if label != BACKGROUND_LABEL])
        yield entry
    tree.warn_files(holes, f"shapes mark {BACKGROUND_LABEL}, and are not used here; --task masks can use them")


def to_outlines(entries: Iterable[ImageEntry], tree: FileTree, background: str) -> Iterator[ImageEntry]:
    """Yield entries in which any shape with an area has an outline to fill in."""
    boxes = []
    for entry in keep_shapes(entries, tree, AREA_KINDS):
        entry.labels = [background if label == BACKGROUND_LABEL else label for label in entry.labels]
        entry.outlines = [shape.outline or [box_corners(shape.box)] for shape in entry.shapes]
        boxes += [entry.label_file for shape in entry.shapes if shape.kind == BOX]
        yield entry
    tree.warn_files(boxes, "boxes have no outline, and are filled in as rectangles")


def to_classes(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    """Yield the images that have exactly one tag, which is their class."""
    untagged = []
    for entry in keep_shapes(entries, tree, [TAG]):
        entry.labels, entry.shapes = list(dict.fromkeys(entry.labels)), []
        if len(entry.labels) == 1:
            yield entry
        elif entry.labels:
            message = f"{entry.image} has the tags {', '.join(entry.labels)}"
            tree.report(entry.label_file, None, f"{message}; a classifier learns one, and --task tags several")
        else:
            untagged.append(entry.image)
    tree.metadata.classes = []  # those that the files list are for shapes too
    tree.warn_files(untagged, "images have no tag and are not used")
