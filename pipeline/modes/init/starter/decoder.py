"""What the model's outputs mean. The bundle gets a copy of this file, so it may import only numpy and OpenCV."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np


@dataclass
class Disc:
    threshold: float  # the fields go into the manifest

    def decode(self, outputs: list[np.ndarray], frame: Any) -> dict[str, Any]:
        """Return one photo's answer. `outputs` are in the model's order, with no batch axis."""
        centre, filled = outputs
        x, y = frame.to_photo(centre * frame.input_size[::-1]).tolist()
        return {"centre": [x, y], "filled": bool(1 / (1 + np.exp(-filled[0])) > self.threshold)}

    def agreement(self, one: dict[str, Any], other: dict[str, Any]) -> bool:
        """Return whether two answers say the same. The proof asks this of PyTorch's and the bundle's."""
        return one["filled"] == other["filled"] and np.hypot(*np.subtract(one["centre"], other["centre"])) < 1

    def draw(self, image: np.ndarray, answer: dict[str, Any]) -> np.ndarray:
        x, y = map(round, answer["centre"])
        return cv2.circle(image, (x, y), max(3, len(image) // 60), (255, 0, 0), -1 if answer["filled"] else 1)
