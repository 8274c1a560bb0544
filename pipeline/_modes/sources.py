"""What --mode predict reads: an image, a folder of them, or a video."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .._errors import UsageError
from .._io.images import IMAGE_SUFFIXES, image_size, read_image
from .._log import log
from .._results.earlier import run_output
from .._results.names import PREDICT

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp",
                  ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".vob", ".h264", ".h265", ".hevc", ".mjpeg")  # fmt: skip


class Source:
    """The pictures at a path, each with its name."""

    def __init__(self, path: Path, results: Path, max_megapixels: float) -> None:
        if not path.exists():
            raise UsageError(f"there is no {path}")
        self.path, self.max_megapixels, self.skipped = path, max_megapixels, 0
        output = (results / PREDICT).resolve()
        self.files = {path.name: path} if path.is_file() else dict(_images_under(path, {results.resolve(), output}))
        if any(file.resolve().is_relative_to(output) for file in [path, *self.files.values()]):
            raise UsageError(
                f"{path} lies in {output}, or links to it, and that is written anew; choose another --output"
            )
        if not self.files:
            raise UsageError(f"{path} holds no images, other than what a run wrote; a video must be given by itself")
        is_video = path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES
        self.video = _open_video(path) if is_video else None
        self.count = max(int(self.video.get(cv2.CAP_PROP_FRAME_COUNT)), 0) if self.video else len(self.files)
        self._stems = Counter(os.path.splitext(name)[0].casefold() for name in [*self.files, "classes.txt"])

    def stem(self, name: str) -> str:
        """For files named after a picture: its name without the suffix, unless another has that too."""
        stem = os.path.splitext(name)[0]
        return name if self.video or self._stems[stem.casefold()] > 1 else stem

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        return self._frames(self.video) if self.video else self._images()

    def _frames(self, video: cv2.VideoCapture) -> Iterator[tuple[str, np.ndarray]]:
        number = 0
        while (frame := video.read()[1]) is not None:
            yield f"{self.path.stem}/{number:06}", cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            number += 1
        if number < self.count:
            log.warning(
                f"{self.path} seems to be cut short: {number} frames were read, of the {self.count} that it states"
            )

    def _images(self) -> Iterator[tuple[str, np.ndarray]]:
        for name, file in self.files.items():
            try:
                image_size(file, self.max_megapixels)
                image = read_image(file)
            except (ValueError, UsageError) as error:
                log.warning(f"{file}: {error}" if isinstance(error, ValueError) else error)
                self.skipped += 1
                continue
            yield name, image


def _open_video(path: Path) -> cv2.VideoCapture:
    video = cv2.VideoCapture(for_opencv(path))
    video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 leaves a phone's upright video on its side otherwise
    return video


def for_opencv(path: Path) -> Any:
    """It crashes on text that isn't UTF-8, and takes such a name as bytes."""
    name = str(path.absolute())
    return name if name == name.encode(errors="replace").decode() else os.fsencode(name)


def _images_under(top: Path, skipped: set[Path]) -> Iterator[tuple[str, Path]]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} can't be listed: {error.strerror}")

    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        above = {path.resolve() for path in (Path(folder), *Path(folder).parents)}  # a link to one would never end
        written = run_output(os.path.realpath(folder), subfolders + names, is_root=Path(folder) == top)
        unwanted = written | {name for name in subfolders + names if name[0] == "."}
        subfolders[:] = sorted(n for n in {*subfolders} - unwanted if Path(folder, n).resolve() not in skipped | above)
        for file in (Path(folder, name) for name in sorted({*names} - unwanted)):
            if file.suffix.lower() in IMAGE_SUFFIXES:
                yield file.relative_to(top).as_posix(), file
