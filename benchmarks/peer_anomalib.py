"""anomalib's PatchCore on resnet18. Runs in its environment: DATA HEIGHT WIDTH, then `time BUNDLE` or `score DIR`

It is timed with its default bank, a tenth of the patches, which are drawn at random: its own greedy choice of so many
takes hours, and doesn't change a photo's time. It is scored with its greedy choice of a hundredth, as in its paper.
"""

import json
import runpy
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
TIMED_SHARE, SCORED_SHARE, TIMED_PHOTOS = 0.1, 0.01, 40
FALSE_ALARMS = 0.05


def read(file: Path) -> np.ndarray:
    return cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)


class Peer:
    def __init__(self, good: Sequence[Path], size: list[int]) -> None:
        self.model, self.size = PatchcoreModel(["layer2", "layer3"], "resnet18").train(), size
        self.patches = [self(read(file)) for file in good]
        self.model.eval()

    def __call__(self, image: np.ndarray) -> torch.Tensor:
        pixels = (cv2.resize(image, self.size[::-1]) / np.float32(255) - MEAN) / STD
        return self.model(torch.from_numpy(pixels).permute(2, 0, 1)[None])


def time_beside(bundle: Path, data: Path, size: list[int]) -> dict[str, float]:
    peer = Peer(sorted(data.glob("train/good/*")), size)
    patches = torch.cat(peer.patches)
    peer.model.memory_bank = patches[torch.randperm(len(patches))[: int(TIMED_SHARE * len(patches))]]
    models = {"edgepipe": runpy.run_path(str(bundle / "infer.py"))["Model"](bundle, 1), "peer": peer}
    times: dict[str, list[float]] = {name: [] for name in models}
    for image in map(read, sorted(data.glob("test/*/*"))[:TIMED_PHOTOS]):
        for name, model in models.items():
            start = time.perf_counter()
            model(image)
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: median(own) for name, own in times.items()} | {"bank": peer.model.memory_bank.nbytes / 1e6}


def score(folder: Path, data: Path, size: list[int]) -> dict[str, float]:
    """Return each photo's score over the threshold, which is set on every fourth training photo."""
    good = sorted(data.glob("train/good/*"))
    peer = Peer([file for file in good if file not in good[1::4]], size)
    peer.model.subsample_embedding(SCORED_SHARE)
    threshold = np.quantile(
        [float(peer(read(file)).pred_score) for file in good[1::4]], 1 - FALSE_ALARMS, method="higher"
    )
    return {str(file): float(peer(read(file)).pred_score) / threshold for file in sorted(folder.rglob("*.png"))}


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    cv2.setNumThreads(1)
    data, height, width, action, folder = sys.argv[1:]
    print(
        json.dumps({"time": time_beside, "score": score}[action](Path(folder), Path(data), [int(height), int(width)]))
    )
