from dataclasses import dataclass

import numpy as np


@dataclass
class Ripeness:
    names: list
    scale: float

    def decode(self, outputs, frame):
        centre = frame.to_photo(np.array([3.0, 2.0])).tolist()
        return {"name": self.names[outputs[0].argmax()], "margin": float(np.ptp(outputs[0])) * self.scale, "at": centre}
