"""Every object of a label format as it was drawn, with no task to convert it: its box, outline and keypoints."""

from collections.abc import Iterable, Iterator

from easydict import EasyDict

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.box_csv import BoxCsv
from pipeline.data.formats.format import LabelFormat
from pipeline.data.formats.recognition import detect_formats
from pipeline.data.formats.shapes import BOX, IGNORED_LABEL, KEYPOINT, SKELETON, ImageEntry
from pipeline.data.formats.yolo import Yolo
from pipeline.data.layout import read_labels, refuse_another_layout, require_shapes
from pipeline.data.samples.indexed_dataset import IndexedDataset
from pipeline.data.samples.targets import to_boxes, to_keypoints

POINT_KINDS = frozenset({KEYPOINT, SKELETON})


class DrawnShapes(IndexedDataset):
    """The labels of one format. A plain box has an empty outline."""

    def __init__(self, root: str, cfg: EasyDict, label_format: LabelFormat) -> None:
        self.label_format = label_format
        self.ignored_labels = (IGNORED_LABEL, *label_format.ignored_labels)
        super().__init__(root, train=False, cfg=cfg, split="all")

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        self.require_folder()
        entries = require_shapes(read_as_drawn(tree, self.label_format), tree, "boxes", POINT_KINDS)
        if tree.needs_keypoints:
            return _with_outlines(to_keypoints(entries, tree, self.cfg.get("MODEL", {}).get("POINTS", ())))
        return _with_outlines(to_boxes(entries, tree))


def read_as_drawn(tree: FileTree, fmt: LabelFormat) -> Iterable[ImageEntry]:
    """Read a format's labels with all their outlines and keypoints."""
    finding = detect_formats(tree).get(fmt)
    if finding is None:
        refuse_another_layout(tree, f"{fmt.title} labels")
    _ = tree.image_sets  # VOC's lists are those of its boxes, so they are read before outlines are asked for
    # These two keep their outlines unasked, and would take a column of scores or track ids for an angle.
    tree.needs_outlines = not isinstance(fmt, Yolo | BoxCsv)
    tree.needs_keypoints = bool(finding and finding.kinds & POINT_KINDS)
    return read_labels(tree, fmt)


def _with_outlines(entries: Iterable[ImageEntry]) -> Iterator[ImageEntry]:
    for entry in entries:
        outlines = ([] if shape.kind == BOX else shape.outline or [] for shape in entry.shapes)
        entry.outlines = [[outline] if isinstance(outline, dict) else outline for outline in outlines]
        yield entry
