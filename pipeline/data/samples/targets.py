"""From the shapes that were drawn to each task's targets. What a task can't use is counted aloud."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import AREAS, BACKGROUND_LABEL, BOX, TAG, corners
from pipeline.tasks.registry import TASKS


class Unused:
    """The shapes that a task leaves out."""

    def __init__(self) -> None:
        self.files: dict[str, list[str]] = defaultdict(list)  # by kind

    def keep_only(self, entry: Entry, kinds: Collection[str]) -> None:
        rows = [row for row, shape in enumerate(entry.shapes) if shape.kind in kinds]
        if len(rows) < len(entry.shapes):
            for shape in entry.shapes:
                if shape.kind not in kinds:
                    self.files[shape.kind].append(entry.label_file)
        entry.keep(rows)

    def report(self, tree: Tree) -> None:
        for kind, files in self.files.items():
            users = [f"--task {name}" for name, task in TASKS.items() if kind in task.shapes]
            tree.count(files, f"{kind} are not used here; {' or '.join(users) or 'no task'} can use them")


def as_boxes(entries: Iterable[Entry], tree: Tree) -> Iterator[Entry]:
    """Any shape with an area counts as the upright box around it."""
    unused, holes = Unused(), []
    for entry in entries:
        unused.keep_only(entry, AREAS)
        if BACKGROUND_LABEL in entry.labels:
            holes += [entry.label_file] * entry.labels.count(BACKGROUND_LABEL)
            entry.keep([row for row, label in enumerate(entry.labels) if label != BACKGROUND_LABEL])
        yield entry
    unused.report(tree)
    tree.count(holes, f"shapes mark {BACKGROUND_LABEL}, and are not used here; --task masks can use them")


def as_outlines(entries: Iterable[Entry], tree: Tree, background: str) -> Iterator[Entry]:
    """Any shape with an area is filled in."""
    unused, boxes = Unused(), []
    for entry in entries:
        unused.keep_only(entry, AREAS)
        entry.labels = [background if label == BACKGROUND_LABEL else label for label in entry.labels]
        entry.outlines = [shape.outline or [corners(shape.box)] for shape in entry.shapes]
        boxes += [entry.label_file for shape in entry.shapes if shape.kind == BOX]
        yield entry
    unused.report(tree)
    tree.count(boxes, "boxes have no outline, and are filled in as rectangles")


def as_classes(entries: Iterable[Entry], tree: Tree) -> Iterator[Entry]:
    """An image's one tag is its class."""
    unused, untagged = Unused(), []
    for entry in entries:
        unused.keep_only(entry, [TAG])
        entry.labels, entry.shapes = list(dict.fromkeys(entry.labels)), []
        if len(entry.labels) == 1:
            yield entry
        elif entry.labels:
            tags = ", ".join(entry.labels)
            tree.report(
                entry.label_file,
                None,
                f"{entry.image} has the tags {tags}; a classifier learns one, and --task tags several",
            )
        else:
            untagged.append(entry.image)
    tree.legend.classes = []  # those that the files list are for shapes too
    unused.report(tree)
    tree.count(untagged, "images have no tag and are not used")
