"""Fine-tuning the packaged detector against training from scratch: python benchmarks/pretrained.py DATA_DIR [NAME...]

DATA_DIR holds ships, kitti and bccd; digits, with ten classes that look alike, are the demo's.
Finished runs are kept in the cache folder.
"""

import argparse
from pathlib import Path
from statistics import mean

from common import CACHE, SCRATCH, print_table, train_ours

# The config, the metric, and the epochs to train for.
DATASETS = {
    "ships": ("yolo.yml", "AP", (10, 30, 100)),
    "kitti": ("kitti.yml", "Car/AP", (10, 30)),
    "bccd": ("voc.yml", "AP", (30, 100)),
    "digits": ("demo.yml", "AP", (3, 12)),
}
STARTS = {"pretrained": (), "scratch": SCRATCH}


def scores(root: Path, name: str, epochs: int, start: str, seeds: int) -> list[float]:
    config, metric, _ = DATASETS[name]
    data = root if name == "digits" else root / name
    folders = {seed: CACHE / "pretrained" / f"{name}-{start}-{epochs}-{seed}" for seed in range(seeds)}
    runs = (train_ours(to, config, data, epochs, "PIPELINE.SEED", seed, *STARTS[start]) for seed, to in folders.items())
    return [run[metric] for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(DATASETS))
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=list(STARTS))
    parser.add_argument("--epochs", nargs="+", type=int, help="instead of each dataset's own")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    runs = [(name, n, start) for name in args.names for n in args.epochs or DATASETS[name][2] for start in args.starts]
    found = ((run, scores(args.data.resolve(), *run, args.seeds)) for run in runs)
    rows = [[*run, mean(seeds), ", ".join(f"{seed:.3f}" for seed in seeds)] for run, seeds in found]
    print_table(["data", "epochs", "start", "AP", "each seed"], rows)


if __name__ == "__main__":
    main()
