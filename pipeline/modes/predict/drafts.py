"""PREDICT.DRAFTS: answers as labels for a person to correct."""

from collections.abc import Collection
from pathlib import Path

from pipeline.data.drafts import Drafts
from pipeline.engine.predictor import AnswerFormat
from pipeline.imaging.drawing import as_jpeg
from pipeline.log import log
from pipeline.results.names import DRAFTS
from pipeline.tasks.decoder import PredictedImage
from pipeline.types import Answer, Save


class PredictionDrafts:
    """Writes predict/drafts/, or nothing if no format is asked for or the task has no drafts."""

    def __init__(self, formats: Collection[str], answers: AnswerFormat, save: Save) -> None:
        def save_draft(name: str, content: str | bytes) -> None:
            save(f"{DRAFTS}/{name}", content)

        self._drafts: Drafts | None = None
        self._fields = {"labels", *(answers.spec.kinds[0].pictures if answers.spec else ())}
        if answers.spec and answers.spec.has_boxes:
            self._fields.add("boxes")
        if formats and answers.spec and answers.spec.to_shapes:
            self._drafts = Drafts(formats, answers.spec.to_shapes, answers.classes, answers.points, save_draft)
        elif formats:
            log.warning("PREDICT.DRAFTS has no effect, since this task's decoder writes no drafts")

    def add(self, answer: Answer, image: PredictedImage) -> None:
        """Add an image, unless a task's own `predict_step` has given it an answer of another form."""
        if not self._drafts or image.original is None or not self._fields <= answer.keys():
            return
        if isinstance(image.original, Path):
            suffix, content = image.original.suffix, image.original.read_bytes()
        else:
            suffix, content = ".jpg", as_jpeg(image.original)
        self._drafts.add(image.stem, suffix, content, image.size, answer)

    def finish(self) -> None:
        if self._drafts and (written := self._drafts.finish()):
            self._drafts.mark_as_model_labelled()
            folders = ", ".join(f"{DRAFTS}/{name}" for name in written)
            log.info(f"Drafts to correct in a labelling tool are in {folders}")
