"""Results as files: our predictions format, COCO's results JSON, KITTI's result folders and YOLO's labels."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from .._errors import DataError, Problem, UsageError
from .._log import log
from .._records import Prediction, Truth

MAX_BYTES = 2_000_000_000
KITTI_ROW = "{} -1 -1 -10 {:.4f} {:.4f} {:.4f} {:.4f} -1 -1 -1 -1000 -1000 -1000 -10 {:.8f}\n"
Result = tuple[Any, str, float, Sequence[float] | None]  # image, label, score and box


def coco_ids(
    truths: Sequence[Truth], classes: Sequence[str], given: Mapping[str, int]
) -> tuple[list[Any], dict[str, int]]:
    """The data's own ids where it has them; else numeric stems or the stems, and classes counted from 1."""
    stems = (PurePosixPath(truth.file).stem for truth in truths)
    own = (int(stem) if stem.isdecimal() else stem for stem in stems)
    images = [fallback if t.image_id is None else t.image_id for t, fallback in zip(truths, own, strict=True)]
    return images, dict(given) or {name: number for number, name in enumerate(classes, 1)}


def coco_results(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], category_ids: Mapping[str, int]
) -> Iterator[dict[str, Any]]:
    images, categories = coco_ids(truths, classes, category_ids)
    return (
        {"image_id": image, "category_id": categories[label], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for image, prediction in zip(images, predictions, strict=True)
        for label, score, (x1, y1, x2, y2) in _answers(prediction)
        if label in categories
    )


def kitti_results(predictions: Sequence[Prediction]) -> Iterator[tuple[str, str]]:
    """Each image's stem, and the text of its file."""
    for prediction in predictions:
        rows = (KITTI_ROW.format(label.replace(" ", "_"), *box, score) for label, score, box in _answers(prediction))
        yield PurePosixPath(prediction.file).stem, "".join(rows)


def yolo_rows(answer: Mapping[str, Any], size: Sequence[int], classes: Sequence[str]) -> str:
    shares = np.reshape(answer["boxes"], (-1, 4)) / np.tile([size[1], size[0]], 2)
    rows = np.hstack([(shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]])
    numbers = (str(classes.index(name)) for name in answer["labels"])
    return "".join(" ".join([n, *map("{:.6f}".format, row)]) + "\n" for n, row in zip(numbers, rows, strict=True))


def _answers(prediction: Prediction) -> Iterator[tuple[str, float, list[float]]]:
    assert prediction.boxes is not None
    return zip(prediction.labels, prediction.scores.tolist(), prediction.boxes.tolist(), strict=True)


def read_results(
    source: Path, truths: Sequence[Truth], classes: Sequence[str], category_ids: Mapping[str, int], boxes: bool
) -> Iterator[dict[str, Any]]:
    """An answer for each truth. Results for unknown images or classes are reported, and boxes never clipped."""
    problems: list[Problem] = []
    by_file = {truth.file: number for number, truth in enumerate(truths)}
    stems = Counter(PurePosixPath(file).stem for file in by_file)
    by_stem = {stem: number for file, number in by_file.items() if stems[stem := PurePosixPath(file).stem] == 1}
    images, categories = coco_ids(truths, classes, category_ids)
    by_id = {("id", image): number for number, image in enumerate(images)}
    names = {name.replace(" ", "_").lower(): name for name in classes} | {name: name for name in classes}

    def find(image: Any) -> int | None:
        if isinstance(image, tuple):
            return by_id.get(image)
        parts = image.replace("\\", "/").split("/")
        endings = ("/".join(parts[cut:]) for cut in range(len(parts)))
        return next((by_file[end] for end in endings if end in by_file), by_stem.get(PurePosixPath(parts[-1]).stem))

    results = _kitti(source, problems) if source.is_dir() else _json(source, categories, boxes, problems)
    found, places = defaultdict(list), dict[Any, int | None]()
    strange_images, strange_classes = Counter[str](), Counter[str]()
    for image, label, score, box in results:
        place = places[image] if image in places else places.setdefault(image, find(image))
        name = names.get(label) or names.get(label.lower())
        if place is None:
            strange_images[str(image[1] if isinstance(image, tuple) else image)] += 1
        elif name is None:
            strange_classes[label] += 1
        else:
            found[place].append((score, name, box))
    if problems:
        raise DataError(problems)
    for what, strange in (
        ("images that are not in the test split", strange_images),
        ("unknown classes", strange_classes),
    ):
        if strange:
            log.warning(
                f"{strange.total()} results for {len(strange)} {what} are not scored: {', '.join(list(strange)[:10])}"
            )
    if (strange_images or strange_classes) and not found:
        raise UsageError(f"none of the results in {source} is for an image and a class of the test split")
    if len(found) < len(truths):
        log.info(f"{len(truths) - len(found)} of the {len(truths)} test images have no results.")
    return (_answer(found.pop(number, []), boxes) for number in range(len(truths)))


def _answer(results: list[Any], boxes: bool) -> dict[str, Any]:
    results.sort(key=lambda result: -result[0])
    answer = {"labels": [name for _, name, _ in results], "scores": [score for score, _, _ in results]}
    return answer | {"boxes": [box for _, _, box in results]} if boxes else answer


def _numbers(values: Any, count: int) -> list[float]:
    numbers = [float(value) for value in values]
    if len(numbers) != count or not math.isfinite(sum(numbers)):
        raise ValueError(f"expected {count} finite numbers")
    return numbers


def _kitti(folder: Path, problems: list[Problem]) -> Iterator[Result]:
    files = sorted(folder.glob("[!.]*.txt")) or sorted(folder.glob("data/[!.]*.txt"))
    if not files:
        raise UsageError(f"{folder} holds no KITTI result files; for our format, give the predictions.json itself")
    for file in files:
        line = None
        try:
            for line, text in enumerate(file.read_text("utf-8-sig").splitlines(), 1):  # noqa: B007
                if words := text.split():
                    values = _numbers(words[1:], 15)
                    yield file.name, words[0], values[14], values[3:7]
        except ValueError as error:
            problems.append(
                Problem(str(file), line, f"a result is a class and 15 numbers, the last its score: {error}")
            )


def _json(file: Path, categories: Mapping[str, int], boxes: bool, problems: list[Problem]) -> Iterator[Result]:
    if file.stat().st_size > MAX_BYTES:
        raise UsageError(f"{file} is over the limit of 2 GB")
    try:
        items = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError([Problem(str(file), getattr(error, "lineno", None), f"broken JSON: {error}")]) from None
    if not isinstance(items, list):
        raise UsageError(f"{file} must hold a list, of predictions or of COCO results")
    names = {number: name for name, number in categories.items()}
    for number, item in enumerate(items):
        items[number] = None  # so that the parsed file and the results are never both held whole
        try:
            if "image_id" in item:
                x, y, width, height, score = _numbers([*item["bbox"], item["score"]], 5)
                label = names.get(item["category_id"], f"category {item['category_id']}")
                hash(item["image_id"])
                yield ("id", item["image_id"]), label, score, (x, y, x + width, y + height)
            else:
                scores = _numbers(item["scores"], len(item["labels"]))
                corners = [_numbers(box, 4) for box in item["boxes"]] if boxes else [None] * len(scores)
                for label, score, box in zip(item["labels"], scores, corners, strict=True):
                    yield str(item["file"]), str(label), score, box
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            problems.append(Problem(str(file), None, f"item {number} is no prediction or COCO result: {cause}"))
