"""Reading anyone's results for `score`: our predictions.json, COCO's results JSON and KITTI's result folders."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, cast

from pipeline.errors import DataError, Problem, UsageError
from pipeline.log import log
from pipeline.types import Answer, Truth

MAX_BYTES = 2_000_000_000


class ShapeField(NamedTuple):
    """What a task's results say of each object beyond its box, such as its mask."""

    name: str  # in an answer
    coco_name: str
    parse: Callable[[Any], Any]  # turns a written value into the answer's form, or raises ValueError
    coco_bbox: Callable[[Any], list[float]] = lambda shape: [0.0] * 4  # stands in where a COCO result has none


class CocoId(NamedTuple):
    id: Hashable

    def __str__(self) -> str:
        return str(self.id)


class Result(NamedTuple):
    """One object, or one class of a whole image."""

    image: str | CocoId
    label: str
    score: float
    box: Sequence[float] | None
    shape: object = None


class ImageFinder:
    """Finds the truth that a result is for: by its id, by the end of its path, or by a stem that only one has."""

    def __init__(self, truths: Sequence[Truth]) -> None:
        self.by_id = {CocoId(image_id): index for index, image_id in enumerate(coco_image_ids(truths))}
        self.by_file = {truth.file: index for index, truth in enumerate(truths)}
        stems = {index: PurePosixPath(file).stem for file, index in self.by_file.items()}
        counts = Counter(stems.values())
        self.by_stem = {stem: index for index, stem in stems.items() if counts[stem] == 1}

    def find(self, image: str | CocoId) -> int | None:
        if isinstance(image, CocoId):
            return self.by_id.get(image)
        parts = image.replace("\\", "/").split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        by_stem = self.by_stem.get(PurePosixPath(parts[-1]).stem)
        return next((self.by_file[ending] for ending in endings if ending in self.by_file), by_stem)


def coco_image_ids(truths: Sequence[Truth]) -> Iterator[int | str]:
    """Yield each image's id: the data's own, or else its stem, as a number if it is one."""
    for truth in truths:
        stem = PurePosixPath(truth.file).stem
        fallback = int(stem) if stem.isdecimal() else stem
        yield fallback if truth.image_id is None else truth.image_id


def coco_category_ids(classes: Sequence[str], data_ids: Mapping[str, int]) -> dict[str, int]:
    """Return each class's id: the data's own, or else counted from 1."""
    return dict(data_ids) or {name: number for number, name in enumerate(classes, 1)}


def read_results(
    source: Path,
    truths: Sequence[Truth],
    classes: Sequence[str],
    category_ids: Mapping[str, int],
    *,
    has_boxes: bool = True,
    shape_field: ShapeField | None = None,
) -> Iterator[Answer]:
    """Return the answer for each truth, and warn of results for unknown images and classes."""
    problems: list[Problem] = []
    if source.is_dir() and not shape_field:
        results = _read_kitti(source, problems)
    else:
        results = _read_json(source, coco_category_ids(classes, category_ids), has_boxes, shape_field, problems)
    find_image = cache(ImageFinder(truths).find)
    names = {name.replace(" ", "_").lower(): name for name in classes} | {name: name for name in classes}
    by_image: dict[int, list[tuple[str, Result]]] = defaultdict(list)
    unknown_images, unknown_classes = Counter[str](), Counter[str]()
    for result in results:
        index, name = find_image(result.image), names.get(result.label) or names.get(result.label.lower())
        if index is None:
            unknown_images[str(result.image)] += 1
        elif name is None:
            unknown_classes[result.label] += 1
        else:
            by_image[index].append((name, result))
    if problems:
        raise DataError(problems)
    for counts, what in (unknown_images, "images that are not in the test split"), (unknown_classes, "unknown classes"):
        if counts:
            examples = ", ".join(list(counts)[:10])
            log.warning(f"{counts.total()} results for {len(counts)} {what} are not scored: {examples}")
    if (unknown_images or unknown_classes) and not by_image:
        raise UsageError(f"none of the results in {source} is for an image and a class of the test split")
    if len(by_image) < len(truths):
        log.info(f"{len(truths) - len(by_image)} of the {len(truths)} test images have nothing found in them.")
    return (_to_answer(by_image.pop(index, []), has_boxes, shape_field) for index in range(len(truths)))


