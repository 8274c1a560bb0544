"""What unlabelled photos add when only 30 are labelled: the rest of the training split serves as --unlabelled.

    python benchmarks/few_labels.py DATA_DIR YOLOX_NANO_ONNX [NAME...]

DATA_DIR holds ships and bccd. Finished runs are kept in the cache folder, where starts.py finds them too.
"""

import argparse
from pathlib import Path
from statistics import mean

from common import CACHE, print_table, train_ours
from subsets import keep_few

EPOCHS = 50
WAYS = ("packaged", "itself", "yolox", "teacher")


def train(data: Path, yolox: Path, way: str, seed: int) -> float:
    """Return the AP. The seed also picks the labelled photos."""

    def folder(name: str) -> Path:
        return CACHE / "starts" / f"{data.name}30-{name}-320-{seed}"

    few, rest = keep_few(data, CACHE / "starts" / f"{data.name}30-data-{seed}", seed)
    if way == "teacher":
        train(data, yolox, "yolox", seed)
    opts = {
        "packaged": (),
        "itself": ("DATA.UNLABELLED", rest),
        "yolox": ("TRAIN.FINE_TUNE_MODEL", yolox),
        "teacher": ("DATA.UNLABELLED", rest, "DATA.TEACHER", folder("yolox")),
    }[way]
    return train_ours(folder(way), "detection.yml", few, EPOCHS, "SEED", seed, *opts)["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("yolox", type=Path)
    parser.add_argument("names", nargs="*", default=["ships", "bccd"])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    rows = []
    for name, way in ((name, way) for name in args.names for way in args.ways):
        values = [train(args.data.resolve() / name, args.yolox.resolve(), way, seed) for seed in args.seeds]
        rows.append([name, way, mean(values), ", ".join(f"{value:.3f}" for value in values)])
    print_table(["data", "training", "AP", "each seed"], rows)


if __name__ == "__main__":
    main()
