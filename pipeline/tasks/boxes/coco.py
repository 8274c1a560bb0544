"""COCO's 12 figures, and AP and AP50 for each class."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from pipeline.geometry import box_area
from pipeline.tasks.boxes.pairs import Boxes, joined
from pipeline.types import Prediction, Truth

OUTSIDE_EVERY_RANGE = 1e11  # COCO ignores a box whose area is outside the range in hand
ALL, SMALL, MEDIUM, LARGE = range(4)


def coco_metrics(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]
) -> dict[str, float]:
    """A figure with no ground truth to measure it on, such as AP_small without small boxes, is left out."""
    wanted, found = Boxes.of(truths, classes), Boxes.of(predictions, classes)
    stated = joined(truth.detail("area") for truth in truths)
    areas = np.where(stated > 0, stated, box_area(wanted.corners))
    areas[joined(truth.detail("difficult") for truth in truths) > 0] = OUTSIDE_EVERY_RANGE
    ranks = image_ranks(truths)
    kept = wanted.label >= 0
    ground = hotcoco.COCO.from_arrays(
        [{"id": number + 1, "width": 1, "height": 1} for number in range(len(truths))],
        [{"id": number + 1, "name": name} for number, name in enumerate(classes)],
        ranks[wanted.image[kept]] + 1,
        wanted.label[kept] + 1,
        xywh(wanted.corners[kept]),
        area=areas[kept],
        iscrowd=joined(truth.detail("crowd") for truth in truths)[kept] > 0,
    )
    scores = joined(prediction.scores for prediction in predictions)
    results = np.column_stack([ranks[found.image] + 1, xywh(found.corners), scores, found.label + 1])
    evaluation = hotcoco.COCOeval(ground, ground.load_res(results[found.label >= 0]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision, recall = np.asarray(evaluation.eval["precision"])[..., -1], np.asarray(evaluation.eval["recall"])
    sizes = {"small": SMALL, "medium": MEDIUM, "large": LARGE}
    figures = {"AP": precision[..., ALL], "AP50": precision[0, ..., ALL], "AP75": precision[5, ..., ALL]}
    figures |= {f"AP_{name}": precision[..., size] for name, size in sizes.items()}
    figures |= {f"AR{most}": recall[..., ALL, place] for place, most in enumerate((1, 10, 100))}
    figures |= {f"AR_{name}": recall[..., size, -1] for name, size in sizes.items()}
    for number, name in enumerate(classes):
        figures |= {f"{name}/AP": precision[..., number, ALL], f"{name}/AP50": precision[0, :, number, ALL]}
    return {"AP": 0.0, "AP50": 0.0} | measured(figures)


def image_ranks(truths: Sequence[Truth]) -> np.ndarray:
    """Equal scores are ranked by image id, so the order of the ids is kept."""
    ids = [truth.image_id for truth in truths if type(truth.image_id) is int]
    return np.argsort(np.argsort(ids, kind="stable")) if len(ids) == len(truths) else np.arange(len(truths))


def measured(figures: dict[str, np.ndarray]) -> dict[str, float]:
    """The mean of each. COCO marks what it had no ground truth for with -1."""
    return {name: float(values[values > -1].mean()) for name, values in figures.items() if (values > -1).any()}


def xywh(corners: np.ndarray) -> np.ndarray:
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def precisions(evaluation: hotcoco.COCOeval, metric: str, numbers: dict[str, int]) -> dict[str, float]:
    """Runs the evaluation. Gives its AP under that name: overall, at 50 and 75, and for each class by its number."""
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., ALL, -1]
    figures = {metric: precision, f"{metric}50": precision[0], f"{metric}75": precision[5]}
    return measured(figures | {f"{name}/{metric}": precision[..., n - 1] for name, n in numbers.items()})
