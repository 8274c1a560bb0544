"""Other forms of a dataset, made of links to its photos."""

import json
import random
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from pipeline.dataset.upright_boxes import BoxDataset

FEW = 30


def keep_few(data: Path, out: Path, seed: int) -> tuple[Path, Path]:
    """Return the data in its own format with only a few random training photos, and a folder of the others."""
    files = BoxDataset(str(data)).files()
    random.Random(seed).shuffle(files)
    return keep_only(data, out, {Path(file).stem for file in files[:FEW]})


def keep_only(data: Path, out: Path, kept_stems: Collection[str]) -> tuple[Path, Path]:
    """Likewise, with the training photos of those stems."""
    others = [data / file for file in BoxDataset(str(data)).files() if Path(file).stem not in kept_stems]
    stems = {photo.stem for photo in others}
    for photo in others:
        _link(out / "rest" / photo.name, photo)
    for file in (file for file in data.rglob("*") if file.is_file() and file.stem not in stems):
        to = out / "few" / file.relative_to(data)
        if "ImageSets" in file.parts:
            to.parent.mkdir(parents=True, exist_ok=True)
            to.write_text("".join(f"{stem}\n" for stem in file.read_text().split() if stem not in stems))
        else:
            _link(to, file)
    return out / "few", out / "rest"


def as_yolo(data: Path, out: Path, classes: Sequence[str] = ()) -> Path:
    """Return the boxes of those classes, or of all, in YOLO's format."""
    dataset = BoxDataset(str(data))
    classes, splits = list(classes or dataset.classes), list(dataset.survey.splits)
    for split in splits:
        (out / split / "labels").mkdir(parents=True, exist_ok=True)
        for truth in dataset.view(split, train=False).truths():
            _link(out / split / "images" / Path(truth.file).name, data / truth.file)
            ids = [classes.index(name) for name in truth.labels if name in classes]
            start, end = np.hsplit(truth.boxes[np.isin(truth.labels, classes)] / np.tile(truth.size[::-1], 2), 2)
            rows = np.column_stack([ids, (start + end) / 2, end - start])
            np.savetxt(out / split / "labels" / f"{Path(truth.file).stem}.txt", rows, "%g")
    folders = {split: f"{split}/images" for split in splits}
    (out / "data.yaml").write_text(json.dumps({**folders, "names": classes}))
    return out


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.symlink_to(target)
