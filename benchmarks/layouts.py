"""Our answers from each of Ultralytics' ONNX layouts, against its own: python benchmarks/layouts.py [MODEL...]

Each model is briefly trained on painted rods. Its files are kept in the cache folder.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import cv2
import hotcoco
import numpy as np
from common import CACHE, HERE, peer_python, print_table

from pipeline import load
from pipeline import main as edgepipe

MODELS = ("yolov10n", "yolo26n-seg", "yolo11n-pose", "yolo26n-obb", "rtdetr-resnet50")
SIZE, PHOTOS, EPOCHS = 96, 16, 40


def write_rods(root: Path, task: str) -> Path:
    random = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / "train" / folder).mkdir(parents=True, exist_ok=True)
    for number in range(PHOTOS):
        image, kind = random.integers(90, 130, (SIZE, SIZE, 3), np.uint8), number % 2
        corners = cv2.boxPoints((random.uniform(30, 66, 2), (48, 18), random.uniform(0, 180)))
        cv2.fillPoly(image, [corners.astype(int)], (230, 30, 230 * kind))
        shares, low, high = corners / SIZE, corners.min(0) / SIZE, corners.max(0) / SIZE
        values = shares.ravel() if task in ("seg", "obb") else [*(low + high) / 2, *high - low]
        points = [*shares[0], 2, *shares[2], 2] * (task == "pose")
        cv2.imwrite(str(root / f"train/images/{number}.png"), image)
        (root / f"train/labels/{number}.txt").write_text(" ".join(map(str, [kind, *values, *points])))
    settings = {"path": str(root), "train": "train/images", "val": "train/images", "names": ["blue", "pink"]}
    (root / "data.yaml").write_text(json.dumps(settings | ({"kpt_shape": [2, 3]} if task == "pose" else {})))
    return root


def differences(ours: dict[str, Any], theirs: dict[str, Any], row: int) -> list[float]:
    """Of their object's score, in percent, its coordinates, in pixels, and its mask, in pixels, from our nearest."""
    field = "corners" if "corners" in theirs else "boxes"
    wanted = np.array(theirs[field][row])
    if field == "boxes":  # it leaves RT-DETR's unclipped
        wanted = wanted.clip(0, SIZE)
    turns = [np.roll(wanted[::way], n, 0) for way in (1, -1) for n in range(4)] if field == "corners" else [wanted]
    gaps = [min(np.abs(own - turn).max() for turn in turns) for own in ours[field]]
    twin = int(np.argmin(np.where(np.equal(ours["labels"], theirs["labels"][row]), gaps, np.inf)))
    gap, other_pixels = gaps[twin], 0
    if "keypoints" in theirs:
        gap = max(gap, np.abs(np.clip(ours["keypoints"][twin], 0, SIZE) - theirs["keypoints"][row]).max())
    if "pixels" in theirs:
        other_pixels = (np.reshape(hotcoco.mask.decode(ours["masks"][twin]), (SIZE, -1)) != theirs["pixels"][row]).sum()
    return [100 * abs(ours["scores"][twin] / theirs["scores"][row] - 1), gap, other_pixels]


def compare(name: str) -> list[Any]:
    out = CACHE / "layouts" / name
    if not (out / "answers.json").exists():
        data, epochs = write_rods(out / "data", name.partition("-")[2]), 1 if "rtdetr" in name else EPOCHS
        command = [peer_python(), HERE / "peer_layouts.py", name, data, out, epochs, SIZE]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    file = out / "run/weights/last.onnx"
    model = load(file, opts={"PIPELINE.PREDICT.SCORE_THRESHOLD": 0.0009, "PIPELINE.TEST.MAX_DETECTIONS": 300})
    pairs = [(model(photo), theirs) for photo, theirs in json.loads((out / "answers.json").read_text()).items()]
    found = np.array([differences(*pair, row) for pair in pairs for row in range(len(pair[1]["labels"]))])
    is_same = (found[:, 0] < 0.1) & (found[:, 1] < 0.1)
    try:
        edgepipe(["deploy", "--weights", str(file), "--output", str(out / "ours")])
    except SystemExit:
        proven = "refused"
    else:
        proven = json.loads(next(out.glob("ours/deploy*/verification.json")).read_text())["runtime"]
    return [name, len(found), int(is_same.sum()), found[is_same, 2].mean(), proven]


if __name__ == "__main__":
    rows = list(map(compare, sys.argv[1:] or MODELS))
    print_table(
        ["model", "its answers", "ours within 0.1% and 0.1 pixels", "mask pixels that differ", "proven on"], rows
    )
