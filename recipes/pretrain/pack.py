"""Gather the public photos into one YOLO folder: python pack.py CLONES OUT

CLONES/<owner>+<name>/repo is a clone, bare or not, of each repository named below. Only photos and labels are read.
"""

import argparse
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

HERE = Path(__file__).parent
CLASSES = (HERE / "classes.txt").read_text().splitlines()
VOC_SPELLINGS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "pottedplant": "potted plant",
                 "diningtable": "dining table", "tvmonitor": "tv"}  # fmt: skip
COCO_LABELS = "insigh1/Interactive_ABCs_with_American_Sign_Language_using_Yolov5", "a10d7489", r"coco/labels/.*\d\.txt$"
COCO_PHOTOS = [
    ("nsimsiri/Image-Captioning", "41745f74", r"resized2014/.*jpg$"),
    ("minto5z/coco_yolo", "4715f5ca", r"^coco/images/.*jpg$"),
]
VOC = ["shashank790/cs190i-assgn1", "mini-kim0813/practiceTorch"]
TEST_PHOTOS, LONG_SIDE = 1000, 320
WEBP_QUALITY = 75  # of the training photos, which then take 190 MB

Photo = tuple[str, str, bytes, str]  # split, name, the file's bytes, and its YOLO rows


def list_files(clones: Path, repository: str, commit: str, pattern: str) -> dict[str, Callable[[], bytes]]:
    """Return the paths that match, each with a function that reads it."""
    git = ["git", "-C", str(clones / repository.replace("/", "+") / "repo")]
    reader = subprocess.Popen([*git, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def read(blob: str) -> bytes:
        reader.stdin.write(f"{blob}\n".encode())
        reader.stdin.flush()
        head = reader.stdout.readline().split()
        return reader.stdout.read(int(head[2]) + 1)[:-1] if len(head) == 3 else b""

    listing = subprocess.check_output([*git, "ls-tree", "-rz", commit], text=True)
    rows = (row.split("\t") for row in listing.split("\0") if row)
    return {path: partial(read, head.split()[2]) for head, path in rows if re.search(pattern, path, re.IGNORECASE)}


def read_coco(clones: Path) -> Iterator[Photo]:
    """Yield COCO's photos. The first of val2017's, by id, are kept aside for testing."""

    def image_id(path: str) -> int:
        return int(re.findall(r"\d+", path)[-1])

    labels = {image_id(path): read for path, read in list_files(clones, *COCO_LABELS).items()}
    files = [file for source in COCO_PHOTOS for file in list_files(clones, *source).items()]
    photos = {image_id(path): (path, read) for path, read in files}
    test_ids = sorted(n for n, (path, _) in photos.items() if n in labels and "val2017" in path)[:TEST_PHOTOS]
    for n, (_, read) in photos.items():
        if n in labels:
            yield "test" if n in test_ids else "train", f"coco_{n}", read(), labels[n]().decode()


def read_voc(clones: Path) -> Iterator[Photo]:
    for repository in VOC:
        files = list_files(clones, repository, "HEAD", r"^VOC2007/(JPEGImages|Annotations)/")
        for path in (path for path in files if path.endswith(".jpg")):
            xml = ElementTree.fromstring(files[f"VOC2007/Annotations/{Path(path).stem}.xml"]())
            size = np.array([float(xml.findtext(f"size/{side}")) for side in ("width", "height")])
            rows = ""
            for element in xml.findall("object"):
                name = element.findtext("name")
                corners = [float(element.findtext(f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax")]
                start, end = np.reshape(corners, (2, 2)) / size
                row = [CLASSES.index(VOC_SPELLINGS.get(name, name)), *(start + end) / 2, *(end - start)]
                rows += " ".join(f"{value:g}" for value in row) + "\n"
            yield "train", f"voc_{Path(path).stem}", files[path](), rows


def save(out: Path, split: str, name: str, data: bytes, rows: str) -> None:
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION  # as the labels were drawn
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None:
        return
    for folder in ("images", "labels"):
        (out / split / folder).mkdir(parents=True, exist_ok=True)
    if split == "train":
        scale = min(LONG_SIDE / max(image.shape[:2]), 1)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(out / split / "images" / f"{name}.webp"), image, [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY])
    else:
        (out / split / "images" / f"{name}.jpg").write_bytes(data)
    (out / split / "labels" / f"{name}.txt").write_text(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for source in (read_coco, read_voc):
        for photo in source(args.clones):
            save(args.out, *photo)
    shutil.copyfile(HERE / "classes.txt", args.out / "classes.txt")
