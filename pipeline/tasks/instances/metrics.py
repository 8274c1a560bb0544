"""The metrics of instances: COCO's AP for their masks, and for their boxes."""

from collections.abc import Sequence
from typing import Any

import hotcoco

from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.boxes.coco import OUTSIDE_EVERY_RANGE, image_ranks, precisions, xywh
from pipeline.tasks.rows import records
from pipeline.types import Prediction, Row, Truth


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    return instance_metrics(*records(rows, cfg)) | boxes.metrics(rows, cfg)


def instance_metrics(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]
) -> dict[str, float]:
    numbers = {name: number for number, name in enumerate(classes, 1)}
    images, wanted, found = [], list[dict[str, Any]](), []
    for image, truth, prediction in zip((image_ranks(truths) + 1).tolist(), truths, predictions, strict=True):
        images.append({"id": image, "height": truth.size[0], "width": truth.size[1]})
        for row in (row for row, label in enumerate(truth.labels) if label in numbers):
            ids = {"id": len(wanted) + 1, "image_id": image, "category_id": numbers[truth.labels[row]]}
            wanted.append(ids | _annotation(truth, row))
        for label, score, mask in zip(
            prediction.labels, prediction.scores, prediction.per_object["masks"], strict=True
        ):
            found.append(
                {"image_id": image, "category_id": numbers[label], "score": float(score), "segmentation": mask}
            )
    nothing = {"mask_AP": 0.0, "mask_AP50": 0.0}
    if not (wanted and found):
        return nothing
    categories = [{"id": number, "name": name} for name, number in numbers.items()]
    ground = hotcoco.COCO({"images": images, "categories": categories, "annotations": wanted})
    evaluation = hotcoco.COCOeval(ground, ground.load_res(found), "segm")
    return nothing | precisions(evaluation, "mask_AP", numbers)


def _annotation(truth: Truth, row: int) -> dict[str, Any]:
    return {
        "segmentation": {"size": list(truth.size), "counts": str(truth.details["masks"][row])},
        "bbox": xywh(truth.boxes[row : row + 1])[0].tolist(),
        "iscrowd": int(truth.detail("crowd")[row]),
        "area": OUTSIDE_EVERY_RANGE if truth.detail("difficult")[row] else 1.0,  # only the range of all is reported
    }
