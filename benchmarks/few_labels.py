"""What unlabelled photos add when only 30 are labelled: the rest of the training split serves as --unlabelled.

    python benchmarks/few_labels.py DATA_DIR

DATA_DIR holds ships, kitti and bccd. Finished runs are kept in the cache folder.
"""

import argparse
import random
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

from common import CACHE, print_table, train_ours

from pipeline.tasks import Detection

DATASETS = {"ships": "yolo.yml", "kitti": "kitti.yml", "bccd": "voc.yml"}
FEW, SEEDS = 30, 2
Scores = dict[str, dict[str, float]]  # each way of training, with its metrics


class Trial:
    """One dataset, with one seed, which also picks the labelled photos."""

    def __init__(self, root: Path, name: str, seed: int, epochs: int, cuda: bool) -> None:
        self.data, self.config = root / name, DATASETS[name]
        self.seed, self.epochs, self.cuda = seed, epochs, cuda
        self.folder = CACHE / "few_labels" / f"{name}-{epochs}-{seed}"
        dataset = Detection.from_config(self.config, data=self.data).training_data()
        photos = [self.data / truth.file for truth in dataset.truths()]
        random.Random(seed).shuffle(photos)
        self.rest = photos[FEW:]
        self.unlabelled = self.folder / "rest"
        for photo in self.rest:
            link(self.unlabelled / photo.name, photo)
        self.few = self.without("few", self.rest)

    def without(self, name: str, photos: Collection[Path]) -> Path:
        """The data in its own format, but with none of those photos."""
        copy, stems = self.folder / "data" / name, {photo.stem for photo in photos}
        for file in (file for file in self.data.rglob("*") if file.is_file() and file.stem not in stems):
            to = copy / file.relative_to(self.data)
            if "ImageSets" in file.parts:
                to.parent.mkdir(parents=True, exist_ok=True)
                to.write_text("".join(f"{stem}\n" for stem in file.read_text().split() if stem not in stems))
            else:
                link(to, file)
        return copy

    def train(self, name: str, data: Path, *opts: object) -> dict[str, float]:
        return train_ours(
            self.folder / name, self.config, data, self.epochs, "PIPELINE.SEED", self.seed, *opts, cuda=self.cuda
        )

    def with_unlabelled(self) -> Scores:
        taught = self.train("taught", self.few, "PIPELINE.DATA.UNLABELLED", self.unlabelled)
        return {
            f"{FEW} labelled": self.train("few", self.few),
            "as many steps as the next": self.train("longer", self.few, "PIPELINE.TRAIN.MAX_STEPS", taught["steps"]),
            "with the rest unlabelled": taught,
            "all labelled": self.train("all", self.data),
        }


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.symlink_to(target)


def rows_of(name: str, seeds: list[Scores]) -> list[list[object]]:
    rows = []
    for metric in (metric for metric in ("AP", "Car/AP") if metric in seeds[0][f"{FEW} labelled"]):
        for way in seeds[0]:
            values = [scores[way][metric] for scores in seeds]
            rows.append([name, metric, way, mean(values), ", ".join(f"{value:.3f}" for value in values)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(DATASETS))
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="trainings at a time")
    args = parser.parse_args()
    trial = partial(Trial, args.data.resolve(), epochs=args.epochs, cuda=args.cuda)
    trials = {name: [trial(name, seed) for seed in range(SEEDS)] for name in args.names}
    with ThreadPoolExecutor(args.jobs) as pool:
        found = {name: pool.map(Trial.with_unlabelled, own) for name, own in trials.items()}
    rows = [row for name, scores in found.items() for row in rows_of(name, list(scores))]
    print_table(["data", "metric", "training", "mean", "each seed"], rows)


if __name__ == "__main__":
    main()
