"""A task of your own: find a disc's centre, and say whether it is filled.

python task.py train --cfg task.yml
"""

from typing import Any

import numpy as np
from decoder import Disc
from torch import Tensor
from torch.nn import functional as F

from edgepipe import Pipeline, parse_args


class DiscCentres(Pipeline):
    def load_default_model_cfg(self) -> dict[str, int]:
        return {"WIDTH": 16}  # the keys of the MODEL section, with their defaults

    def loss(self, data: Any, output: dict[str, Tensor]) -> None:
        targets = {name: tensor.to(self.device) for name, tensor in data[1].items()}
        self.add_loss("centre", 5 * F.l1_loss(output["centre"], targets["centre"]))
        self.add_loss("filled", F.binary_cross_entropy_with_logits(output["filled"], targets["filled"]))

    def eval_step(self, data: Any, output: dict[str, Tensor]) -> None:
        height, width = self.pipe_cfg.DATA.INPUT_SIZE
        offsets = (output["centre"].cpu() - data[1]["centre"]).numpy() * [width, height]
        right = (output["filled"].cpu() > 0) == (data[1]["filled"] > 0)
        for offset, is_right in zip(offsets, right, strict=True):
            self.add_eval({"distance": float(np.hypot(*offset)), "right": bool(is_right)})

    def eval(self) -> None:
        rows = list(self.eval_table())
        self.add_metric("pixel_error", np.mean([row["distance"] for row in rows]))
        self.add_metric("accuracy", np.mean([row["right"] for row in rows]))

    def decoder(self) -> Disc:
        return Disc(threshold=0.5)


if __name__ == "__main__":
    DiscCentres(parse_args())
