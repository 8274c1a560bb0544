"""The names that the command line offers. Importing it loads no library, so that --help is quick."""

from argparse import Namespace

MODES = ("train", "test", "deploy", "predict", "check", "score", "throughput", "latency", "label", "audit")
TASK_NAMES = ("classes", "tags", "boxes", "rotated", "keypoints", "masks", "instances", "anomaly")
NCNN = "ncnn"
TARGETS = (NCNN, "onnxruntime", "openvino", "litert", "web")
PRECISIONS = ("fp32", "fp16", "int8")
DRAFT_FORMATS = ("yolo", "coco", "labelme")


class Arguments(Namespace):
    """What our own parser gives, in which every flag has our meaning."""


def listed_names(given: object) -> list[str]:
    """Return each name once, from a list or from names joined by commas."""
    words = given if isinstance(given, list | tuple) else str(given or "").split(",")
    return list(dict.fromkeys(filter(None, (str(word).strip() for word in words))))
