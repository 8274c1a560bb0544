"""Whether 30 photos that `label --pick` chooses train as well as 30 random ones: python benchmarks/picking.py DATA_DIR

DATA_DIR holds ships, aerial and cows. Both choices are from the training split, and keep their true labels.
Finished runs are kept in the cache folder.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from common import CACHE, print_table, run_ours, train_ours
from subsets import FEW, as_yolo, keep_few, keep_only

EPOCHS = 50
NAMES = ("ships", "aerial", "cows")


def picked_data(data: Path, folder: Path, seed: int) -> Path:
    run_ours("label", data / "train/images", "--pick", FEW, "--output", folder / "drafts", "--opts", f"SEED={seed}")
    drafts = json.loads((folder / "drafts/label/coco/annotations/instances_default.json").read_text())
    return keep_only(data, folder, {Path(image["file_name"]).stem for image in drafts["images"]})[0]


def train(data: Path, way: str, seed: int) -> float:
    folder = CACHE / "picking" / f"{data.name}-{way}-{seed}"
    few = picked_data(data, folder, seed) if way == "picked" else keep_few(data, folder, seed)[0]
    return train_ours(folder / "run", "detection.yml", few, EPOCHS, "SEED", seed)["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    args = parser.parse_args()
    rows = []
    for name in args.names:
        data = as_yolo(args.data.resolve() / name, CACHE / "picking" / name)
        for way in ("random", "picked"):
            values = [train(data, way, seed) for seed in args.seeds]
            rows.append([name, way, mean(values), ", ".join(f"{value:.3f}" for value in values)])
    print_table(["data", "photos", "AP", "each seed"], rows)


if __name__ == "__main__":
    main()
