"""Instance masks against YOLO11n-seg, or rotated boxes against YOLO11n-obb, at 320 pixels on one thread.

    python benchmarks/shapes.py instances TOOLS_DIR
    python benchmarks/shapes.py rotated AERIAL_DIR

Accuracy runs are kept in the cache folder. Speed and latency are measured each time.
"""

import argparse
import json
import shutil
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from common import CACHE, deploy_ours, print_table, train_ours, train_peer
from runners import in_turn, peer_from_photo

from pipeline import read_image
from pipeline.dataset.instances import InstanceDataset
from pipeline.dataset.rotated import RotatedDataset
from pipeline.deploy.infer import Model

# The dataset, the metrics, and the peer.
TASKS = {
    "instances": (InstanceDataset, ("mask_AP", "mask_AP50", "AP", "AP50"), "yolo11n-seg"),
    "rotated": (RotatedDataset, ("rotated_AP", "rotated_AP50", "AP", "AP50"), "yolo11n-obb"),
}
EPOCHS, TIMED_EPOCHS = 30, 1


def for_the_peer(data: Path, test: Any, to: Path) -> Path:
    """A copy of YOLO's polygons, since the peer writes beside the data; or else the corners as YOLO's rows."""
    if (data / "data.yaml").exists():
        shutil.copytree(data, to, copy_function=shutil.copyfile)
    else:
        for split in ("train", "val"):
            for kind in ("images", "labels"):
                (to / split / kind).mkdir(parents=True)
            for truth in test.view(split, train=False).truths():
                shutil.copyfile(data / truth.file, to / split / "images" / Path(truth.file).name)
                shares = (truth.details["corners"] / truth.size[::-1]).clip(0, 1).reshape(-1, 8)
                rows = np.column_stack([list(map(test.classes.index, truth.labels)), shares])
                np.savetxt(to / split / "labels" / f"{Path(truth.file).stem}.txt", rows, "%g")
    settings = {"path": str(to), "train": "train/images", "val": "val/images", "names": test.classes}
    (to / "data.yaml").write_text(json.dumps(settings))
    return to


def accuracy(task: str, data: Path, test: Any, folder: Path) -> None:
    plain = "yolo.yml" if (data / "data.yaml").exists() else "voc.yml"
    runs = {config: train_ours(folder / Path(config).stem, config, data, EPOCHS) for config in (f"{task}.yml", plain)}
    metrics = TASKS[task][1]
    print_table(["", *metrics], ([name, *(found.get(key, "") for key in metrics)] for name, found in runs.items()))


def speed(task: str, data: Path, test: Any, folder: Path) -> None:
    peer, timed = TASKS[task][2], folder / "timed"
    shutil.rmtree(timed, ignore_errors=True)
    costs = {
        "edgepipe": train_ours(timed / "ours", f"{task}.yml", data, TIMED_EPOCHS),
        peer: train_peer(timed / "peer", peer, for_the_peer(data, test, timed / "data"), TIMED_EPOCHS, "--no-answers"),
    }
    images = TIMED_EPOCHS * costs["edgepipe"]["images"]
    rates = {name: images / cost["cpu_seconds"] for name, cost in costs.items()}
    rows = ([name, rate, rate / rates[peer]] for name, rate in rates.items())
    print_table(["training", "images a processor second", "against the peer"], rows)


def latency(task: str, data: Path, test: Any, folder: Path) -> None:
    """The peer has hardly trained and finds nothing, which spares it the masks and the NMS that ours is timed with."""
    train_ours(folder / task, f"{task}.yml", data, EPOCHS)
    deploy_ours(folder / task, "fp16")
    models = [Model(folder / task / "deploy", 1), peer_from_photo(folder / "timed/peer", len(test.classes))]
    own, theirs = map(median, in_turn(models, [read_image(test.source(number)) for number in range(len(test))]))
    print_table(["photo to answer, ms", "the peer's", "ratio"], [[own, theirs, own / theirs]])


def main() -> None:
    parts = {"accuracy": accuracy, "speed": speed, "latency": latency}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts, help="latency needs an earlier run of speed")
    args = parser.parse_args()
    data = args.data.resolve()
    test = TASKS[args.task][0](str(data), train=False)
    for part in [args.only] if args.only else parts:
        parts[part](args.task, data, test, CACHE / args.task / data.name)


if __name__ == "__main__":
    main()