def read_json_list(file: Path) -> list[Any]:
    if file.is_dir() or file.stat().st_size > MAX_BYTES:
        raise UsageError(f"{file} must be a JSON file of results, within the limit of 2 GB")
    try:
        items = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError([Problem(str(file), getattr(error, "lineno", None), f"broken JSON: {error}")]) from None
    if not isinstance(items, list):
        raise UsageError(f"{file} must hold a list, of predictions or of COCO results")
    return items


def parse_numbers(values: Iterable[Any], count: int) -> list[float]:
    numbers = [float(value) for value in values]
    if len(numbers) != count or not math.isfinite(sum(numbers)):
        raise ValueError(f"expected {count} finite numbers")
    return numbers


def parse_names(text: str | bytes, file: Path) -> list[str]:
    """Parse the names that results give their keypoints, or their masks' values."""
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        names = None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UsageError(f"the names in {file} must be a JSON list of texts")
    return names


def _to_answer(named: list[tuple[str, Result]], has_boxes: bool, shape_field: ShapeField | None) -> Answer:
    named.sort(key=lambda pair: -pair[1].score)
    answer: dict[str, object] = {"labels": [name for name, _ in named], "scores": [result.score for _, result in named]}
    if has_boxes:
        answer["boxes"] = [result.box for _, result in named]
    if shape_field:
        answer[shape_field.name] = [result.shape for _, result in named]
    return cast(Answer, answer)


def _read_kitti(folder: Path, problems: list[Problem]) -> Iterator[Result]:
    files = sorted(folder.glob("[!.]*.txt")) or sorted(folder.glob("data/[!.]*.txt"))
    if not files:
        raise UsageError(f"{folder} holds no KITTI result files; for our format, give the predictions.json itself")
    for file in files:
        line = None
        try:
            for line, text in enumerate(file.read_text("utf-8-sig").splitlines(), 1):  # noqa: B007
                if words := text.split():
                    values = parse_numbers(words[1:], 15)
                    yield Result(file.name, words[0], values[14], values[3:7])
        except ValueError as error:
            message = f"a result is a class and 15 numbers, the last its score: {error}"
            problems.append(Problem(str(file), line, message))


def _read_json(
    file: Path, category_ids: Mapping[str, int], has_boxes: bool, field: ShapeField | None, problems: list[Problem]
) -> Iterator[Result]:
    items = read_json_list(file)
    names = {category_id: name for name, category_id in category_ids.items()}
    for index, item in enumerate(items):
        items[index] = None  # so that the parsed file and the results are never both held whole
        try:
            if "image_id" in item:
                yield _parse_coco_result(item, names, field)
            else:
                yield from _parse_prediction(item, has_boxes, field)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            problems.append(Problem(str(file), None, f"item {index} is no prediction or COCO result: {cause}"))


def _parse_coco_result(item: Mapping[str, Any], names: Mapping[int, str], field: ShapeField | None) -> Result:
    shape = field.parse(item[field.coco_name]) if field else None
    bbox = field.coco_bbox(shape) if field and "bbox" not in item else item["bbox"]
    x, y, width, height, score = parse_numbers([*bbox, item["score"]], 5)
    label = names.get(item["category_id"], f"category {item['category_id']}")
    hash(item["image_id"])  # raises TypeError for a list or a dict, while the item can still be named
    return Result(CocoId(item["image_id"]), label, score, (x, y, x + width, y + height), shape)


def _parse_prediction(item: Mapping[str, Any], has_boxes: bool, field: ShapeField | None) -> Iterator[Result]:
    scores = parse_numbers(item["scores"], len(item["labels"]))
    boxes = [parse_numbers(box, 4) for box in item["boxes"]] if has_boxes else [None] * len(scores)
    shapes = list(map(field.parse, item[field.name])) if field else [None] * len(boxes)
    for label, score, box, shape in zip(item["labels"], scores, boxes, shapes, strict=True):
        yield Result(str(item["file"]), str(label), score, box, shape)
