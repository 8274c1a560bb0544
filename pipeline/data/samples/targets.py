"""From the shapes that were drawn to each task's targets. What a task can't use is counted and reported."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import AREAS, BACKGROUND_LABEL, BOX, TAG, corners
from pipeline.tasks.registry import TASKS


def keep_shapes(entries: Iterable[Entry], tree: Tree, kinds: Collection[str]) -> Iterator[Entry]:
    """Yield each entry with only the shapes of those kinds, and then report the others."""
    unused = defaultdict(list)  # for each kind, the label file of each such shape
    for entry in entries:
        rows = [row for row, shape in enumerate(entry.shapes) if shape.kind in kinds]
        if len(rows) < len(entry.shapes):
            for shape in entry.shapes:
                if shape.kind not in kinds:
                    unused[shape.kind].append(entry.label_file)
        entry.keep(rows)
        yield entry
    for kind, files in unused.items():
        tasks = [f"--task {name}" for name, task in TASKS.items() if kind in task.shapes]
        tree.count(files, f"{kind} are not used here; {' or '.join(tasks) or 'no task'} can use them")


def to_boxes(entries: Iterable[Entry], tree: Tree) -> Iterator[Entry]:
    """Yield entries in which any shape with an area counts as the upright box around it."""
    holes = []
    for entry in keep_shapes(entries, tree, AREAS):
        if BACKGROUND_LABEL in entry.labels:
            holes += [entry.label_file] * entry.labels.count(BACKGROUND_LABEL)
            entry.keep([row for row, label in enumerate(entry.labels) if label != BACKGROUND_LABEL])
        yield entry
    tree.count(holes, f"shapes mark {BACKGROUND_LABEL}, and are not used here; --task masks can use them")


def to_outlines(entries: Iterable[Entry], tree: Tree, background: str) -> Iterator[Entry]:
    """Yield entries in which any shape with an area has an outline to fill in."""
    boxes = []
    for entry in keep_shapes(entries, tree, AREAS):
        entry.labels = [background if label == BACKGROUND_LABEL else label for label in entry.labels]
        entry.outlines = [shape.outline or [corners(shape.box)] for shape in entry.shapes]
        boxes += [entry.label_file for shape in entry.shapes if shape.kind == BOX]
        yield entry
    tree.count(boxes, "boxes have no outline, and are filled in as rectangles")


def to_classes(entries: Iterable[Entry], tree: Tree) -> Iterator[Entry]:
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
    tree.legend.classes = []  # those that the files list are for shapes too
    tree.count(untagged, "images have no tag and are not used")
