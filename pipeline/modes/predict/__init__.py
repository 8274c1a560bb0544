"""The predict command: answers for an image, a folder, a video, a camera or a stream, one picture at a time."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from pipeline.data.source import MediaSource
from pipeline.engine.class_map import ClassMapping
from pipeline.engine.evaluate import eval_mode
from pipeline.errors import Stopped, UsageError
from pipeline.log import log
from pipeline.modes.predict.inference import forward_image, require_image_input, to_arrays
from pipeline.modes.predict.tally import Tally
from pipeline.modes.predict.tracking import VideoTracking, set_aside_events
from pipeline.modes.predict.writer import OutputWriter
from pipeline.progress import progress_bar
from pipeline.results.files import as_npz, stream_json_list
from pipeline.results.names import PREDICT, PREDICT_LOCK, PREDICTIONS
from pipeline.run.run import Run
from pipeline.run.signals import handle_stop_signals
from pipeline.run.task_hooks import misspelling_hint
from pipeline.tasks.classes.decoder import Classes
from pipeline.tasks.decoder import PredictedImage
from pipeline.training.validation import load_with_threshold


def predict(run: Run) -> Path:
    """Write predict/ for --source, and return the path of its predictions.json."""
    if run.options.source is None or run.options.source == "":
        raise UsageError(
            "`predict` needs --source, the word after it: an image, a folder, a video, a camera's number or a URL"
        )
    results = run.results
    listing = f"{PREDICT}/{PREDICTIONS}"
    with results.locked(PREDICT_LOCK), run.logging(listing):
        results.require_free(*results.files_under(PREDICT))  # a corrected label would otherwise pass for a new answer
        source = MediaSource(run.options.source, results.root, run.pipe.DATA.MAX_MEGAPIXELS)
        log.info(f"Predicting with {load_with_threshold(run)}")
        require_image_input(run)
        if not run.pipe.DATA.INPUT_SIZE:
            log.warning("DATA.INPUT_SIZE is not set, so images are taken to be stretched and scaled to 0..1")
        with (
            _stop_on_signal(source),
            eval_mode(run),
            ClassMapping(run).applied(),
            closing(_predict_each(run, source)) as predictions,
        ):
            results.write(listing, stream_json_list(predictions))
            log.info(f"Answers: {results.root / listing}")
    return results.root / listing


def _predict_each(run: Run, source: MediaSource) -> Generator[dict[str, object], None, None]:
    """Yield each image's entry for predictions.json, and write the files that go beside it."""
    task = run.task
    preprocess, decoder = run.preprocess(), run.decoder()
    count, tally = 0, Tally(best_only=isinstance(decoder, Classes))
    has_raw_outputs = False
    with ExitStack() as cleanup, progress_bar("predict", source.count) as advance:
        writer = OutputWriter(run, decoder, source, cleanup)
        tracking = VideoTracking(run, source, cleanup) if run.options.tracks else None
        for count, (name, image) in enumerate(source, 1):
            output = forward_image(run, preprocess, image)
            outputs = to_arrays(output)
            if count == 1:  # the last results stay until there is something to replace them
                set_aside_events(run.results)
                run.results.clear(PREDICT)
            answer = tracking.update(image, output) if tracking else task.predict_step(image, output)
            tally.add(answer)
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
        else:
            log.info(tally.describe(count, "frame" if source.video else "photo"))
    if source.video and source.video.is_live:
        log.info(f"{count} frames of {source.name} were answered, and {source.video.dropped} dropped")
    if source.skipped:
        log.info(f"{source.skipped} unreadable files were passed over")
    writer.finish()
    if has_raw_outputs:
        hint = misspelling_hint(task, "predict_step")
        log.info(f"Raw outputs went to .npz files, as the task has no decoder or predict_step{hint}")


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
