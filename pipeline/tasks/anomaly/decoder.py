"""The decoder of an anomaly map, and how it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, encode_png
from pipeline.tasks.anomaly.metrics import compute_metrics
from pipeline.tasks.decoder import Decoder, PredictedImage, Shapes
from pipeline.types import Answer, PostProcess, Save

# One scale for every picture: at each level of heat, its red, green, blue and opacity. The threshold is at 128.
HEAT_STOPS = (96, 127, 128, 160)
HEAT_COLOURS = np.array([(40, 90, 255, 0), (255, 220, 0, 110), (255, 90, 0, 140), (220, 0, 30, 170)])
PALETTE = np.stack([np.interp(range(256), HEAT_STOPS, channel) for channel in HEAT_COLOURS.T], 1).astype(np.uint8)
LABEL_COLOURS = {"good": (90, 210, 120), "defect": (220, 0, 30)}
UNUSABLE_COLOUR = (255, 190, 0)
TOLERANCE = 0.1  # how far two precisions' scores may lie apart, as a share of the threshold or of a higher score


def tint_heat(picture: Picture, answer: Answer) -> None:
    heat = Image.fromarray(answer["heat"]).resize(picture.image.size, Image.Resampling.BILINEAR)
    colours = Image.fromarray(PALETTE[np.asarray(heat)])
    picture.image.paste(colours, mask=colours)


def paint_heat(picture: Picture, answer: Answer) -> None:
    """Draw the heat map, a box around each anomalous region, and the label with the anomaly score."""
    if reason := answer.get("unusable"):  # its heat says nothing
        picture.write(2, 2, f"unusable: {reason}", UNUSABLE_COLOUR)
        return
    tint_heat(picture, answer)
    (label,) = answer["labels"]
    for box in np.reshape(answer["regions"], (-1, 4)) * picture.scale:
        picture.pen.rectangle(box.tolist(), outline=LABEL_COLOURS[label], width=2)
    picture.write(2, 2, f"{label} {answer['anomaly']:.2f}", LABEL_COLOURS[label])


@dataclass
class Heat(Decoder):
    """Decodes one map of anomaly scores. An answer has `good` or `defect`, its `anomaly`, `heat` and `regions`.

    A second output of shape (3, 1, 1) adds `unusable`. A value under 1 means dark, bright or blurred, in that order.

    Args:
        threshold: An image has a defect if any place of its map reaches this.
        oddest: For the report: the score and the name of the highest-scoring training images.
    """

    threshold: float
    oddest: Sequence[tuple[float, str]] = field(default=(), kw_only=True)

    classes = ("good", "defect")
    paint = staticmethod(paint_heat)
    metrics = staticmethod(compute_metrics)
    drawn_fields = ("heat",)
    rows_hold_answers = False

    def manifest_entry(self, shapes: Shapes, input_size: Sequence[int]) -> PostProcess:
        if len(shapes[0]) != 3 or shapes[0][0] != 1 or not self.threshold > 0:
            raise UsageError(f"the output must be (1, rows, columns), not {shapes[0]}, and the threshold above 0")
        return {"task": "anomaly", "classes": list(self.classes), "score_threshold": self.threshold}

    def agreement(self, one: Answer, other: Answer) -> float:
        """Return 1 if the scores are near, and the labels the same unless both scores all but touch the threshold."""
        first, second = one["anomaly"], other["anomaly"]
        tolerance = TOLERANCE * max(first, second, 1) if one["labels"] == other["labels"] else TOLERANCE / 2
        return float(abs(first - second) <= tolerance)

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> dict[str, Any]:
        if "heat" not in answer:
            return dict(answer)
        return {**answer, "heat": save(f"heat/{photo.stem}.png", encode_png(answer["heat"]))}
