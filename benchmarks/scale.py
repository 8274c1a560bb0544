"""Indexing and scoring at 12,000 and 120,000 images, and training on 12-megapixel photos against small ones."""

import contextlib
import io
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from common import in_child, peak_gib, print_table
from PIL import Image

from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.tasks import Detection

BOXES = 7


def make(root: Path, count: int, size: tuple[int, int] = (48, 64)) -> None:
    """The same labels in YOLO's and COCO's form, and results for them. The images are links to a few files."""
    random, (height, width) = np.random.default_rng(0), size
    for folder in ("val/images", "val/labels"):
        (root / folder).mkdir(parents=True)
    picture = cv2.imencode(".jpg", cv2.resize(random.integers(0, 255, (24, 32, 3), np.uint8), (width, height)))[1]
    images, annotations = [], []
    for number in range(count):
        file = root / f"val/images/{number}.jpg"
        os.link(file.with_stem(str(number - 1)), file) if number % 1000 else file.write_bytes(picture.tobytes())
        rows = [(n, *random.uniform(0.3, 0.7, 2).round(4).tolist(), 0.25, 0.25) for n in range(BOXES)]
        (root / f"val/labels/{number}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
        images.append({"id": number, "file_name": file.name, "width": width, "height": height})
        boxes = ((n, [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]) for n, x, y, w, h in rows)
        annotations += [
            {"image_id": number, "category_id": n, "bbox": box, "score": random.random()} for n, box in boxes
        ]
    categories = [{"id": n, "name": str(n)} for n in range(BOXES)]
    (root / "instances_val.json").write_text(
        json.dumps({"categories": categories, "images": images, "annotations": annotations})
    )
    (root / "classes.txt").write_text("".join(f"{n}\n" for n in range(BOXES)))
    (root / "results.json").write_text(json.dumps(annotations))


def worker_mb(dataset: Any) -> float:
    """The memory that a forked worker makes its own by reading every label."""
    read, write = os.pipe()
    if not (child := os.fork()):
        before = psutil.Process().memory_full_info().uss
        sum(len(truth.labels) for truth in dataset.truths())
        os.write(write, str((psutil.Process().memory_full_info().uss - before) / 2**20).encode())
        os._exit(0)
    os.waitpid(child, 0)
    return float(os.read(read, 99))


def measure(what: str, root: str) -> list[Any]:
    start = time.perf_counter()
    if what == "score":
        Detection.from_config("coco.yml", data=root, output=f"{root}-run").score(f"{root}/results.json")
        return [time.perf_counter() - start, peak_gib(), ""]
    dataset = {"index yolo": BoxDataset, "index coco": BoxDataset}[what](root, train=False)
    return [time.perf_counter() - start, peak_gib(), worker_mb(dataset)]


def bare_loop(root: Path, with_sizes: bool) -> float:
    """Seconds to parse each label file, and to open each image: for its first bytes, or with Pillow for its size."""
    start = time.perf_counter()
    for name in os.listdir(root / "val/images"):
        with open(f"{root}/val/images/{name}", "rb") as image, open(f"{root}/val/labels/{name[:-4]}.txt") as labels:
            _ = Image.open(image).size if with_sizes else image.read(4096)
            _ = [list(map(float, line.split())) for line in labels]
    return time.perf_counter() - start


def later_epochs(root: Path) -> float:
    """Seconds for the epochs after the first."""
    marks = []

    class Timed(Detection):
        def loss(self, data: Any, output: Any) -> None:
            marks.append(time.perf_counter())
            super().loss(data, output)

    opts = {"DATA.TRAIN_SPLIT": "val", "DATA.TEST_SPLIT": "val", "TRAIN.EVAL_INTERVAL": -1, "DEPLOY.AFTER_TRAIN": False}
    opts = {f"PIPELINE.{key}": value for key, value in opts.items()}
    with contextlib.redirect_stdout(io.StringIO()):
        Timed.from_config("yolo.yml", opts, data=root, output=f"{root}-run", epochs=8).train()
    return marks[-1] - marks[len(marks) // 8]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows, counts = [], (12_000, 120_000)
        for count in counts:
            make(Path(scratch, str(count)), count)
        os.sync()  # or the first reads would wait for these files to be written
        for what in ("index yolo", "index coco", "score"):
            small, large = (in_child(__file__, what, Path(scratch, str(count))) for count in counts)
            rows.append(
                [what, small[0], large[0], large[0] / small[0], small[1], large[1], large[1] / small[1], large[2]]
            )
        print_table(
            ["", "s, 12,000", "s, 120,000", "ratio", "GiB, 12,000", "GiB, 120,000", "ratio", "a worker's own MB"], rows
        )
        for how, with_sizes in (("reads each image's size with Pillow", True), ("only opens the images", False)):
            ratio = rows[0][2] / bare_loop(Path(scratch, str(counts[1])), with_sizes)
            print(f"Indexing YOLO labels takes {ratio:.2f} times as long as a bare loop that {how}.")
        make(Path(scratch, "small"), 48, (480, 640)), make(Path(scratch, "large"), 48, (3000, 4000))
        ratio = later_epochs(Path(scratch, "large")) / later_epochs(Path(scratch, "small"))
        print(f"After the first epoch, 12-megapixel photos take {ratio:.2f} times as long as 640x480 ones.")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
