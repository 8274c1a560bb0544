"""What the grouping of related photos finds, and what it costs."""

import argparse
import os
import re
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from common import peak_gib, print_table

from pipeline import read_image
from pipeline.config.load import default_config
from pipeline.dataset.upright_boxes import BoxDataset

FOOTAGE, STILLS = ("cows", "aerial", "camvid"), ("bccd", "trashnet", "bottle")
MAX_FRAME_STEP = 50  # between the numbers of two neighbouring frames
SEEDS = 10


def list_photos(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.jpg") if not re.search("mask|ground_truth", str(path)))


def as_dataset(root: Path, photos: dict[str, bytes]) -> Path:
    """A YOLO dataset with no splits. Its labels don't matter."""
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "classes.txt").write_text("thing")
    for name, content in photos.items():
        (root / "images" / name).write_bytes(content)
        (root / "labels" / name).with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.2")
    return root


def open_dataset(root: Path, seed: int = 0) -> BoxDataset:
    cfg = default_config()
    cfg.PIPELINE.SEED, cfg.PIPELINE.TRAIN.RESULTS_ROOT = seed, str(root / "no-results")
    return BoxDataset(str(root), True, cfg)


def neighbouring_frames(photos: list[Path]) -> list[tuple[int, int]]:
    """The photos that follow each other in a clip, by their own names."""
    parts = (re.fullmatch(r"(.*?)(\d+)", path.stem).groups() for path in photos)
    frames = sorted((clip, int(number), index) for index, (clip, number) in enumerate(parts))
    return [(a[2], b[2]) for a, b in pairwise(frames) if a[0] == b[0] and b[1] - a[1] < MAX_FRAME_STEP]


def measure_split(folder: Path, scratch: Path, shuffle: bool) -> list[object]:
    photos = list_photos(folder)
    numbers = np.random.default_rng(0).permutation(len(photos))
    shuffle = shuffle or len({path.name for path in photos}) < len(photos)  # names that repeat can't share a folder
    names = [f"{n:04}.jpg" if shuffle else path.name for n, path in zip(numbers, photos, strict=True)]
    root = as_dataset(scratch, {name: path.read_bytes() for name, path in zip(names, photos, strict=True)})
    sizes = np.bincount(open_dataset(root).view("all", False).grouping().groups)
    row: list[object] = [folder.name, "shuffled" if shuffle else "own", len(photos), len(sizes), int(sizes.max())]
    if folder.name not in FOOTAGE:
        return [*row, "", "", ""]
    pairs, leaks, gaps = np.array(neighbouring_frames(photos)), [], []
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    for seed in range(SEEDS):
        split = open_dataset(root, seed).survey.made_split
        is_val, is_train = (np.isin([f"images/{name}" for name in names], split[side]) for side in ("val", "train"))
        leaks.append(len(set(pairs[is_val[pairs[:, 0]] & is_train[pairs[:, 1]], 0])) / is_val.sum())
        gaps.append(len(split.get("gap", ())) / len(photos))
    return [*row, f"{np.mean(leaks):.1%}", f"{max(leaks):.1%}", f"{np.mean(gaps):.0%}"]


def measure_time(data: Path, root: Path, count: int) -> list[object]:
    """Photos of 640x480, each a mosaic of crops from four real ones, so that no two are alike."""
    if not root.exists():
        random, sources = np.random.default_rng(0), [cv2.imread(str(path)) for path in list_photos(data / "voc100")]
        sources = [cv2.resize(source, (560, 420)) for source in sources]
        for number in range(count):
            picks = random.integers(0, [len(sources), 180, 240], (4, 3))
            crops = [sources[n][y : y + 240, x : x + 320] for n, y, x in picks]
            mosaic = cv2.vconcat([cv2.hconcat(crops[:2]), cv2.hconcat(crops[2:])])
            as_dataset(
                root, {f"{number}.jpg": cv2.imencode(".jpg", mosaic, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()}
            )
    whole, seconds = BoxDataset.inspect(str(root), config_with_all_held_out(), "headers").view("all", False), []
    again = BoxDataset.inspect(str(root), config_with_all_held_out(), "headers").view("all", False)
    for work in (lambda: [read_image(whole.source(n)).shape for n in range(count)], whole.grouping, again.grouping):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return [count, *seconds, seconds[1] / seconds[0], peak_gib()]


def config_with_all_held_out() -> object:
    """With no training split to be found, opening the data makes no split, and so doesn't group it yet."""
    cfg = default_config()
    cfg.PIPELINE.DATA.TRAIN_SPLIT = "none"
    return cfg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder that holds {', '.join(FOOTAGE + STILLS)} and voc100")
    parser.add_argument("--time", type=Path, metavar="FOLDER", help="instead, time it on photos that are made there")
    parser.add_argument("--count", type=int, default=120_000)
    args = parser.parse_args()
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EDGEPIPE_CACHE"] = scratch
        if args.time:
            header = ["photos", "reading, s", "grouping, s", "from the cache, s", "grouping over reading", "peak GiB"]
            print_table(header, [measure_time(args.data, args.time, args.count)])
            return
        cases = [(name, shuffle) for name in FOOTAGE for shuffle in (False, True)] + [(name, False) for name in STILLS]
        rows = (measure_split(args.data / name, Path(scratch, f"{name}{flag}"), flag) for name, flag in cases)
        print_table(["data", "names", "photos", "groups", "largest", "leaked", "at worst", "in the gap"], rows)


if __name__ == "__main__":
    main()
