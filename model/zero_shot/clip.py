"""An open_clip model as an ordinary classifier: the image tower, then a fixed layer made from the class names."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from easydict import EasyDict
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline import UsageError


class ClipClassifier(nn.Module):
    def __init__(self, cfg: EasyDict) -> None:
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
                quick_gelu = bool(weights and open_clip.get_pretrained_cfg(name, weights).get("quick_gelu"))
                tag = None if ":" in name else weights
                clip = open_clip.create_model(name, tag, require_pretrained=True, force_quick_gelu=quick_gelu)
            self.tokenizer = open_clip.get_tokenizer(name)
        except Exception as error:  # the hub, its HTTP client and each file format have errors of their own
            cause = " ".join(str(error).split())[:400]
            raise UsageError(f"open_clip could not load {cfg.ARCH} with the weights {cfg.WEIGHTS}: {cause}") from None
        self.clip, self.templates = clip.eval(), cfg.TEMPLATES
        self.head = nn.Linear(1, 1, bias=False)  # until `set_classes`
        preset = clip.visual.preprocess_cfg
        self.preprocessing = {
            "INPUT_SIZE": [preset["size"]] * 2 if isinstance(preset["size"], int) else list(preset["size"]),
            "RESIZE": {"squash": "stretch", "longest": "letterbox"}.get(preset["resize_mode"], "crop"),
            "MEAN": list(preset["mean"]),
            "STD": list(preset["std"]),
        }

    @torch.no_grad()
    def set_classes(self, names: Sequence[str]) -> None:
        """Make the head from the mean text embedding of each class's prompts."""
        embeddings, device = [], self.clip.logit_scale.device
        for name in names:
            words = re.sub(r" #\d+$", "", name).replace("_", " ")  # "#2" only tells two classes of one name apart
            prompts = self.tokenizer([template.replace("{}", words) for template in self.templates])
            embeddings.append(self.clip.encode_text(prompts.to(device), normalize=True).mean(0))
        self.head.weight = nn.Parameter(F.normalize(torch.stack(embeddings)) * self.clip.logit_scale.exp())

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.clip.encode_image(images, normalize=True))
