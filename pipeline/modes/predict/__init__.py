"""--mode predict: answers for an image, a folder, a video, a camera or a stream, one picture at a time."""

from __future__ import annotations

import inspect
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pipeline.data.source import Source
from pipeline.engine.evaluate import evaluating, without_tf32
from pipeline.engine.loading import forward
from pipeline.engine.predictor import AnswerFormat, Predictor
from pipeline.errors import Stopped, UsageError
from pipeline.log import log, logging_to, progress_bar
from pipeline.modes.predict.class_map import class_groups, renamed
from pipeline.modes.predict.drafts import PredictionDrafts
from pipeline.modes.predict.files import Files
from pipeline.modes.predict.tracking import Following
from pipeline.results.files import as_npz, json_list
from pipeline.results.names import PREDICT, PREDICTIONS
from pipeline.run.run import Run
from pipeline.run.signals import handling
from pipeline.run.task_hooks import misspelling
from pipeline.tasks.decoder import PredictedImage
from pipeline.tasks.user_decoder import decoder_of
from pipeline.tensors import tensor_names, tensors_in
from pipeline.training.threshold import load_fitted

if TYPE_CHECKING:
    from pipeline.base import Pipeline


def predict(run: Run, task: Pipeline) -> Path:
    if run.options.source is None or run.options.source == "":
        raise UsageError("--mode predict needs --source: an image, a folder, a video, a camera's number or a URL")
    results, listing = run.results, f"{PREDICT}/{PREDICTIONS}"
    with run.logging(listing):
        results.claim(*results.under(PREDICT))  # a corrected label would otherwise pass for a new answer
        source = Source(run.options.source, results.root, run.pipe.DATA.MAX_MEGAPIXELS)
        log.info(f"Predicting with {load_fitted(run, task)}")
        _require_one_image(run, task)
        with (
            _stoppable(source),
            evaluating(run),
            renamed(run, task, class_groups(run, task)),
            closing(_answers(run, task, source)) as answers,
        ):
            results.write(listing, json_list(answers))
            skipped = f"; {source.skipped} unreadable files were passed over" if source.skipped else ""
            log.info(f"Wrote {results.root / listing}{skipped}")
    return results.root / listing


def _require_one_image(run: Run, task: Pipeline) -> None:
    if not run.pipe.DATA.INPUT_SIZE:
        log.warning("PIPELINE.DATA.INPUT_SIZE is not set, so images are taken to be stretched and scaled to 0..1")
    meta = inspect.signature(task.model.forward).parameters.get("meta")
    if (meta and meta.default is meta.empty) or (run.models.step and len(run.models.input_shape) != 3):
        raise UsageError("--mode predict gives a model one image, but this one was trained on other inputs")


def predictor(run: Run, task: Pipeline) -> Predictor:
    """The same for images in memory, with nothing written."""
    with logging_to(None, speak=False):
        load_fitted(run, task)
        _require_one_image(run, task)
        groups = class_groups(run, task)
    with renamed(run, task, groups):
        preprocess, decoder = run.preprocess(), decoder_of(task)
    for model in run.models.all():
        model.eval()

    @torch.no_grad()
    def answer(image: np.ndarray) -> Mapping[str, Any]:
        with without_tf32(task.device), renamed(run, task, groups):
            output = forward(task.model, (preprocess(image)[None], None), task.device)
            found = task.predict_step(image, output)
        return {"outputs": dict(zip(tensor_names(output), _arrays(output), strict=True))} if found is None else found

    return Predictor(answer, decoder.draw if decoder else None, run.pipe.DATA.MAX_MEGAPIXELS, AnswerFormat.of(decoder))


def decoded(run: Run, task: Pipeline, image: np.ndarray, output: Any) -> dict[str, Any] | None:
    """What `predict_step` does by default."""
    decoder = decoder_of(task)
    return decoder.decode(_arrays(output), run.preprocess().frame(image.shape)) if decoder else None


def _arrays(output: Any) -> list[np.ndarray]:
    return [tensor.detach().squeeze(0).cpu().numpy() for tensor in tensors_in(output)]


@contextmanager
def _stoppable(source: Source) -> Iterator[None]:
    """A signal ends a video as if its frames had run out. Otherwise it removes the files that are half written."""
    signals: list[int] = []

    def stop(number: int, _frame: Any) -> None:
        signals.append(number)
        if not source.video or len(signals) > 1:
            raise Stopped(128 + number)
        source.video.stop()

    try:
        with handling(stop):
            yield
    finally:
        if source.video:
            source.video.close()
    if signals:
        raise Stopped(128 + signals[0])


def _answers(run: Run, task: Pipeline, source: Source) -> Generator[dict[str, Any], None, None]:
    preprocess, decoder, count, raw = run.preprocess(), decoder_of(task), 0, False
    answers = AnswerFormat.of(decoder)
    with ExitStack() as cleanup, progress_bar("predict", source.count) as advance:
        files = Files(run.results, source, cleanup)
        drafts = PredictionDrafts(run.pipe.PREDICT.DRAFTS, answers, files.save)
        writer = answers.spec.prediction_writer(decoder, files.save) if answers.spec else None
        following = Following(run, task, source, cleanup) if run.options.tracks else None
        for count, (name, image) in enumerate(source, 1):
            output = forward(task.model, (preprocess(image)[None], None), task.device)
            outputs = _arrays(output)
            if count == 1:
                run.results.clear(PREDICT)
            answer = following.answer(image, output, outputs) if following else task.predict_step(image, output)
            if answer is None:
                arrays = {f"out{number}": array for number, array in enumerate(outputs)}
                answer, raw = {"outputs": files.save(f"{name}.npz", as_npz(**arrays))}, True
            elif decoder:
                if run.pipe.PREDICT.PICTURES:
                    picture = decoder.draw(image, answer)
                    picture = following.draw(image, picture, answer) if following else picture
                    if picture is not None:
                        files.show(name, picture)
                size, original = image.shape[:2], source.files.get(name, image)
                photo = PredictedImage(name, source.stem(name), size, outputs, preprocess.frame(size), original)
                drafts.add(answer, photo)
                if writer:
                    writer.add(answer, photo)
                answer = decoder.write(answer, photo, files.save)
            yield {"file": name, **answer}
            advance()
        if not count:
            raise UsageError(f"nothing in {source.name} could be read")
        if following:
            following.finish(count)
    if source.video and source.video.is_live:
        log.info(f"{count} frames of {source.name} were answered, and {source.video.dropped} dropped")
    if writer:
        writer.finish()
    drafts.finish()
    if raw:
        hint = misspelling(task, "predict_step")
        log.info(f"Raw outputs went to .npz files, as the task has no decoder or predict_step{hint}")
