"""anomalib's PatchCore on resnet18, timed beside a bundle. Runs in the peer's environment: DATA BUNDLE HEIGHT WIDTH

Its bank is a random tenth of the patches. Its own greedy choice is slow, and doesn't change a photo's time.
"""

import json
import runpy
import sys
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SHARE, TIMED_PHOTOS = 0.1, 40


@torch.no_grad()
def main(data: Path, bundle: Path, size: list[int]) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    infer = runpy.run_path(str(bundle / "infer.py"))
    peer = PatchcoreModel(["layer2", "layer3"], "resnet18")

    def run_peer(image: np.ndarray) -> torch.Tensor:
        pixels = (cv2.resize(image, size[::-1]) / np.float32(255) - MEAN) / STD
        return peer(torch.from_numpy(pixels).permute(2, 0, 1)[None])

    peer.train()
    patches = torch.cat([run_peer(infer["read_image"](file)) for file in sorted(data.glob("train/good/*"))])
    peer.memory_bank = patches[torch.randperm(len(patches))[: int(SHARE * len(patches))]]
    peer.eval()
    models = {"edgepipe": infer["Model"](bundle, 1), "peer": run_peer}
    times: dict[str, list[float]] = {name: [] for name in models}
    for image in map(infer["read_image"], sorted(data.glob("test/*/*"))[:TIMED_PHOTOS]):
        for name, model in models.items():
            start = time.perf_counter()
            model(image)
            times[name].append(1000 * (time.perf_counter() - start))
    print(json.dumps({name: median(own) for name, own in times.items()} | {"bank": peer.memory_bank.nbytes / 1e6}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), list(map(int, sys.argv[3:])))
