"""An open_clip model as an ordinary classifier: the image tower, then a fixed layer made from the class names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline import UsageError

__all__ = ["ClipClassifier"]


class ClipClassifier(nn.Module):
    def __init__(self, cfg: Any) -> None:
        super().__init__()
        try:
            import open_clip
        except ImportError:
            raise UsageError("zero-shot needs the `open_clip_torch` package: pip install open_clip_torch") from None
        name, weights = cfg.ARCH, str(Path(cfg.WEIGHTS).expanduser()) if cfg.WEIGHTS else None
        if name.endswith(".json"):
            open_clip.add_model_config(Path(name).expanduser())
            name = Path(name).stem
        try:
            if ":" in name and weights and Path(weights).is_file():  # open_clip would pass over the file
                clip = open_clip.create_model(name, load_weights=False, pretrained_text=False)
                open_clip.load_checkpoint(clip, weights)
            else:
                # OpenAI's weights were trained with QuickGELU, whatever the architecture's name says.
                quick = bool(weights and open_clip.get_pretrained_cfg(name, weights).get("quick_gelu"))
                tag = None if ":" in name else weights
                clip = open_clip.create_model(name, tag, require_pretrained=True, force_quick_gelu=quick)
            self.tokenizer = open_clip.get_tokenizer(name)
        except Exception as error:  # the hub, its HTTP client and each file format have errors of their own
            cause = " ".join(str(error).split())[:400]
            raise UsageError(f"open_clip could not load {cfg.ARCH} with the weights {cfg.WEIGHTS}: {cause}") from None
        self.clip, self.templates, self.head = clip.eval(), cfg.TEMPLATES, nn.Linear(1, 1, bias=False)
        known = clip.visual.preprocess_cfg
        self.preprocessing = {
            "INPUT_SIZE": [known["size"]] * 2 if isinstance(known["size"], int) else list(known["size"]),
            "RESIZE": {"squash": "stretch", "longest": "letterbox"}.get(known["resize_mode"], "crop"),
            "MEAN": list(known["mean"]),
            "STD": list(known["std"]),
        }

    @torch.no_grad()
    def set_classes(self, names: Sequence[str]) -> None:
        rows, device = [], self.clip.logit_scale.device
        for name in names:
            words = re.sub(r" #\d+$", "", name).replace("_", " ")  # "#2" only tells two classes of one name apart
            prompts = self.tokenizer([template.replace("{}", words) for template in self.templates])
            rows.append(self.clip.encode_text(prompts.to(device), normalize=True).mean(0))
        self.head.weight = nn.Parameter(F.normalize(torch.stack(rows)) * self.clip.logit_scale.exp())

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.clip.encode_image(images, normalize=True))
