"""Tiles on large mosaics against the single photos: python benchmarks/tiles.py SHIPS_DIR [--epochs N]

Each split's photos are laid side by side at their own size, so both runs learn from, and are tested on, the same ships.
"""

import argparse
import json
import sys
from pathlib import Path

import cv2
import numpy as np
from common import CACHE, deploy_ours, in_child, peak_gib, print_table, train_ours

from pipeline import load, read_image
from pipeline.dataset.upright_boxes import BoxDataset

WIDTH, HEIGHT = 4000, 3200


def write_mosaics(photos: BoxDataset, folder: Path) -> None:
    """Row by row. A mosaic is cut to the rows that it fills."""
    pages, x, y, tallest = [(np.full((HEIGHT, WIDTH, 3), 114, np.uint8), [], [0])], 0, 0, 0
    for index, truth in enumerate(photos.truths()):
        height, width = truth.size
        if x + width > WIDTH:
            x, y, tallest = 0, y + tallest, 0
        if y + height > HEIGHT:
            pages.append((np.full_like(pages[0][0], 114), [], [0]))
            x, y, tallest = 0, 0, 0
        pixels, boxes, bottoms = pages[-1]
        pixels[y : y + height, x : x + width] = read_image(photos.source(index))
        boxes += list(truth.boxes + [x, y, x, y])
        bottoms.append(y + height)
        x, tallest = x + width, max(tallest, height)
    folder.mkdir(parents=True, exist_ok=True)
    for number, (pixels, boxes, bottoms) in enumerate(pages):
        cv2.imwrite(str(folder / f"{folder.name}{number}.png"), pixels[: max(bottoms), :, ::-1])
        corners = np.array(boxes) / np.tile([WIDTH, max(bottoms)], 2)
        rows = np.column_stack(
            [0 * corners[:, 0], (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
        )
        np.savetxt(folder / f"{folder.name}{number}.txt", rows, "%g")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a YOLO folder of one class")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--tile", type=int, default=320)
    args = parser.parse_args()
    data, folder = args.data.resolve(), CACHE / "tiles"
    for split in ("train", "val", "test"):
        write_mosaics(BoxDataset(str(data), False, split=split), folder / "data" / split)
    single = train_ours(CACHE / f"pretrained/{data.name}-pretrained-{args.epochs}-0", "yolo.yml", data, args.epochs)
    run, tile = folder / f"{args.tile}-{args.epochs}", f"[{args.tile},{args.tile}]"
    tiled = train_ours(run, "yolo.yml", folder / "data", args.epochs, "PIPELINE.DATA.TILE", tile)
    print_table(
        ["", "AP50", "AP"], ([name, m["AP50"], m["AP"]] for name, m in (("photos", single), ("mosaics", tiled)))
    )
    deploy_ours(run, "fp32")
    large = cv2.resize(cv2.imread(str(folder / "data/test/test0.png")), (8660, 5774))
    cv2.imwrite(str(folder / "large.jpg"), large)
    rows = [
        [name, in_child(__file__, "--peak", run / place, folder / "large.jpg", threads=1)]
        for name, place in (("load()", "."), ("the bundle", "deploy"))
    ]
    print_table(["a photo of 50 megapixels", "peak GiB"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peak"]:
        load(sys.argv[2])(sys.argv[3])
        print(json.dumps(peak_gib()))
    else:
        main()
