"""One stage of pretraining. README.md has the commands."""

from typing import Any

from torch.nn import functional as F

from pipeline import Key, parse_args
from pipeline.tasks import Detection

UNKNOWN_SHIFT = -15.0


class Pretraining(Detection):
    def load_default_model_cfg(self) -> dict[str, Any]:
        return {
            **super().load_default_model_cfg(),
            "PHOTO_SIDE": Key(192, "A photo's long side before it is zoomed.", low=32),
        }

    def loss(self, data: Any, output: Any) -> None:
        # A class that a photo was not labelled for is neither there nor absent: so low a logit has no loss.
        unknown = F.pad(~data[2].to(self.device), (4, 0))[:, :, None, None]
        super().loss(data, [level + unknown * UNKNOWN_SHIFT for level in output])


if __name__ == "__main__":
    Pretraining(parse_args())
