"""An inspector's answers: a verdict, a score, a heat map and the regions that are odd."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from PIL import Image

from pipeline.errors import UsageError
from pipeline.imaging.drawing import Picture, annotate, as_png
from pipeline.tasks.anomaly.metrics import metrics
from pipeline.tasks.decoder import Decoder, PredictedImage
from pipeline.types import Answer, Row, Save, Truth

NEAR = 0.1  # how far two precisions' scores may lie apart, as a share of the threshold or of a higher score
# One scale for every picture: at each level of heat, its red, green, blue and opacity. The threshold is at 128.
HEAT_LEVELS = (96, 127, 128, 160)
HEAT_COLOURS = np.array([(40, 90, 255, 0), (255, 220, 0, 110), (255, 90, 0, 140), (220, 0, 30, 170)])
PALETTE = np.stack([np.interp(range(256), HEAT_LEVELS, part) for part in HEAT_COLOURS.T], 1).astype(np.uint8)
VERDICT_COLOURS = {"good": (90, 210, 120), "defect": (220, 0, 30)}


def paint_heat(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    heat = Image.fromarray(answer["heat"]).resize(picture.image.size, Image.Resampling.BILINEAR)
    colours = Image.fromarray(PALETTE[np.asarray(heat)])
    picture.image.paste(colours, mask=colours)
    (verdict,) = answer["labels"]
    for box in np.reshape(answer["regions"], (-1, 4)) * picture.scale:
        picture.pen.rectangle(box.tolist(), outline=VERDICT_COLOURS[verdict], width=2)
    picture.write(2, 2, f"{verdict} {answer['anomaly']:.2f}", VERDICT_COLOURS[verdict])


def paint_defect(picture: Picture, answer: Answer, truth: Truth | None) -> None:
    if truth and truth.mask is not None:
        tint = Image.fromarray((truth.mask > 0) * np.uint8(70)).resize(picture.image.size)
        picture.image.paste("cyan", mask=tint)


@dataclass
class Heat(Decoder):
    """For one map of each place's oddness. A photo with a place that reaches `threshold` has a defect."""

    threshold: float
    _: KW_ONLY
    oddest: Sequence[tuple[float, str]] = ()  # for the report: the oddness and the name of some training photos

    classes = ("good", "defect")
    rows_hold_answers = False
    paint = staticmethod(paint_heat)

    def entry(self, dims: Sequence[Sequence[int]], input_size: Sequence[int]) -> dict[str, Any]:
        if len(dims[0]) != 3 or dims[0][0] != 1 or not self.threshold > 0:
            raise UsageError(f"the output must be (1, rows, columns), not {dims[0]}, and the threshold above 0")
        return {"task": "anomaly", "classes": list(self.classes), "score_threshold": self.threshold}

    def metrics(self, rows: Sequence[Row], cfg: Any) -> dict[str, float]:
        return metrics(rows, cfg)

    def agreement(self, one: Answer, other: Answer) -> float:
        """The scores must be near, and the verdicts the same unless both scores all but touch the threshold."""
        first, second = one["anomaly"], other["anomaly"]
        reach = NEAR * max(first, second, 1) if one["labels"] == other["labels"] else NEAR / 2
        return float(abs(first - second) <= reach)

    def draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        return annotate(paint_heat, image, answer, self.classes) if "heat" in answer else None

    def write(self, answer: Answer, photo: PredictedImage, save: Save) -> Answer:
        return (
            {**answer, "heat": save(f"heat/{photo.stem}.png", as_png(answer["heat"]))} if "heat" in answer else answer
        )
