"""Whether the reported figures hold: on random labels, and with a threshold for each class."""

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import print_table

from pipeline.tasks import Classification, Detection, Instances

NO_BUNDLE = {"PIPELINE.DEPLOY.AFTER_TRAIN": False}
SMALL = {"PIPELINE.DATA.INPUT_SIZE": [32, 32], "MODEL.ARCH": "test_resnet", "PIPELINE.TRAIN.PRETRAINED": False}
RUNS, PHOTOS = 10, 80
CASES = ("bccd", Detection, 6, (0, 1, 2)), ("tools", Instances, 10, (0,))  # with their epochs and seeds


def on_random_labels(folder: Path, seed: int) -> float:
    """The reported top-1 of two classes that have nothing to do with the photos, so that the truth is 0.5."""
    random = np.random.default_rng(seed)
    for number in range(PHOTOS):
        (path := folder / "data" / "ab"[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), cv2.resize(random.integers(30, 200, (4, 4, 3), np.uint8), (32, 32)))
    keys = NO_BUNDLE | SMALL | {"PIPELINE.TRAIN.BATCH_SIZE": 8}
    return Classification.from_config(None, keys, data=folder / "data", output=folder / "run").train()["top1"]


def mean_f1(folder: Path) -> float:
    classes = json.loads((folder / "eval/verdict.json").read_text())["classes"].values()
    return float(np.mean([2 * c["precision"] * c["recall"] / (c["precision"] + c["recall"] or 1) for c in classes]))


def shared_and_own(kind: type[Detection], data: Path, folder: Path, epochs: int, seed: int) -> list[float]:
    """The mean F1 over the classes on the test split, with the shared threshold and with each class's own."""
    flags = {"data": data, "task": kind.spec.name, "output": folder, "epochs": epochs}
    if not (folder / "snapshots").exists():
        kind.from_config(None, NO_BUNDLE | {"PIPELINE.SEED": seed}, **flags).train()
    # Another target has the thresholds fitted anew, and changes nothing for the best F1.
    task = kind.from_config(None, {"PIPELINE.PREDICT.FIT_TARGET": 0.5}, **flags)
    task.test()
    own = mean_f1(folder)
    kind.from_config(None, {"PIPELINE.PREDICT.SCORE_THRESHOLD": task.decoder().score_threshold}, **flags).test()
    return [mean_f1(folder), own]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds bccd and tools")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        figures = [on_random_labels(Path(scratch, str(seed)), seed) for seed in range(RUNS)]
        rows = [
            [name, seed, *shared_and_own(kind, args.data / name, args.output / f"{name}-{seed}", epochs, seed)]
            for name, kind, epochs, seeds in CASES
            for seed in seeds
        ]
    print_table(
        ["random labels: mean top-1", "its standard error"], [[np.mean(figures), np.std(figures, ddof=1) / RUNS**0.5]]
    )
    print_table(["mean F1", "seed", "one threshold", "one for each class"], rows)


if __name__ == "__main__":
    main()
