"""YOLO's format: a text file for each image, with a class id and a normalised box or polygon on each row."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import yaml

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of, stem
from pipeline.data.formats.format import Draft, DraftWriter, FileReader, LabelFormat, add_rows, read_rows
from pipeline.data.formats.shapes import (
    BOX,
    KEYPOINT,
    POLYGON,
    ROTATED,
    SKELETON,
    ImageEntry,
    Shape,
)
from pipeline.data.formats.yolo_rows import YoloRowParser
from pipeline.data.formats.yolo_settings import KEYPOINT_NAMES_FILE, YoloSettings, labels_folder
from pipeline.errors import DataError, UsageError

SCORES_FILE = ".scores.json"  # of a draft, for `edgepipe review`


@dataclass
class YoloWriter(DraftWriter):
    """Writes the layout that both Ultralytics and CVAT open."""

    image_folders: dict[str, str] = field(default_factory=dict)  # by split
    scores: dict[str, list[float | None]] = field(default_factory=dict)  # by label file, since its rows have no room

    def add(self, draft: Draft) -> None:
        split = draft.split or "train"
        self.image_folders[split] = f"images/{split}"
        # A label file's path is its image's, with the last `images` folder changed.
        name = re.sub(r"(^|/)(images|JPEGImages)(?=/)", r"\1\2_", draft.stem)
        self.save(f"images/{split}/{name}{draft.suffix}", draft.content)
        label_file = f"labels/{split}/{name}.txt"
        self.save(label_file, "".join(self._format_row(shape, *draft.size) for shape in draft.shapes))
        self.scores[label_file] = [shape.score for shape in draft.shapes]

    def finish(self) -> None:
        first = next(iter(self.image_folders.values()), "images/train")
        settings = {"train": first, "val": first, **self.image_folders, "names": dict(enumerate(self.classes))}
        if self.keypoint_names:
            settings["kpt_shape"] = [len(self.keypoint_names), 3]
            self.save(KEYPOINT_NAMES_FILE, json.dumps(self.keypoint_names))  # CVAT takes a key kpt_names for a subset
        self.save("data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
        self.save(SCORES_FILE, json.dumps({"version": 1, "scores": self.scores}).encode())
        for split in self.image_folders or ["train"]:
            self.save(f"labels/{split}/classes.txt", "".join(f"{name}\n" for name in self.classes))

    def _format_row(self, shape: Shape, height: int, width: int) -> str:
        if isinstance(shape.outline, Sequence):
            values = (_join_polygons(shape.outline) / [width, height]).ravel().tolist()
        else:
            x1, y1, x2, y2 = np.divide(shape.box, [width, height, width, height])
            values = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        words = [str(self.classes.index(shape.label)), *(f"{value:.6f}" for value in values)]
        for x, y, visibility in (shape.keypoints or {}).values():
            words.append(f"{x / width:.6f} {y / height:.6f} {visibility:.0f}")
        return " ".join(words) + "\n"


class Yolo(LabelFormat):
    name = "yolo"
    title = "YOLO"
    suffix = ".txt"
    writer = YoloWriter
    writable_kinds = (BOX, KEYPOINT, ROTATED, POLYGON)

    def default_tasks(self, kinds: Collection[str], files: list[str]) -> list[str]:
        if SKELETON in kinds:
            return ["keypoints"]
        return ["masks" if POLYGON in kinds and BOX not in kinds else "boxes"]

    def file_reader(self, tree: FileTree) -> FileReader:
        parser = YoloRowParser(tree, YoloSettings(tree))
        return partial(read_rows, tree, add_row=partial(parser.add_row, {}))

    def read(self, tree: FileTree, files: list[str]) -> Iterator[ImageEntry]:
        settings = YoloSettings(tree)
        splits = settings.read_splits()
        stated_splits = set().union(*splits.values())
        parser = YoloRowParser(tree, settings)
        not_labels = {*settings.split_lists, *settings.names_files}
        texts = {file for file in files if file not in not_labels and not stem(file).lower().startswith("readme")}
        pairs = list(_pair_label_files(tree, texts))
        label_files = {file for _, file in pairs if file}
        if not label_files:
            raise UsageError(f"no image in {tree.root} has a YOLO label file (images/x.jpg goes with labels/x.txt)")
        for folder in ["", *sorted(set(map(folder_of, label_files)))]:
            names = settings.class_names_in(folder)
            tree.metadata.add_classes(parser.class_name(class_id, names) for class_id in names)
        if tree.faults:
            raise DataError(tree.faults)  # without the names, every row would be a fault too
        for image, file in pairs:
            image_splits = splits.get(image) or [s for s in tree.split_from_folder(image) if s not in stated_splits]
            entry = ImageEntry(image, file or image, image_splits, normalised=True)
            if file:
                add_rows(tree, entry, partial(parser.add_row, settings.class_names_in(folder_of(file))))
            yield entry
        parser.report_ambiguous_rows()
        unlabelled = [image for image, file in pairs if not file]
        tree.warn_unlabelled(unlabelled, len(label_files), "have no label file and count as background")
        tree.warn_files(sorted(texts - label_files), "label files have no image and are not used")


def _pair_label_files(tree: FileTree, texts: set[str]) -> Iterator[tuple[str, str | None]]:
    texts_by_stem = defaultdict(list)
    for text in texts:
        texts_by_stem[stem(text)].append(text)
    paired = set()
    for image in tree.photos():
        folder, slash, name = image.rpartition("/")
        name = f"{name.rpartition('.')[0]}.txt"
        file = next(filter(texts.__contains__, [labels_folder(folder + slash) + name, folder + slash + name]), None)
        if file is None and len(tree.photos_by_stem[stem(image)]) == len(texts_by_stem[stem(image)]) == 1:
            file = texts_by_stem[stem(image)][0]
        if file and file in paired:
            tree.report(file, f"two images have this label file, one being {image}; remove or rename one")
        paired.add(file)
        yield image, file


def _join_polygons(polygons: Sequence[Sequence[float]]) -> np.ndarray:
    """Join polygons into the one that a row can hold: each hangs on the first one's start by a line drawn both ways."""
    first, *others = (np.reshape(polygon, (-1, 2)) for polygon in polygons)
    return np.concatenate([first, *(part for other in others for part in (first[:1], other, other[:1]))])
