"""The built-in tasks that --task names. Importing it loads no library."""

from typing import NamedTuple


class Builtin(NamedTuple):
    name: str  # its PIPELINE.MODEL.TASK
    class_name: str  # in pipeline.tasks
    config: str  # the shipped one, where there is no data to pick it by
    decodings: tuple[str, ...]  # the values of a manifest's `task` that it gives


BOX_DECODINGS = ("detection", "tiled_detection", "yolo_detection", "queries", "exclusive_queries")
TASKS = {
    "classes": Builtin("classification", "Classification", "imagefolder.yml", ("classification", "binary")),
    "tags": Builtin("tags", "Tags", "tags.yml", ("tags",)),
    "boxes": Builtin("detection", "Detection", "detection.yml", BOX_DECODINGS),
    "rotated": Builtin("rotated", "RotatedBoxes", "rotated.yml", ("rotated_boxes",)),
    "keypoints": Builtin("keypoints", "Keypoints", "pose.yml", ("keypoints",)),
    "masks": Builtin("segmentation", "Segmentation", "segment.yml", ("segmentation",)),
    "instances": Builtin("instances", "Instances", "instances.yml", ("instances",)),
    "anomaly": Builtin("anomaly", "Anomaly", "anomaly.yml", ("anomaly",)),
}
