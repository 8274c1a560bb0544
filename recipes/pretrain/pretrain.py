"""One stage of pretraining. README.md has the commands."""

from typing import Any

from torch.nn import functional as F

from pipeline import Key, parse_args
from pipeline.tasks import Detection

UNKNOWN_LOGIT = -20.0


class Pretraining(Detection):
    def load_default_model_cfg(self) -> dict[str, Any]:
        return {
            **super().load_default_model_cfg(),
            "IMITATION": Key(4.0, "The weight of the teacher's features in the loss; 0 needs no teacher.", low=0),
            "PHOTO_SIDE": Key(224, "A photo's long side before it is zoomed.", low=32),
        }

    def loss(self, data: Any, output: Any) -> None:
        *maps, guess = output
        # A class that a photo was not labelled for is neither there nor absent: a constant logit has no gradient.
        unknown = F.pad(~data[2]["known"].to(self.device), (4, 0))[:, :, None, None]
        super().loss(data, [level.masked_fill(unknown, UNKNOWN_LOGIT) for level in maps])
        if self.model_cfg.IMITATION:
            taught = F.normalize(data[2]["taught"].to(self.device), dim=3)
            likeness = (F.normalize(guess.permute(0, 2, 3, 1), dim=3) * taught).sum() / taught.square().sum()
            self.add_loss("imitation", self.model_cfg.IMITATION * (1 - likeness))


if __name__ == "__main__":
    Pretraining(parse_args())
