"""A detector of transformers, such as D-FINE, RT-DETR or DETR, with the library's own network and loss."""

from collections.abc import Mapping, Sequence

import torch
from easydict import EasyDict
from torch import Tensor, nn

from pipeline import UsageError
from pipeline.networks.hub import build_detector, find_backbones, find_class_tensors

# How such a model is fine-tuned, where the user sets nothing else. Attention needs gentle steps.
RECIPE = {
    "TRAIN.OPTIMIZER": "adamw",
    "TRAIN.LEARNING_RATE": 3e-5,
    "TRAIN.AMP": "off",  # bf16 is too coarse for its positions and boxes
    "TRAIN.MIN_LR": 1e-6,
    "TRAIN.WEIGHT_DECAY": 1e-4,
    "TRAIN.CLIP_GRAD": 0.1,
    "TRAIN.BATCH_SIZE": 4,
    "TRAIN.END_EPOCH": 20,
    "TRAIN.EVAL_INTERVAL": 2,
    "TRAIN.FIND_UNUSED_PARAMETERS": True,
    "TEST.BATCH_SIZE": 2,
    "AUGMENT.MOSAIC": 0.0,
    "AUGMENT.SCALE": 0.25,
    "PREDICT.SCORE_THRESHOLD": 0.5,
    "DEPLOY.TARGETS": ["onnxruntime"],
}


class HubDetector(nn.Module):
    """Returns each query's box, as centre and size in shares of the input, and its value for each class.

    The values are logits or, where a softmax picks one class, logarithms of the scores. Given the targets as `meta`
    while training, it returns the loss.
    """

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        if not (cfg.ARCHITECTURE and cfg.HEAD_CLASSES):
            raise UsageError("a transformers detector comes from its own files: give --weights hf://OWNER/NAME")
        self.architecture, self.head_classes = cfg.ARCHITECTURE, list(cfg.HEAD_CLASSES)
        self.is_exclusive = cfg.OUTPUT == "exclusive_queries"
        self.net = build_detector(self.architecture, len(self.head_classes))
        self.output_ids = list(range(len(self.head_classes)))

    @staticmethod
    def recipe(cfg: EasyDict) -> dict[str, object]:
        """Return values for keys under PIPELINE, given the MODEL section."""
        recipe = dict(RECIPE)
        if cfg.ARCHITECTURE:  # a few hundred photos would only spoil the backbone's features
            recipe["TRAIN.FREEZE"] = [f"net.{name}" for name in find_backbones(cfg.ARCHITECTURE)]
        if cfg.OUTPUT == "exclusive_queries":  # a softmax is sure even of its mistakes
            recipe["PREDICT.SCORE_THRESHOLD"] = 0.8
        return recipe

    def select_classes(self, classes: Sequence[str]) -> None:
        """Give only those classes. The head stays whole, since a softmax over fewer would give other scores."""
        self.output_ids = list(map(self.head_classes.index, classes))

    def forward(self, images: Tensor, meta: object = None) -> list[Tensor] | dict[str, Tensor]:
        if self.training and isinstance(meta, Tensor):
            return self.losses(images, meta)
        output = self.net(pixel_values=images)
        logits = output.logits.log_softmax(-1) if self.is_exclusive else output.logits
        gives_all = self.output_ids == list(range(len(self.head_classes)))
        return [output.pred_boxes, logits[..., : len(self.output_ids)] if gives_all else logits[..., self.output_ids]]

    def losses(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return the library's loss. `targets` have rows of class id, x1, y1, x2, y2; a negative id is no object."""
        size, labels = targets.new_tensor(images.shape[:1:-1]), []
        for padded in targets:
            rows = padded[padded[:, 0] >= 0]
            start, end = rows[:, 1:3] / size, rows[:, 3:5] / size
            labels.append({"class_labels": rows[:, 0].long(), "boxes": torch.cat([(start + end) / 2, end - start], 1)})
        return {"queries": self.net(pixel_values=images, labels=labels).loss}

    def remap_class_rows(self, weights: Mapping[str, Tensor], old_classes: Sequence[str]) -> dict[str, Tensor]:
        """Return the weights fitted to this model. A class keeps its rows by name, and "no object" its own."""
        state, remapped, classes = self.state_dict(), dict(weights), self.head_classes
        shared = [name for name in classes if name in old_classes]
        for key in (f"net.{name}" for name in find_class_tensors(self.architecture, len(classes))):
            if key in weights and weights[key].shape[1:] == state[key].shape[1:]:
                rows = remapped[key] = state[key].cpu().clone()
                rows[list(map(classes.index, shared))] = weights[key][list(map(old_classes.index, shared))]
                rows[len(classes) :] = weights[key][len(old_classes) :]
        return remapped
