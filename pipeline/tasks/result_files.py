"""Results as files: our predictions format, COCO's results JSON, KITTI's result folders and YOLO's labels."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from pipeline.errors import DataError, Problem, UsageError
from pipeline.log import log
from pipeline.types import Prediction, Truth

MAX_BYTES = 2_000_000_000
KITTI_ROW = "{} -1 -1 -10 {:.4f} {:.4f} {:.4f} {:.4f} -1 -1 -1 -1000 -1000 -1000 -10 {:.8f}\n"
Result = tuple[Any, str, float, Sequence[float] | None]  # image, label, score, and the box followed by any points


class Further(NamedTuple):
    """A further field of each object, which COCO's results have as `segmentation`."""

    name: str
    checked: Callable[[Any], Any]  # gives a written value in the answer's form, or raises ValueError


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
        | ({} if prediction.keypoints is None else {"keypoints": prediction.keypoints[number].ravel()})
        | ({"segmentation": prediction.per_object["masks"][number]} if "masks" in prediction.per_object else {})
        for image, prediction in zip(images, predictions, strict=True)
        for number, (label, score, (x1, y1, x2, y2)) in enumerate(_answers(prediction))
        if label in categories
    )


def kitti_results(predictions: Sequence[Prediction]) -> Iterator[tuple[str, str]]:
    """Each image's stem, and the text of its file."""
    for prediction in predictions:
        rows = (KITTI_ROW.format(label.replace(" ", "_"), *box, score) for label, score, box in _answers(prediction))
        yield PurePosixPath(prediction.file).stem, "".join(rows)


def _answers(prediction: Prediction) -> Iterator[tuple[str, float, list[float]]]:
    assert prediction.boxes is not None
    return zip(prediction.labels, prediction.scores.tolist(), prediction.boxes.tolist(), strict=True)


class _Finder:
    """Which truth a result's image is: by its id, by the end of its path, or by a stem that only one has."""

    def __init__(self, truths: Sequence[Truth], ids: Sequence[Any] = ()) -> None:
        self.by_file = {truth.file: number for number, truth in enumerate(truths)}
        stems = Counter(PurePosixPath(file).stem for file in self.by_file)
        self.by_stem = {stem: n for file, n in self.by_file.items() if stems[stem := PurePosixPath(file).stem] == 1}
        self.by_id = {("id", image): number for number, image in enumerate(ids)}

    def __call__(self, image: Any) -> int | None:
        if isinstance(image, tuple):
            return self.by_id.get(image)
        parts = image.replace("\\", "/").split("/")
        endings = ("/".join(parts[cut:]) for cut in range(len(parts)))
        by_stem = self.by_stem.get(PurePosixPath(parts[-1]).stem)
        return next((self.by_file[end] for end in endings if end in self.by_file), by_stem)


def mask_files(source: Path, truths: Sequence[Truth]) -> list[Path]:
    """The mask for each truth, from a predictions.json or from a folder of PNG files named after the photos."""
    try:
        listed = [(file.name, file) for file in source.rglob("[!.]*.png")] if source.is_dir() else None
        named = listed or [(str(item["file"]), source.parent / item["mask"]) for item in _items(source)]
    except (KeyError, TypeError, OSError):
        raise UsageError(f"{source} must be a folder of PNG masks, or predictions with `file` and `mask`") from None
    find = _Finder(truths)
    found = {find(name): file for name, file in named}
    if missing := [truth.file for number, truth in enumerate(truths) if number not in found]:
        raise UsageError(f"{source} has no mask for {len(missing)} of the test images, such as {missing[0]}")
    return [found[number] for number in range(len(truths))]


def read_results(
    source: Path,
    truths: Sequence[Truth],
    classes: Sequence[str],
    ids: Mapping[str, int],
    kind: str,
    points: int = 0,
    further: Further | None = None,
) -> Iterator[dict[str, Any]]:
    """An answer of that kind (classes, boxes or points) for each truth. Unknown images and classes are reported."""
    problems: list[Problem] = []
    images, categories = coco_ids(truths, classes, ids)
    names = {name.replace(" ", "_").lower(): name for name in classes} | {name: name for name in classes}
    find, is_kitti = _Finder(truths, images), source.is_dir() and kind != "points" and not further
    results = (
        _kitti(source, problems)
        if is_kitti
        else _json(source, categories, kind != "classes", points, further, problems)
    )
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
    return (_answer(found.pop(number, []), kind, further) for number in range(len(truths)))


