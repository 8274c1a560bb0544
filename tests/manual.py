"""Reading the manual's examples, and the miniature files that they name."""

import re
import shlex
from typing import NamedTuple

import timm
import torch
from formats import write_labelled
from helpers import REPOSITORY, passing_frames, scenes, write, write_classes, write_video
from parts import part
from stand_ins import write_onnx
from yolos import write_tiny_yolo

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CONTRIBUTING.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
    *sorted(REPOSITORY.glob("recipes/*/README.md")),
]
FENCE = re.compile(r"^(?: *<!-- not run: (.+) -->\n)?( *)```(\w*)\n((?s:.*?))^\2```", re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str
    reason: str  # why it can't run, from the comment above it

    @property
    def file(self):
        """The path in the comment on its first line, if it is a file to save."""
        match = re.match(r"# ([\w/]+\.(?:py|yml))\n", self.text)
        return match and match[1]

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks(page):
    return [Block(language, text, reason) for reason, _, language, text in FENCE.findall(page.read_text())]


def inline_commands(page):
    """The commands in sentences and tables. One that is only `--opts ...` is completed."""
    spans = re.findall(r"`([^`]+)`", FENCE.sub("", page.read_text()))
    texts = [re.sub(r"^(?=--opts (?!KEY)\S)", "edgepipe train DIR ", span) for span in spans]
    return [shlex.split(text) for text in texts if re.match(r"(edgepipe|python|make)\s", text)]


def _parts(folder, count, defect=""):
    for number in range(count):
        write(folder / f"{number}.png", part(number + 100 * len(defect), defect)[0])


def _labelled(form):
    return lambda path: write_labelled(path, form, {"train": scenes(16), "val": scenes(4, seed=1)})


def _new_photos(folder):
    for number, (image, _) in enumerate(scenes(4, seed=2)):
        write(folder / f"{number}.jpg", image)


def _tiles(folder):
    for name, defect in (("gut", ""), ("Riss", "red"), ("Delle", "blue")):
        _parts(folder / name, 8, defect)


TRACK = "".join(f"{frame},1,{10 * frame},5,20,40,1,-1,-1,-1\n" for frame in range(1, 6))
INPUTS = {
    "my_export": _labelled("yolo"),
    "my_voc": _labelled("voc"),
    "my_photos": lambda path: write_classes(path, {"train": 2, "val": 1}),
    "new_photos": _new_photos,
    "my_good_parts": lambda path: _parts(path, 8),
    "tiles": _tiles,
    "photo.jpg": lambda path: write(path, next(scenes(1))[0]),
    "clip.mp4": lambda path: write_video(path, passing_frames(8)),
    "road.mp4": lambda path: write_video(path, [image for image, _ in scenes(12, seed=3)]),
    "people.mp4": lambda path: write_video(path, passing_frames(8)),
    "MOT15": lambda path: write(path / "train/walk/gt/gt.txt", TRACK),
    "my_tracks": lambda path: write(path / "walk.txt", TRACK),
    "features.onnx": lambda path: write_onnx(path, torch.nn.Conv2d(3, 2, 1), (1, 3, 8, 8)),
    "yolox_nano.onnx": lambda path: write_tiny_yolo(path, "yolox", ["person"]),
    "resnet.pth": lambda path: torch.save(timm.create_model("test_resnet").state_dict(), path),
}


def write_inputs(folder, text):
    """Writes the files and folders that the examples in a text name."""
    for name, write_input in INPUTS.items():
        if name in text:
            write_input(folder / name)
