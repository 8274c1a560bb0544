"""The files beside predictions.json: annotated images or video, drafts, and whatever the task saves."""

import hashlib
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from pipeline.data.drafts import DraftExporter
from pipeline.data.source import MediaSource
from pipeline.engine.answer import AnswerFormat
from pipeline.errors import RunError
from pipeline.imaging.drawing import encode_jpeg
from pipeline.log import log
from pipeline.results.names import DRAFTS, IMAGES, PREDICT, annotated_image_name
from pipeline.run.run import Run
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.video.reader import VideoReader
from pipeline.runtime.video.writer import VideoWriter
from pipeline.tasks.decoder import Decoder, PredictedImage
from pipeline.types import Answer

MAX_NAME_BYTES = 240  # most file systems allow 255


class OutputWriter:
    """Writes into predict/. Each file gets a name of its own, and one that the file system can hold."""

    def __init__(self, run: Run, decoder: Decoder | None, source: MediaSource, cleanup: ExitStack) -> None:
        self.results, self.source, self.cleanup = run.results, source, cleanup
        self.used_names: set[str] = set()
        self.video_writer: VideoWriter | None = None
        self.pictures = ""  # the name of the annotated image or video, or of the images' folder
        spec, classes, points = AnswerFormat.of(decoder)
        self.task_writer = spec.prediction_writer(decoder, self.save) if spec else None
        self.drafts: DraftExporter | None = None
        if run.pipe.PREDICT.DRAFTS and spec and spec.to_shapes:
            self.drafts = DraftExporter(run.pipe.PREDICT.DRAFTS, spec.to_shapes, classes, points, self._save_draft)
            self.draft_fields = {"labels", "boxes"} if spec.has_boxes else {"labels", *spec.kinds[0].image_fields}
        elif run.pipe.PREDICT.DRAFTS:
            log.warning("PREDICT.DRAFTS has no effect, since this task's decoder writes no drafts")

    def add(self, answer: Answer, image: PredictedImage) -> None:
        """Add an answer to the drafts and to the task's own files."""
        # A task's own `predict_step` may answer in a form that no draft can hold.
        if self.drafts and image.original is not None and self.draft_fields <= answer.keys():
            if isinstance(image.original, Path):
                self.drafts.add(image.stem, image.original.suffix, image.original.read_bytes(), image.size, answer)
            else:
                self.drafts.add(image.stem, ".jpg", encode_jpeg(image.original), image.size, answer)
        if self.task_writer:
            self.task_writer.add(answer, image)

    def finish(self) -> None:
        if self.task_writer:
            self.task_writer.finish()
        if self.drafts and (formats := self.drafts.finish()):
            self.drafts.mark_as_model_labelled()
            folders = ", ".join(str(self.results.root / PREDICT / DRAFTS / name) for name in formats)
            drafts = shlex.quote(str(self.results.root / PREDICT / DRAFTS))
            log.info(f"Drafts: {folders}. To check them:\n  edgepipe review {drafts}")
        if self.pictures:
            log.info(f"Pictures: {self.results.root / PREDICT / self.pictures}")

    def save(self, name: str, content: str | bytes | Iterable[str]) -> str:
        """Write a file, and return its name in predict/."""
        return self.results.write(f"{PREDICT}/{self._unique_name(name)}", content).removeprefix(f"{PREDICT}/")

    def _save_draft(self, name: str, content: str | bytes) -> None:
        self.save(f"{DRAFTS}/{name}", content)

    def _unique_name(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        if len(os.fsencode(name)) > MAX_NAME_BYTES or path.casefold() in self.used_names:
            stem, suffix = os.path.splitext(name)
            digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
            name = f"{os.fsencode(stem)[:200].decode(errors='ignore')}~{digest}{suffix}"
        self.used_names.add(f"{folder}{slash}{name}".casefold())
        return f"{folder}{slash}{name}"

    def save_picture(self, name: str, picture: np.ndarray) -> None:
        """Write an annotated RGB image, or add it to the video."""
        if not self.source.video:
            saved = self.save(annotated_image_name(name), encode_jpeg(picture))
            self.pictures = IMAGES if self.pictures else saved
            return
        self.video_writer = self.video_writer or self.cleanup.enter_context(self._open_video(self.source.video))
        self.video_writer.add(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), self.source.seconds)

    @contextmanager
    def _open_video(self, video: VideoReader) -> Iterator[VideoWriter]:
        self.pictures = self._unique_name(f"{self.source.title}.mp4")
        try:
            with (
                self.results.growing(f"{PREDICT}/{self.pictures}") as path,
                closing(VideoWriter(path, video)) as writer,
            ):
                yield writer
        except BundleError as error:
            raise RunError(str(error)) from None
