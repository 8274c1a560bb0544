"""Save DINOv2's features of each training photo, for the detector to imitate: python teacher.py PHOTOS

They go to PHOTOS/.teacher/, as a small map of the main components. Photos that have theirs are passed over.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import Dinov2Model

from pipeline import Preprocess, image_size, read_image

TEACHER, PATCH, PATCHES = "facebook/dinov2-small", 14, 150  # about that many patches a photo, in its proportions
COMPONENTS, BATCH = 96, 16
NORMALISING = Preprocess((1, 1), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def grid(photo: Path) -> tuple[int, int]:
    height, width = image_size(photo, 100)
    rows = max(round((PATCHES * height / width) ** 0.5), 1)
    return rows, max(round(PATCHES / rows), 1)


@torch.inference_mode()
def features(model: Dinov2Model, photos: list[Path]) -> torch.Tensor:
    """(photos, rows, columns, channels), for photos of one grid."""
    rows, columns = grid(photos[0])
    size = columns * PATCH, rows * PATCH
    images = [NORMALISING.normalize(cv2.resize(read_image(p), size, interpolation=cv2.INTER_AREA)) for p in photos]
    tokens = model(torch.stack(images).to(model.device, model.dtype)).last_hidden_state[:, 1:]
    return tokens.float().cpu().unflatten(1, (rows, columns))


def main_axes(model: Dinov2Model, photos: list[Path], path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """The features' mean and main axes. They are kept, so that photos added later share them."""
    if not path.exists():
        sample = torch.cat([features(model, [photo]).flatten(0, 2) for photo in photos[:: len(photos) // 300 + 1]])
        torch.save((sample.mean(0), torch.linalg.eigh(sample.T.cov()).eigenvectors[:, -COMPONENTS:]), path)
    return torch.load(path, weights_only=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    root = parser.parse_args().photos
    out, photos = root / ".teacher", sorted((root / "train/images").iterdir())
    out.mkdir(exist_ok=True)
    model = Dinov2Model.from_pretrained(TEACHER, dtype=torch.bfloat16, use_kernels=False).eval()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    mean, axes = main_axes(model, photos, out / "axes.pth")
    alike = defaultdict(list)
    for photo in photos:
        if not (out / f"{photo.stem}.npy").exists():
            alike[grid(photo)].append(photo)
    for group in alike.values():
        for batch in (group[first : first + BATCH] for first in range(0, len(group), BATCH)):
            maps = torch.nn.functional.normalize((features(model, batch) - mean) @ axes, dim=3)
            for photo, feature_map in zip(batch, maps.half().numpy(), strict=True):
                np.save(out / f"{photo.stem}.npy", feature_map)
