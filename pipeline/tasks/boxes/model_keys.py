"""The MODEL section of the detector, and the part of it that every task on its pyramid has."""

from pipeline.config.key import Key

SIZES = ("small", "large")

PYRAMID_KEYS = {
    "SIZE": Key("small", "The built-in model's size.", choices=SIZES),
    "BACKBONE": Key("", "A timm model to use as the backbone. '': the built-in one."),
    "NUM_CLASSES": Key(0, "Set from the classes.", low=0, inherit=False),
}
DETECTION_KEYS = PYRAMID_KEYS | {
    "OUTPUT": Key(
        "maps",
        "What the model returns. yolo: one table of centre, size and scores, as YOLOv8 and YOLO11 export. "
        "queries: boxes and logits, with no NMS. exclusive_queries: boxes and the logarithms of a softmax.",
        choices=("maps", "yolo", "queries", "exclusive_queries"),
    ),
    "ARCHITECTURE": Key("", "A transformers detector's config, as JSON. Set from --weights hf://OWNER/NAME."),
    "HEAD_CLASSES": Key([], "The classes of such a detector's head. Set likewise.", item=Key(""), inherit=False),
}
