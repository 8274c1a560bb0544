"""How many planted label faults the audit finds, beside cleanlab: python benchmarks/audit.py DATA_DIR [NAME...]

DATA_DIR holds tools and kitti. A tenth of the photos get one fault each, of the four kinds in turn. cleanlab, in an
environment of its own, ranks the very same held-out predictions. Finished audits are kept in the cache folder.
"""

import argparse
import json
import random
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import CACHE, HERE, peer_python, print_table, run_ours

from pipeline.geometry import box_iou
from pipeline.tasks import Detection

DATASETS = {"tools": "yolo.yml", "kitti": "kitti.yml"}
KINDS = ("missing", "wrong_class", "spurious", "bad_box")
SHARE = 0.1  # of the photos
CLEANLAB = ["cleanlab==2.7.1", "matplotlib"]


class Planted(NamedTuple):
    file: str
    kind: str
    boxes: list[list[float]]  # a row has found it if it names one of these: the faulty box, or the right one


def opened(config: str, data: Path) -> Any:
    return Detection.from_config(config, data=data).training_data().view("all", train=False)


def plant(truth: Any, kind: str, classes: list[str], chance: random.Random) -> Planted:
    """Changes the truth. A bad box is moved by 40 to 60% of a side, or is 1.5 to 1.8 times too large or small."""
    row = chance.choice([row for row, label in enumerate(truth.labels) if label in classes])
    box, limits = truth.boxes[row].copy(), np.tile(truth.size[::-1], 2)
    sides, faulty = box[2:] - box[:2], box
    if kind == "missing":
        truth.boxes = np.delete(truth.boxes, row, 0)
        del truth.labels[row]
    elif kind == "wrong_class":
        truth.labels[row] = chance.choice([name for name in classes if name != truth.labels[row]])
    elif kind == "spurious":
        while box_iou(truth.boxes, faulty).max() > 0.1:
            sides = sides * 0.98  # until there is room for it
            start = [chance.uniform(0, room) for room in limits[:2] - sides]
            box = faulty = np.array([*start, *(start + sides)])
        truth.boxes = np.vstack([truth.boxes, faulty])
        truth.labels.append(chance.choice(classes))
    else:
        while box_iou(box, faulty) > 0.5:
            shift = np.tile(sides * chance.choice([(1, 0), (-1, 0), (0, 1), (0, -1)]), 2) * chance.uniform(0.4, 0.6)
            growth = np.append(-sides, sides) / 2 * (chance.uniform(1.5, 1.8) ** chance.choice([1, -1]) - 1)
            faulty = (box + chance.choice([shift, growth])).clip(0, limits)
        truth.boxes[row] = faulty
    return Planted(truth.file, kind, [box.tolist(), faulty.tolist()])


def write_labels(root: Path, truth: Any, classes: list[str]) -> None:
    """In KITTI's form or YOLO's, as the photo's folder shows."""
    photo, rows = root / truth.file, []
    is_kitti = photo.parent.name == "image_2"
    for label, box in zip(truth.labels, truth.boxes, strict=True):
        start, end = box.reshape(2, 2) / truth.size[::-1]
        if is_kitti:
            rows.append([label, 0, 0, 0, *box, *[0] * 7])
        else:
            rows.append([classes.index(label), *(start + end) / 2, *(end - start)])
    file = photo.parents[1] / ("label_2" if is_kitti else "labels") / f"{photo.stem}.txt"
    file.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def with_faults(data: Path, config: str, copy: Path, seed: int) -> list[Planted]:
    shutil.copytree(data, copy, copy_function=shutil.copyfile, dirs_exist_ok=True)
    dataset, chance, planted = opened(config, data), random.Random(seed), []
    truths = [truth for truth in dataset.truths() if set(truth.labels) & set(dataset.classes)]
    for number, truth in enumerate(chance.sample(truths, round(SHARE * len(dataset)))):
        planted.append(plant(truth, KINDS[number % len(KINDS)], dataset.classes, chance))
        write_labels(copy, truth, dataset.classes)
    return planted


def by_cleanlab(folder: Path, config: str) -> dict[str, list[dict[str, Any]]]:
    dataset = opened(config, folder / "data")
    labels = [{"file": truth.file, "labels": truth.labels, "boxes": truth.boxes.tolist()} for truth in dataset.truths()]
    (folder / "labels.json").write_text(json.dumps({"classes": dataset.classes, "photos": labels}))
    files = [folder / "labels.json", folder / "run/audit/predictions.json"]
    return json.loads(subprocess.check_output([peer_python("cleanlab", CLEANLAB), HERE / "peer_cleanlab.py", *files]))


def found_among(planted: list[Planted], rows: list[dict[str, Any]]) -> list[Planted]:
    """Within twice as many rows as there are faults. A row without a box needs only to name the photo."""

    def names(row: dict[str, Any], fault: Planted) -> bool:
        if row["file"] != fault.file:
            return False
        return row["box"] is None or box_iou(np.array(fault.boxes), np.array(row["box"])).max() >= 0.5

    return [fault for fault in planted if any(names(row, fault) for row in rows[: 2 * len(planted)])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(DATASETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--epochs", type=int, default=100, help="of one training")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    table = []
    for name, seed in ((name, seed) for name in args.names for seed in args.seeds):
        folder, config = CACHE / "audit" / f"{name}-{args.epochs}-{seed}", DATASETS[name]
        planted = with_faults(args.data.resolve() / name, config, folder / "data", seed)
        if not (folder / "run/audit/faults.json").exists():
            flags = ["--cfg", config, "--data", folder / "data", "--output", folder / "run", *["--cuda"] * args.cuda]
            run_ours("audit", "--epochs", args.epochs, "--resume", *flags)
        rankings = {"edgepipe": json.loads((folder / "run/audit/faults.json").read_text())}
        rankings |= {} if args.no_peer else by_cleanlab(folder, config)
        for tool, rows in rankings.items():
            kinds = [fault.kind for fault in found_among(planted, rows)]
            table.append(
                [name, seed, tool, len(planted), len(kinds), len(kinds) / len(planted), *map(kinds.count, KINDS)]
            )
    print_table(["data", "seed", "ranked by", "planted", "found", "share", *KINDS], table)


if __name__ == "__main__":
    main()
