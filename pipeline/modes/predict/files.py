"""The files beside predictions.json."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np

from pipeline.data.source import Source
from pipeline.errors import RunError
from pipeline.imaging.drawing import as_jpeg
from pipeline.results.folder import Results
from pipeline.results.names import PREDICT
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.video.frames import Video
from pipeline.runtime.video.writer import Film

LONGEST_NAME = 240  # bytes; most file systems allow 255


class Files:
    """Each gets a name of its own, and one that the file system can hold."""

    def __init__(self, results: Results, source: Source, cleanup: ExitStack) -> None:
        self.results, self.source, self.cleanup = results, source, cleanup
        self.taken: set[str] = set()
        self.film: Film | None = None

    def save(self, name: str, content: str | bytes | Iterable[str]) -> str:
        return self.results.write(f"{PREDICT}/{self._unique(name)}", content).removeprefix(f"{PREDICT}/")

    def _unique(self, wanted: str) -> str:
        folder, slash, name = wanted.rpartition("/")
        if len(os.fsencode(name)) > LONGEST_NAME or wanted.casefold() in self.taken:
            stem, suffix = os.path.splitext(name)
            mark = hashlib.sha256(os.fsencode(wanted)).hexdigest()[:8]
            name = f"{os.fsencode(stem)[:200].decode(errors='ignore')}~{mark}{suffix}"
        self.taken.add(f"{folder}{slash}{name}".casefold())
        return f"{folder}{slash}{name}"

    def show(self, name: str, picture: np.ndarray) -> None:
        if not self.source.video:
            self.save(f"images/{name}" + ("" if name.endswith(".jpg") else ".jpg"), as_jpeg(picture))
            return
        self.film = self.film or self.cleanup.enter_context(self._filming(self.source.video))
        self.film.add(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), self.source.seconds)

    @contextmanager
    def _filming(self, video: Video) -> Iterator[Film]:
        name = f"{PREDICT}/{self._unique(f'{self.source.title}.mp4')}"
        with self.results.made_by_others(name) as path:
            film = Film(path, video)
            try:
                yield film
                film.finish()
            except BundleError:
                raise RunError(f"could not write all of {self.results.root / name}; is the disk full?") from None
            finally:
                film.release()
