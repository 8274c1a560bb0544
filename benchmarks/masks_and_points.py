"""Segmentation against YOLO26n-sem, or keypoints against YOLO11n-pose, at 320 pixels on one thread.

    python benchmarks/masks_and_points.py masks CAMVID_DIR
    python benchmarks/masks_and_points.py points COWS_DIR

Accuracy runs are kept in the cache folder. Speed and latency are measured each time.
"""

import argparse
import json
import shutil
from pathlib import Path

import yaml
from common import CACHE, SCRATCH, deploy_ours, print_table, train_ours, train_peer
from runners import latencies

from pipeline import Prediction, read_image
from pipeline.dataset.keypoints import KeypointDataset
from pipeline.dataset.masks import MaskDataset
from pipeline.tasks.boxes.metrics import coco_metrics
from pipeline.tasks.keypoints.metrics import keypoint_metrics

# The config, the dataset, the metrics, the peer, and our epochs from each start.
TASKS = {
    "masks": ("segment.yml", MaskDataset, ("mIoU", "pixel_accuracy"), "yolo26n-sem", (30, 60)),
    "points": ("pose.yml", KeypointDataset, ("keypoint_AP", "AP"), "yolo11n-pose", (100, 100)),
}
STARTS = {"scratch": SCRATCH, "pretrained": ()}
TIMED_EPOCHS = 2


def for_the_peer(data: Path, to: Path, classes: list[str]) -> Path:
    """A copy, since the peer writes its caches beside the data."""
    if not to.exists():
        shutil.copytree(data, to, copy_function=shutil.copyfile)
        masks = {"train": "images/train", "val": "images/val", "masks_dir": "masks", "names": classes}
        settings = yaml.safe_load((data / "data.yaml").read_bytes()) if (data / "data.yaml").exists() else masks
        (to / "data.yaml").write_text(json.dumps(settings | {"path": str(to)}))
    return to


def peer_scores(folder: Path, test: KeypointDataset) -> dict[str, float]:
    items = json.loads((folder / "predictions.json").read_text())
    found, truths = {item["file"]: Prediction.from_json(item) for item in items}, list(test.truths())
    predictions = [found[Path(truth.file).name] for truth in truths]
    return coco_metrics(truths, predictions, test.classes) | keypoint_metrics(truths, predictions, test.classes)


def accuracy(task: str, data: Path, test: KeypointDataset, folder: Path) -> None:
    config, _, metrics, peer, lengths = TASKS[task]
    runs = {
        (f"edgepipe, {start}", epochs): train_ours(folder / f"{start}-{epochs}", config, data, epochs, *opts)
        for (start, opts), epochs in zip(STARTS.items(), lengths, strict=True)
    }
    if task == "points":
        train_peer(folder / "peer", peer, for_the_peer(data, folder / "data", test.classes), lengths[1])
        runs[f"{peer}, scratch", lengths[1]] = peer_scores(folder / "peer", test)
    print_table(["", "epochs", *metrics], ([*run, *map(found.get, metrics)] for run, found in runs.items()))


def speed(task: str, data: Path, test: KeypointDataset, folder: Path) -> None:
    config, _, _, peer, lengths = TASKS[task]
    shutil.rmtree(folder / "timed", ignore_errors=True)
    costs = {
        f"edgepipe, {start}": train_ours(folder / "timed" / start, config, data, TIMED_EPOCHS, *opts)
        for start, opts in STARTS.items()
    }
    copy = for_the_peer(data, folder / "data", test.classes)
    costs[peer] = train_peer(folder / "timed/peer", peer, copy, TIMED_EPOCHS)
    images = TIMED_EPOCHS * len(test.view("train", train=False))
    rows = (
        [name, images / cost["cpu_seconds"], costs[peer]["cpu_seconds"] / cost["cpu_seconds"]]
        for name, cost in costs.items()
    )
    print_table(["training", "images a processor second", "against the peer"], rows)

    ours = folder / f"pretrained-{lengths[1]}"
    train_ours(ours, config, data, lengths[1])
    int8 = deploy_ours(ours, "int8")["metric"]
    print(f"int8: {int8['name']} {int8['ncnn']:.4f}, against {int8['pytorch']:.4f}")
    deploy_ours(ours, "fp16")
    photos = [read_image(test.source(n)) for n in range(len(test))]
    times = latencies(ours / "deploy", {peer: folder / "timed/peer"}, photos)
    print_table(
        ["ncnn", "ms", "against the peer", "MB"], ([n, ms, ms / times[peer][0], mb] for n, (ms, mb) in times.items())
    )


def main() -> None:
    parts = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    data = args.data.resolve()
    test = TASKS[args.task][1](str(data), train=False)
    for part in [args.only] if args.only else parts:
        parts[part](args.task, data, test, CACHE / args.task / data.name)


if __name__ == "__main__":
    main()
