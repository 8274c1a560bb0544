"""What shared code may ask of the task `masks`: its evaluator, its shapes for drafts, and its TaskSpec."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats import rle
from pipeline.data.formats.shapes import IGNORE_INDEX, POLYGON, RLE, ROTATED, Shape
from pipeline.errors import DataError, Problem, UsageError
from pipeline.imaging.drawing import annotate, palette_colour
from pipeline.imaging.figures import Figure, Panel, make_mark, mask_paths
from pipeline.runtime.draft_rules import BACKGROUND_CLASS
from pipeline.runtime.kinds.masks import MASKS
from pipeline.tasks.evaluator import Evaluator
from pipeline.tasks.masks.decoder import CLASSES_CHUNK, Masks, tint_mask
from pipeline.tasks.masks.metrics import confusion_matrix
from pipeline.tasks.result_files import ImageFinder, parse_names, read_json_list
from pipeline.tasks.spec import TaskSpec
from pipeline.tasks.worst_images import Mistake, select_worst_images
from pipeline.types import Answer, Details, Mark, Row, Survey, Truth

MAX_OUTLINES = 6  # of one class's wrong regions in an image
MAJOR_SHARE = 0.01  # of an image


class MaskEvaluator(Evaluator[Masks]):
    def details(self, rows: Sequence[Row]) -> Details:
        if "confusion" not in rows[0]:  # a subclass of the task may collect other rows
            return {}
        classes = list(self.decoder.classes)
        mistakes = [mistake for image, row in enumerate(rows) for mistake in _find_mistakes(image, row, classes)]
        confusion = confusion_matrix(rows, len(classes))[:, :-1]
        return {
            "curves": {},
            "confusion": {"names": classes, "counts": confusion.tolist(), "as_shares": True},
            **select_worst_images(mistakes, [row["truth"].file for row in rows]),
        }

    def figure(self, image: np.ndarray, row: Row) -> Figure:
        """Return the answer and the truth as tints, and the photo with each class's wrong pixels outlined."""
        classes, mask, gt = list(self.decoder.classes), row["prediction"].mask, row["truth"].mask
        masks = {"answer": mask} if gt is None else {"answer": mask, "truth": gt}
        panels = [Panel(annotate(tint_mask, image, {"mask": ids}, classes), (), title) for title, ids in masks.items()]
        if gt is not None and mask is not None:
            panels.insert(0, Panel(image, list(_outline_mistakes(mask, gt, classes)), "wrong pixels"))
        present = [index for index in np.unique([*map(np.asarray, masks.values())]).tolist() if index < len(classes)]
        return Figure(panels, [(classes[index], palette_colour(index)) for index in present])

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        for truth, file in zip(truths, _find_mask_files(source, truths), strict=True):
            try:
                with Image.open(file, formats=["PNG"]) as png:
                    if png.mode not in ("L", "P") or png.size[::-1] != truth.size:
                        raise ValueError(f"expected 8-bit class numbers, {truth.size[1]}x{truth.size[0]}")
                    mask = _read_class_ids(png, file, source / "classes.txt", self.decoder.classes)
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                raise DataError([Problem(str(file), None, f"not a mask of {truth.file}: {error}")]) from None
            yield {"labels": [], "scores": [], "mask": mask}


def _find_mistakes(image: int, row: Row, classes: Sequence[str]) -> Iterator[Mistake]:
    """Yield each class's missed pixels and its false ones, weighed by their share of the image."""
    gt, predicted, counts = row["confusion"].T
    shares = counts * (gt != predicted) / max(counts.sum(), 1)
    for kind, class_ids in (("missed", gt), ("false", predicted)):
        for index, share in enumerate(np.bincount(class_ids, shares).tolist()[: len(classes)]):
            if share:
                size = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
                yield Mistake(image, kind, (classes[index],), share, f"{kind} {classes[index]}, {size} of the photo")


def _outline_mistakes(mask: np.ndarray, gt: np.ndarray, classes: Sequence[str]) -> Iterator[Mark]:
    is_wrong = (mask != gt) & (gt != IGNORE_INDEX)
    for outcome, class_ids in (("false", mask), ("missed", gt)):
        for index in np.unique(class_ids[is_wrong & (class_ids < len(classes))]).tolist():
            region = is_wrong & (class_ids == index)
            paths, name = mask_paths(region, MAX_OUTLINES), classes[index]
            # Each wrong pixel is one class's miss and another's false answer, so the misses alone show them all.
            yield make_mark(paths, outcome, [name], minor=outcome == "false" or bool(region.mean() < MAJOR_SHARE))


def _find_mask_files(source: Path, truths: Sequence[Truth]) -> list[Path]:
    """Return each truth's mask file, from a predictions.json or from a folder of PNG files named after the images."""
    try:
        named = [(file.name, file) for file in source.rglob("[!.]*.png")] if source.is_dir() else []
        named = named or [(str(item["file"]), source.parent / item["mask"]) for item in read_json_list(source)]
    except (KeyError, TypeError, OSError):
        raise UsageError(f"{source} must be a folder of PNG masks, or predictions with `file` and `mask`") from None
    finder = ImageFinder(truths)
    files = {finder.find(name): file for name, file in named}
    if missing := [truth.file for index, truth in enumerate(truths) if index not in files]:
        raise UsageError(f"{source} has no mask for {len(missing)} of the test images, such as {missing[0]}")
    return [files[index] for index in range(len(truths))]


def _read_class_ids(png: Image.Image, file: Path, names_file: Path, classes: Sequence[str]) -> np.ndarray:
    """Return each pixel's index among the classes, by the names in the PNG or else in `names_file`, if it has any."""
    if CLASSES_CHUNK in png.info:
        names = parse_names(png.info[CLASSES_CHUNK], file)
    elif names_file.is_file():
        names = [line.strip() for line in names_file.read_text("utf-8-sig").splitlines() if line.strip()]
    else:
        return np.asarray(png)
    if set(names).isdisjoint(classes):
        raise ValueError(f"its classes are {', '.join(names)}, and the data's {', '.join(classes)}")
    lookup = np.full(IGNORE_INDEX + 1, IGNORE_INDEX, np.uint8)  # a class that the data lacks is right for no pixel
    for value, name in enumerate(names[:IGNORE_INDEX]):
        if name in classes:
            lookup[value] = classes.index(name)
    return lookup[np.asarray(png)]


def mask_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    labels = [label for label in answer["labels"] if label != BACKGROUND_CLASS]
    return [rle.mask_to_shape(label, answer["mask"] == classes.index(label)) for label in labels]


SPEC = TaskSpec(
    name="masks",
    model_folder="segmentation",
    config="segment.yml",
    dataset_scripts=("masks",),
    shapes={POLYGON, ROTATED, RLE},
    labels_noun="outlines",
    kinds=(MASKS,),
    decoder=Masks,
    evaluator=MaskEvaluator,
    to_shapes=ShapeConverter(RLE, mask_shapes),
    instead_of_threshold="each pixel gets its likeliest class",
    audited_as="boxes",
)
