"""COCO's AP for keypoints, by OKS."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from pipeline.geometry import box_area
from pipeline.tasks.boxes.coco import image_ranks, precisions, xywh
from pipeline.tasks.keypoints.decoder import oks_sigmas
from pipeline.types import Prediction, Truth

__all__ = ["keypoint_metrics"]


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
