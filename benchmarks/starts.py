"""Which start, and which input, is the most accurate: python benchmarks/starts.py DATA_DIR YOLOX_NANO_ONNX [NAME...]

DATA_DIR holds ships, kitti, bccd, aerial, tools, cows and camvid. Finished runs are kept in the cache folder.
"""

import argparse
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from common import CACHE, SCRATCH, print_table, train_ours
from subsets import as_yolo, keep_few


class Dataset(NamedTuple):
    folder: str
    config: str = "detection.yml"
    metrics: tuple[str, ...] = ("AP",)
    epochs: int = 30


DATASETS = {
    "ships": Dataset("ships"),
    "ships30": Dataset("ships", epochs=50),  # of which 30 training photos are kept
    "cars": Dataset("kitti"),  # only its cars, in YOLO's format
    "bccd": Dataset("bccd"),
    "aerial": Dataset("aerial"),
    "tools": Dataset("tools", "instances.yml", ("AP", "mask_AP")),
    "cows": Dataset("cows", "pose.yml", ("AP", "keypoint_AP")),
    "camvid": Dataset("camvid", "segment.yml", ("mIoU",), epochs=10),
}
STARTS = ("scratch", "packaged", "yolox")
INPUTS = {"320": (), "chosen": ("DATA.FIT_INPUT_SIZE", "yes")}


def train(root: Path, yolox: Path, name: str, start: str, size: str, seed: int) -> dict[str, float]:
    dataset, folder = DATASETS[name], CACHE / "starts" / f"{name}-{start}-{size}-{seed}"
    data = root / dataset.folder
    if name == "ships30":
        data, _ = keep_few(data, CACHE / "starts" / f"ships30-data-{seed}", seed)
    elif name == "cars":
        data = as_yolo(data, CACHE / "starts" / "cars-data", ["Car"])
    opts = {"scratch": SCRATCH, "packaged": (), "yolox": ("TRAIN.FINE_TUNE_MODEL", yolox)}[start]
    return train_ours(folder, dataset.config, data, dataset.epochs, "SEED", seed, *opts, *INPUTS[size])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("yolox", type=Path)
    parser.add_argument("names", nargs="*", default=list(DATASETS))
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=STARTS)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    rows = []
    for trial in ((name, start, size) for name in args.names for start in args.starts for size in args.inputs):
        runs = [train(args.data.resolve(), args.yolox.resolve(), *trial, seed) for seed in args.seeds]
        minutes = mean(run["cpu_seconds"] for run in runs) / 60
        for metric in DATASETS[trial[0]].metrics:
            values = [run[metric] for run in runs]
            rows.append([*trial, metric, mean(values), ", ".join(f"{value:.3f}" for value in values), minutes])
    print_table(["data", "start", "input", "metric", "mean", "each seed", "processor minutes"], rows)


if __name__ == "__main__":
    main()
