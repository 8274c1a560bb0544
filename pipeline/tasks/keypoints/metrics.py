"""COCO's AP for keypoints, by OKS."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from pipeline.errors import UsageError
from pipeline.geometry import box_area
from pipeline.tasks.boxes.coco import image_ranks, precisions, xywh
from pipeline.types import Prediction, Truth

COCO_SIGMAS = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)  # in thousandths


def oks_sigmas(count: int, given: Sequence[float] = ()) -> list[float]:
    """The tolerance of each of that many points in COCO's OKS."""
    if given and len(given) != count:
        raise UsageError(f"MODEL.SIGMAS has {len(given)} values, but there are {count} keypoints")
    return list(given) or ([n / 1000 for n in COCO_SIGMAS] if count == len(COCO_SIGMAS) else [1 / count] * count)


def keypoint_metrics(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], sigmas: Sequence[float] = ()
) -> dict[str, float]:
    """An object's area is the one that its label states, else its box's. An object with no point is ignored."""
    numbers, wanted, found = {name: number for number, name in enumerate(classes, 1)}, list[dict](), []
    for image, truth, prediction in zip((image_ranks(truths) + 1).tolist(), truths, predictions, strict=True):
        areas = np.where(truth.detail("area") > 0, truth.detail("area"), box_area(truth.boxes))
        for label, box, points, size, crowd in zip(
            truth.labels, xywh(truth.boxes), truth.details["keypoints"], areas, truth.detail("crowd"), strict=True
        ):
            row = {"id": len(wanted) + 1, "image_id": image, "category_id": numbers.get(label), "iscrowd": int(crowd)}
            row |= {"bbox": box.tolist(), "area": float(size), "keypoints": points.ravel().tolist()}
            wanted += [row | {"num_keypoints": int((points[:, 2] > 0).sum())}] * (label in numbers)
        assert prediction.keypoints is not None
        for label, score, points in zip(
            prediction.labels, prediction.scores.tolist(), prediction.keypoints, strict=True
        ):
            found.append(
                {"image_id": image, "category_id": numbers[label], "score": score, "keypoints": points.ravel().tolist()}
            )
    nothing = {"keypoint_AP": 0.0, "keypoint_AP50": 0.0}
    if not (wanted and found):
        return nothing
    ground = hotcoco.COCO({
        "images": [{"id": number + 1, "width": 1, "height": 1} for number in range(len(truths))],
        "categories": [{"id": number, "name": name} for name, number in numbers.items()],
        "annotations": wanted,
    })  # fmt: skip
    evaluation = hotcoco.COCOeval(ground, ground.load_res(found), "keypoints")
    evaluation.params.kpt_oks_sigmas = oks_sigmas(truths[0].details["keypoints"].shape[1], sigmas)
    return nothing | precisions(evaluation, "keypoint_AP", numbers)
