"""Answers as labels for a person to correct. The label formats under dataset/ write them."""

from collections.abc import Collection, Sequence
from pathlib import Path

from pipeline.contracts import DraftsScript, DraftWriter
from pipeline.imaging.drawing import as_jpeg
from pipeline.log import log
from pipeline.results.names import DRAFTS
from pipeline.scripts import load_builtin
from pipeline.tasks.decoder import Answer, Photo, Save


def label_formats() -> DraftsScript:
    return load_builtin("data.drafts", DraftsScript)


class Drafts:
    def __init__(self, formats: Collection[str], kind: str, classes: Sequence[str], points: Sequence[str] = ()) -> None:
        self.formats, self.kind, self.classes, self.points = formats, kind, classes, points
        self._writer: DraftWriter | None = None

    def add(self, answer: Answer, photo: Photo, save: Save) -> None:
        if not self.formats or photo.original is None:
            return
        if isinstance(photo.original, Path):
            suffix, content = photo.original.suffix, photo.original.read_bytes()
        else:
            suffix, content = ".jpg", as_jpeg(photo.original)
        self._opened(save).add(photo.stem, suffix, content, photo.size, answer)

    def finish(self, save: Save) -> None:
        if self.formats and (written := self._opened(save).finish()):
            self._opened(save).mark_as_model_labelled()
            folders = ", ".join(f"{DRAFTS}/{name}" for name in written)
            log.info(f"Drafts to correct in a labelling tool are in {folders}")

    def _opened(self, save: Save) -> DraftWriter:
        def save_draft(name: str, content: str | bytes) -> None:
            save(f"{DRAFTS}/{name}", content)

        if self._writer is None:
            self._writer = label_formats().Drafts(self.formats, self.kind, self.classes, self.points, save_draft)
        return self._writer
