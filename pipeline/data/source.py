"""What `predict` reads: an image, a folder of them, a video, a camera or a stream."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from pipeline.data.folder.names import REVIEW_SUFFIX
from pipeline.errors import RunError, UsageError
from pipeline.imaging.images import describe_non_image, read_image, read_image_size
from pipeline.log import log
from pipeline.results.names import PREDICT
from pipeline.results.previous_runs import find_run_outputs
from pipeline.runtime.image import IMAGE_SUFFIXES
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.sources import walk_files
from pipeline.runtime.video.addresses import VIDEO_SUFFIXES, is_video
from pipeline.runtime.video.reader import VideoReader


class MediaSource:
    """The pictures of a --source, each with its name. `results` is the folder that is written to, if one is."""

    def __init__(self, source: str | Path | int, results: Path | None, max_megapixels: float) -> None:
        location = os.path.expanduser(str(source))
        self.max_megapixels, self.skipped = max_megapixels, 0
        has_frames = is_video(location)
        is_remote = has_frames and not os.path.isfile(location)  # a camera or stream, whose address may hold a password
        self.files = {} if is_remote else _list_files(Path(location), results)
        self.video = _open_video(location) if has_frames else None
        self.name = self.video.name if self.video else location
        self.title = "camera" if is_remote else Path(location).stem  # it names a video's frames and its copy
        self.count = self.video.count if self.video else len(self.files)
        self.frame, self.seconds = 0, 0.0  # of a video's latest picture
        self._stem_counts = Counter(os.path.splitext(name)[0].casefold() for name in [*self.files, "classes.txt"])

    def stem(self, name: str) -> str:
        """Return the stem for files that are named after a picture. It keeps the suffix if another has that stem."""
        if self.video:  # by that word, a split knows to keep the frames of a clip together
            return "/frame_".join(name.rsplit("/", 1))
        stem = os.path.splitext(name)[0]
        return name if self._stem_counts[stem.casefold()] > 1 else stem

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        return self._read_frames(self.video) if self.video else self._read_images()

    def _read_frames(self, video: VideoReader) -> Iterator[tuple[str, np.ndarray]]:
        try:
            for self.frame, self.seconds, bgr in video:
                yield f"{self.title}/{self.frame:06}", cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)
        except BundleError as error:
            raise RunError(str(error)) from None

    def _read_images(self) -> Iterator[tuple[str, np.ndarray]]:
        for name, file in self.files.items():
            try:
                read_image_size(file, self.max_megapixels)
                image = read_image(file)
            except (ValueError, UsageError) as error:
                log.warning(f"{file}: {error}" if isinstance(error, ValueError) else error)
                self.skipped += 1
                continue
            yield name, image


def _list_files(path: Path, results: Path | None) -> dict[str, Path]:
    if not path.exists():
        raise UsageError(f"there is no {path}")
    output = results and (results / PREDICT).resolve()
    if path.is_file():
        files, videos = {path.name: path}, []
        _refuse_non_image(path)
    else:
        found = _files_under(path, {folder.resolve() for folder in (results, output) if folder})
        files = {name: file for name, file in found.items() if file.suffix.lower() in IMAGE_SUFFIXES}
        videos = [file for file in found.values() if file.suffix.lower() in VIDEO_SUFFIXES]
    if output and any(file.resolve().is_relative_to(output) for file in [path, *files.values()]):
        raise UsageError(f"{path} lies in {output}, or links to it, and that is written anew; choose another --output")
    if not files:
        way_on = f"; a video must be given by itself, such as {shlex.quote(str(videos[0]))}" if videos else ""
        raise UsageError(f"{path} holds no images, other than what a run wrote{way_on}")
    if videos:
        log.warning(f"{len(videos)} videos are left out; give each by itself, such as {shlex.quote(str(videos[0]))}")
    return files


def _refuse_non_image(file: Path) -> None:
    if file.suffix.lower() not in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES) and (reason := describe_non_image(file)):
        raise UsageError(f"{file} is {reason}. The source is a photo, a folder of them, a video, a camera or a stream")


def _open_video(source: str) -> VideoReader:
    try:
        return VideoReader(source, log.warning)
    except BundleError as error:
        raise UsageError(str(error)) from None


def _files_under(top: Path, skipped: set[Path]) -> dict[str, Path]:
    """Return a folder's files by their names, but for what a run wrote, and those in the skipped folders."""

    def left_out(folder: str, names: list[str]) -> set[str]:
        place = Path(folder).resolve()
        is_review = any(name.endswith(REVIEW_SUFFIX) for name in names)  # whose photos are copies
        if (place in skipped or is_review) and Path(folder) != top:
            return set(names)
        return find_run_outputs(str(place), names, is_root=Path(folder) == top)

    try:
        return {file.relative_to(top).as_posix(): file for file in map(Path, walk_files(str(top), left_out))}
    except BundleError as error:
        raise UsageError(str(error)) from None
