"""What it costs to ship the last weights, as a run with one held-out split does, in place of the best on that split.

Training is the same either way. So one run gives both, and photos that neither has seen score them.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import torch
from common import print_table, run_ours

NO_BUNDLE = "PIPELINE.DEPLOY.AFTER_TRAIN", "false"


def with_test_split(data: Path, copy: Path) -> Path:
    """Class folders in which a quarter of the training photos become the test."""
    if not copy.exists():
        shutil.copytree(data, copy, copy_function=shutil.copyfile)
        for photo in sorted(copy.glob("train/*/*"))[::4]:
            (copy / "test" / photo.parent.name).mkdir(parents=True, exist_ok=True)
            photo.rename(copy / "test" / photo.parent.name / photo.name)
    return copy


def best_and_last(data: Path, folder: Path, metric: str, *opts: object) -> list[float]:
    if not (folder / "eval/metrics.json").exists():
        run_ours("train", data, "--output", folder, "--resume", "--opts", *NO_BUNDLE, *opts)
    newest = max(folder.glob("snapshots/*_[0-9]*.pth"), key=lambda path: path.stat().st_mtime)
    last = folder.with_name(f"{folder.name}-last")
    last.mkdir(exist_ok=True)
    torch.save(torch.load(newest) | {"chosen": "ema"}, last / "last.pth")
    run_ours("test", data, "--output", last, "--weights", last / "last.pth")
    return [json.loads((run / "eval/metrics.json").read_text())[metric] for run in (folder, last)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds ships and trashnet")
    parser.add_argument("output", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    trashnet = with_test_split(args.data / "trashnet", args.output / "trashnet-data")
    cases = {
        "ships": (args.data / "ships", "AP"),
        "trashnet": (trashnet, "top1", "PIPELINE.DATA.INPUT_SIZE", "[128,128]"),
    }
    rows = []
    for name, (data, metric, *opts) in cases.items():
        folders = [args.output / f"{name}-{seed}" for seed in range(args.seeds)]
        scores = [best_and_last(data, folder, metric, "PIPELINE.SEED", n, *opts) for n, folder in enumerate(folders)]
        rows.append([f"{name}, {metric}", *np.mean(scores, 0).tolist(), np.diff(scores).ravel().round(4).tolist()])
    print_table(["", "the best on val", "the last", "the difference, for each seed"], rows)


if __name__ == "__main__":
    main()
