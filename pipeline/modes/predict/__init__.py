"""The predict command: answers for an image, a folder, a video, a camera or a stream, one picture at a time."""

import inspect
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.data.source import MediaSource
from pipeline.engine.class_map import ClassMapping
from pipeline.engine.evaluate import eval_mode, without_tf32
from pipeline.engine.loading import run_model
from pipeline.engine.predictor import AnswerFormat, Predictor
from pipeline.errors import Stopped, UsageError
from pipeline.log import log, logging_to, progress_bar
from pipeline.modes.predict.tracking import VideoTracking
from pipeline.modes.predict.writer import OutputWriter
from pipeline.results.files import as_npz, stream_json_list
from pipeline.results.names import PREDICT, PREDICTIONS
from pipeline.run.run import Run
from pipeline.run.signals import handle_stop_signals
from pipeline.run.task_hooks import misspelling_hint
from pipeline.tasks.decoder import PredictedImage
from pipeline.tensors import flatten_tensors, tensor_names
from pipeline.training.validation import load_with_threshold
from pipeline.types import Answer, Arrays


def predict(run: Run) -> Path:
    """Write predict/ for --source, and return the path of its predictions.json."""
    if run.options.source is None or run.options.source == "":
        raise UsageError("`predict` needs --source: an image, a folder, a video, a camera's number or a URL")
    results = run.results
    listing = f"{PREDICT}/{PREDICTIONS}"
    with run.logging(listing):
        results.require_free(*results.files_under(PREDICT))  # a corrected label would otherwise pass for a new answer
        source = MediaSource(run.options.source, results.root, run.pipe.DATA.MAX_MEGAPIXELS)
        log.info(f"Predicting with {load_with_threshold(run)}")
        _require_image_input(run)
        with (
            _stop_on_signal(source),
            eval_mode(run),
            ClassMapping(run).applied(),
            closing(_predict_each(run, source)) as predictions,
        ):
            results.write(listing, stream_json_list(predictions))
            skipped = f"; {source.skipped} unreadable files were passed over" if source.skipped else ""
            log.info(f"Wrote {results.root / listing}{skipped}")
    return results.root / listing


def build_predictor(run: Run) -> Predictor:
    """Return the trained model as a function of images in memory, which writes nothing."""
    task = run.task
    with logging_to(None, speak=False):
        load_with_threshold(run)
        _require_image_input(run)
        mapping = ClassMapping(run)
    with mapping.applied():
        preprocess, decoder = run.preprocess(), run.decoder()
    for model in run.models.all():
        model.eval()

    @torch.no_grad()
    def predict_image(image: np.ndarray) -> Answer:
        with without_tf32(task.device), mapping.applied():
            output = run_model(task.model, (preprocess(image)[None], None), task.device)
            answer = task.predict_step(image, output)
        if answer is None:
            return {"outputs": dict(zip(tensor_names(output), _to_arrays(output), strict=True))}
        return answer

    draw = decoder.draw if decoder else None
    return Predictor(predict_image, draw, run.pipe.DATA.MAX_MEGAPIXELS, AnswerFormat.of(decoder))


def decode_output(run: Run, image: np.ndarray, output: Any) -> Answer | None:
    """Return the decoder's answer for one image, or None if the task has no decoder."""
    decoder = run.decoder()
    return decoder.decode(_to_arrays(output), run.preprocess().frame(image.shape)) if decoder else None


def _predict_each(run: Run, source: MediaSource) -> Generator[dict[str, object], None, None]:
    """Yield each image's entry for predictions.json, and write the files that go beside it."""
    task = run.task
    preprocess, decoder = run.preprocess(), run.decoder()
    count = 0
    has_raw_outputs = False
    with ExitStack() as cleanup, progress_bar("predict", source.count) as advance:
        writer = OutputWriter(run, decoder, source, cleanup)
        tracking = VideoTracking(run, source, cleanup) if run.options.tracks else None
        for count, (name, image) in enumerate(source, 1):
            output = run_model(task.model, (preprocess(image)[None], None), task.device)
            outputs = _to_arrays(output)
            if count == 1:  # the last results stay until there is something to replace them
                run.results.clear(PREDICT)
            answer = tracking.update(image, output, outputs) if tracking else task.predict_step(image, output)
            if answer is None:
                has_raw_outputs = True
                arrays = {f"out{index}": array for index, array in enumerate(outputs)}
                yield {"file": name, "outputs": writer.save(f"{name}.npz", as_npz(**arrays))}
            elif decoder is None:
                yield {"file": name, **answer}
            else:
                if run.pipe.PREDICT.PICTURES:
                    picture = decoder.draw(image, answer)
                    if tracking:
                        picture = tracking.draw(image, picture)
                    if picture is not None:
                        writer.save_picture(name, picture)
                size, original = image.shape[:2], source.files.get(name, image)
                photo = PredictedImage(name, source.stem(name), size, outputs, preprocess.frame(size), original)
                writer.add(answer, photo)
                yield {"file": name, **decoder.write(answer, photo, writer.save)}
            advance()
        if not count:
            raise UsageError(f"nothing in {source.name} could be read")
        if tracking:
            tracking.finish(count)
    if source.video and source.video.is_live:
        log.info(f"{count} frames of {source.name} were answered, and {source.video.dropped} dropped")
    writer.finish()
    if has_raw_outputs:
        hint = misspelling_hint(task, "predict_step")
        log.info(f"Raw outputs went to .npz files, as the task has no decoder or predict_step{hint}")


def _require_image_input(run: Run) -> None:
    if not run.pipe.DATA.INPUT_SIZE:
        log.warning("PIPELINE.DATA.INPUT_SIZE is not set, so images are taken to be stretched and scaled to 0..1")
    meta = inspect.signature(run.task.model.forward).parameters.get("meta")
    if (meta and meta.default is meta.empty) or (run.models.step and len(run.models.input_shape) != 3):
        raise UsageError("`predict` gives a model one image, but this one was trained on other inputs")


def _to_arrays(output: Any) -> Arrays:
    return [tensor.detach().squeeze(0).cpu().numpy() for tensor in flatten_tensors(output)]


@contextmanager
def _stop_on_signal(source: MediaSource) -> Iterator[None]:
    """Let a first signal end a video as if its frames had run out. Any other stops at once, and leaves no half file."""
    signals: list[int] = []

    def stop(number: int, _frame: object) -> None:
        signals.append(number)
        if not source.video or len(signals) > 1:
            raise Stopped(128 + number)
        source.video.stop()

    try:
        with handle_stop_signals(stop):
            yield
    finally:
        if source.video:
            source.video.close()
    if signals:
        raise Stopped(128 + signals[0])
