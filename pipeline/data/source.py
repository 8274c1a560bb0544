"""What --mode predict reads: an image, a folder of them, a video, a camera or a stream."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from pipeline.errors import UsageError
from pipeline.imaging.images import IMAGE_SUFFIXES, image_size, read_image
from pipeline.log import log
from pipeline.results.earlier import run_output
from pipeline.results.names import PREDICT
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.video.frames import Video
from pipeline.runtime.video.frames import is_video as is_video_source


class Source:
    """The pictures of a --source, each with its name."""

    def __init__(self, given: str | Path | int, results: Path, max_megapixels: float) -> None:
        text = os.path.expanduser(str(given))
        self.max_megapixels, self.skipped = max_megapixels, 0
        is_video = is_video_source(text)
        is_remote = is_video and not os.path.isfile(text)  # a camera or a stream, whose address may hold a password
        self.files = {} if is_remote else _files_at(Path(text), results)
        self.video = _open_video(text) if is_video else None
        self.name = self.video.name if self.video else text
        self.title = "camera" if is_remote else Path(text).stem  # what a video's frames and its copy are named after
        self.count = self.video.count if self.video else len(self.files)
        self.frame, self.seconds = 0, 0.0  # of a video's latest picture
        self._stems = Counter(os.path.splitext(name)[0].casefold() for name in [*self.files, "classes.txt"])

    def stem(self, name: str) -> str:
        """For files named after a picture: its name without the suffix, unless another has that too."""
        stem = os.path.splitext(name)[0]
        return name if self.video or self._stems[stem.casefold()] > 1 else stem

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        return self._frames(self.video) if self.video else self._images()

    def _frames(self, video: Video) -> Iterator[tuple[str, np.ndarray]]:
        for self.frame, self.seconds, bgr in video:
            yield f"{self.title}/{self.frame:06}", cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)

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


def _files_at(path: Path, results: Path) -> dict[str, Path]:
    if not path.exists():
        raise UsageError(f"there is no {path}")
    output = (results / PREDICT).resolve()
    files = {path.name: path} if path.is_file() else dict(_images_under(path, {results.resolve(), output}))
    if any(file.resolve().is_relative_to(output) for file in [path, *files.values()]):
        raise UsageError(f"{path} lies in {output}, or links to it, and that is written anew; choose another --output")
    if not files:
        raise UsageError(f"{path} holds no images, other than what a run wrote; a video must be given by itself")
    return files


def _open_video(source: str) -> Video:
    try:
        return Video(source, log.warning)
    except BundleError as error:
        raise UsageError(str(error)) from None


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