def read_all_scores(source: Path, truths: Sequence[Truth], classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    """An answer of tags for each truth. Where a result has no `all_scores`, the tags that it leaves out score 0."""
    answers = list(read_results(source, truths, classes, {}, "classes"))
    find = _Finder(truths)
    stated = {find(str(item.get("file"))): item.get("all_scores") or {} for item in _items(source)}
    for number, answer in enumerate(answers):
        try:
            known = dict(zip(answer["labels"], answer["scores"], strict=True)) | stated.get(number, {})
            scores = _numbers([known.get(name, 0) for name in classes], len(classes))
        except (TypeError, ValueError):
            raise UsageError(
                f"{source}: `all_scores` of {truths[number].file} must give a number for each tag"
            ) from None
        yield answer | {"all_scores": dict(zip(classes, scores, strict=True))}


def _answer(results: list[Any], kind: str, further: Further | None) -> dict[str, Any]:
    results.sort(key=lambda result: -result[0])
    answer = {"labels": [name for _, name, _ in results], "scores": [score for score, _, _ in results]}
    if kind != "classes":
        answer["boxes"] = [shape[:4] for _, _, shape in results]
    if kind == "points":
        answer["keypoints"] = [np.reshape(shape[4:], (-1, 3)) for _, _, shape in results]
    if further:
        answer[further.name] = [shape[-1] for _, _, shape in results]
    return answer


def _numbers(values: Any, count: int) -> list[float]:
    numbers = [float(value) for value in values]
    if len(numbers) != count or not math.isfinite(sum(numbers)):
        raise ValueError(f"expected {count} finite numbers")
    return numbers


def _around(points: Sequence[float]) -> list[float]:
    """The box that COCO gives a result that has only keypoints."""
    x, y = points[::3], points[1::3]
    return [min(x), min(y), max(x) - min(x), max(y) - min(y)]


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


def _items(file: Path) -> list[Any]:
    if file.is_dir() or file.stat().st_size > MAX_BYTES:
        raise UsageError(f"{file} must be a JSON file of results, within the limit of 2 GB")
    try:
        items = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError([Problem(str(file), getattr(error, "lineno", None), f"broken JSON: {error}")]) from None
    if not isinstance(items, list):
        raise UsageError(f"{file} must hold a list, of predictions or of COCO results")
    return items


def _json(
    file: Path,
    categories: Mapping[str, int],
    boxes: bool,
    points: int,
    further: Further | None,
    problems: list[Problem],
) -> Iterator[Result]:
    items, names = _items(file), {number: name for name, number in categories.items()}
    for number, item in enumerate(items):
        items[number] = None  # so that the parsed file and the results are never both held whole
        try:
            if "image_id" in item:
                own = _numbers(item["keypoints"], 3 * points) if points else []
                value = [further.checked(item["segmentation"])] if further else []
                box = item["bbox"] if "bbox" in item or not (own or further) else _around(own or [0.0] * 3)
                x, y, width, height, score = _numbers([*box, item["score"]], 5)
                label = names.get(item["category_id"], f"category {item['category_id']}")
                hash(item["image_id"])
                yield ("id", item["image_id"]), label, score, (x, y, x + width, y + height, *own, *value)
            else:
                scores = _numbers(item["scores"], len(item["labels"]))
                corners = [_numbers(box, 4) for box in item["boxes"]] if boxes else [None] * len(scores)
                if points:
                    pairs = zip(item["boxes"], item["keypoints"], strict=True)
                    corners = [_numbers([*box, *np.ravel(own)], 4 + 3 * points) for box, own in pairs]
                if further:
                    values = zip(item["boxes"], map(further.checked, item[further.name]), strict=True)
                    corners = [[*_numbers(box, 4), value] for box, value in values]
                for label, score, box in zip(item["labels"], scores, corners, strict=True):
                    yield str(item["file"]), str(label), score, box
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            problems.append(Problem(str(file), None, f"item {number} is no prediction or COCO result: {cause}"))
