"""A dataset's answers and figures, for the files that a test writes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from pipeline.data.protocol import LabelledDataset, has_method, is_built_in
from pipeline.engine.evaluate import eval_mode
from pipeline.engine.loading import load_batches, run_model
from pipeline.engine.sampler import BatchPlan
from pipeline.imaging.figures import Figure, Panel
from pipeline.imaging.images import load_pixels
from pipeline.modes.predict.inference import forward_image, to_arrays
from pipeline.run.run import Run
from pipeline.tasks.decoder import Decoder, PredictedImage, unbatch_outputs
from pipeline.tasks.registry import evaluator_for
from pipeline.types import Answer, Details, Prediction, Row, Save


class EvalAnswers:
    """A dataset's answers and figures: from its rows or, where those don't hold them, from the model."""

    def __init__(self, run: Run, decoder: Decoder, dataset: LabelledDataset, rows: Sequence[Row] = ()) -> None:
        self.run, self.task, self.decoder, self.dataset, self.rows = run, run.task, decoder, dataset, rows
        self.evaluator = evaluator_for(decoder, run.cfg)

    def to_json(self, save: Save) -> Iterator[Mapping[str, object]]:
        """Yield each image's entry for predictions.json, and save the files that it names."""
        if self.decoder.rows_hold_answers:
            yield from (row["prediction"].to_json() for row in self.rows)
            return
        stem_counts = Counter(Path(row["truth"].file).stem.casefold() for row in self.rows)
        for index, row in enumerate(self.rows):
            file, size = row["truth"].file, row["truth"].size
            stem = Path(file).stem if file and stem_counts[Path(file).stem.casefold()] == 1 else f"{index:05}"
            answer = self.decoder.write(self._predict(index, size), PredictedImage(file, stem, size, []), save)
            yield {"file": file, **answer}

    def figure(self, index: int) -> Figure | None:
        """Return an image with its answer, or None if the decoder draws nothing."""
        image = self._read_image(index)
        if self.rows and self.decoder.rows_hold_answers:
            return self.evaluator.figure(image, self.rows[index])
        answer = self._predict(index, image.shape)
        if self.decoder.rows_hold_answers or not (self.rows or is_built_in(self.dataset)):
            drawn = self.decoder.draw(image, answer)
            return None if drawn is None else Figure([Panel(drawn)])
        truth = self.dataset.truth(index) if has_method(self.dataset, "truth") else self.rows[index]["truth"]
        return self.evaluator.figure(
            image, {"truth": truth, "prediction": Prediction.from_json({"file": "", **answer})}
        )

    def details(self) -> Details:
        return self.evaluator.details(self.rows) | self.evaluator.trials(self.rows, self._read_image, self._answer_for)

    def _answer_for(self, image: np.ndarray) -> Answer:
        preprocess = self.run.preprocess()
        with eval_mode(self.run):
            outputs = to_arrays(forward_image(self.run, preprocess, image))
        return self.decoder.decode(outputs, preprocess.frame(image.shape))

    def _read_image(self, index: int) -> np.ndarray:
        if not has_method(self.dataset, "source"):
            pixels = self.run.preprocess().denormalize(self.dataset[index][0])
            return np.repeat(pixels, 3 // pixels.shape[2], 2)
        return load_pixels(self.dataset.source(index))

    def _predict(self, index: int, size: Sequence[int]) -> Answer:
        (data,) = load_batches(self.dataset, [BatchPlan([index])], self.run.pipe, workers=False)
        with eval_mode(self.run):
            outputs = next(unbatch_outputs(run_model(self.task.model, self.task.prepare_batch(data), self.task.device)))
        return self.decoder.decode(outputs, self.run.preprocess().frame(size))
