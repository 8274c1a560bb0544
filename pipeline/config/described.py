"""The settings that follow from the description in an ONNX file of our own."""

from collections.abc import Mapping
from typing import Any

from pipeline.config.catalogue import TASKS
from pipeline.errors import UsageError

# The keys that some values of a manifest's `task` need.
VARIANTS: dict[str, dict[str, Any]] = {"binary": {"MODEL.BINARY": True}, "yolo_detection": {"MODEL.OUTPUT": "yolo"}}
VARIANTS |= {name: {"MODEL.OUTPUT": name} for name in ("queries", "exclusive_queries")}
KEYS = {
    "score_threshold": "PIPELINE.PREDICT.SCORE_THRESHOLD",
    "nms_iou": "PIPELINE.TEST.NMS_IOU",
    "max_detections": "PIPELINE.TEST.MAX_DETECTIONS",
    "tile": "PIPELINE.DATA.TILE",
    "points": "MODEL.POINTS",
}


def task_of(description: Mapping[str, Any]) -> str | None:
    """Its name for --task, if a built-in task decodes it from an image."""
    if not description or not description["preprocessing"]:
        return None
    return next((name for name, task in TASKS.items() if description["decoding"]["task"] in task.decodings), None)


def decoding_keys(description: Mapping[str, Any]) -> dict[str, Any]:
    decoding = description["decoding"]
    if decoding["task"] == "anomaly":
        return {"MODEL.THRESHOLD": decoding["score_threshold"]}
    keys = {key: decoding[field] for field, key in KEYS.items() if field in decoding}
    if {"score_threshold", "thresholds"} & decoding.keys():  # it was fitted already
        keys["PIPELINE.PREDICT.FIT_THRESHOLD"] = ""
    return keys | VARIANTS.get(decoding["task"], {})


def preprocessing_keys(description: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of Preprocess.from_config and Preprocess.spec."""
    spec = description["preprocessing"]
    try:
        order = -1 if spec["color"] == "BGR" else 1
        mean = [level / 255 for level in spec["mean"]][::order]
        std = [1 / (255 * scale) for scale in spec["scale"]][::order]
        keys = {"INPUT_SIZE": spec["shape"][:2], "RESIZE": spec["resize"], "CROP": spec["crop"]}
        keys |= {"COLOR_ORDER": spec["color"], "MEAN": (mean * 3)[:3], "STD": (std * 3)[:3]}
    except (LookupError, TypeError, ZeroDivisionError) as error:
        raise UsageError(f"the preprocessing in the ONNX file's metadata is damaged: {error!r}") from None
    return {f"PIPELINE.DATA.{key}": value for key, value in keys.items()}
