"""--mode predict: answers for an image, a folder or a video, one picture at a time."""

import hashlib
import inspect
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from .._contracts.task import Task, misspelling
from .._engine.evaluate import evaluating, without_tf32
from .._engine.loading import forward
from .._errors import RunError, Stopped, UsageError
from .._io.answers import Predictor
from .._io.drawing import as_jpeg
from .._io.files import as_csv, as_npz, json_list
from .._io.tensors import tensor_names, tensors_in
from .._log import log, logging_to, progress_bar
from .._results.folder import Results
from .._results.names import LEAST_SURE, PREDICT, PREDICTIONS
from .._run.run import Run
from .._run.signals import handling
from ..decoders._decoder import Photo
from ..decoders._own import decoder_of
from .renaming import class_groups, renamed
from .sources import Source, for_opencv
from .trained import load_fitted

LONGEST_NAME = 240  # bytes; most file systems allow 255


def predict(run: Run, task: Task) -> Path:
    if not run.options.source:
        raise UsageError("--mode predict needs --source: an image, a folder or a video")
    results, listing = run.results, f"{PREDICT}/{PREDICTIONS}"
    with run.logging(listing):
        results.claim(*results.under(PREDICT))  # a corrected label would otherwise pass for a new answer
        source = Source(Path(run.options.source).expanduser(), results.root, run.pipe.DATA.MAX_MEGAPIXELS)
        log.info(f"Predicting with {load_fitted(run, task)}")
        _require_one_image(run, task)
        with (
            handling(_stop),
            evaluating(run),
            renamed(run, task, class_groups(run, task)),
            closing(_answers(run, task, source)) as answers,
        ):
            results.write(listing, json_list(answers))
        skipped = f"; {source.skipped} unreadable files were passed over" if source.skipped else ""
        log.info(f"Wrote {results.root / listing}{skipped}")
    return results.root / listing


def _require_one_image(run: Run, task: Task) -> None:
    if not run.pipe.DATA.INPUT_SIZE:
        log.warning("PIPELINE.DATA.INPUT_SIZE is not set, so images are taken to be stretched and scaled to 0..1")
    meta = inspect.signature(task.model.forward).parameters.get("meta")
    if (meta and meta.default is meta.empty) or (run.models.step and len(run.models.input_shape) != 3):
        raise UsageError("--mode predict gives a model one image, but this one was trained on other inputs")


def predictor(run: Run, task: Task) -> Predictor:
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

    return Predictor(answer, decoder.draw if decoder else None, run.pipe.DATA.MAX_MEGAPIXELS)


def decoded(run: Run, task: Task, image: np.ndarray, output: Any) -> dict[str, Any] | None:
    """What `predict_step` does by default."""
    decoder = decoder_of(task)
    return decoder.decode(_arrays(output), run.preprocess().frame(image.shape)) if decoder else None


def _arrays(output: Any) -> list[np.ndarray]:
    return [tensor.detach().squeeze(0).cpu().numpy() for tensor in tensors_in(output)]


def _stop(number: int, _frame: Any) -> None:
    raise Stopped(128 + number)  # unlike SIGTERM's own way, this removes the files that are half written


def _answers(run: Run, task: Task, source: Source) -> Generator[dict[str, Any], None, None]:
    preprocess, decoder, count, raw = run.preprocess(), decoder_of(task), 0, False
    if run.pipe.PREDICT.DRAFTS and not hasattr(decoder, "drafts"):
        log.warning("PREDICT.DRAFTS has no effect, since this task's decoder writes no drafts")
    doubts: dict[str, float] = {}
    with ExitStack() as cleanup, progress_bar("predict", source.count) as advance:
        files = Files(run.results, source, cleanup)
        for count, (name, image) in enumerate(source, 1):
            output = forward(task.model, (preprocess(image)[None], None), task.device)
            answer, outputs = task.predict_step(image, output), _arrays(output)
            if count == 1:
                run.results.clear(PREDICT)
            if answer is None:
                arrays = {f"out{number}": array for number, array in enumerate(outputs)}
                answer, raw = {"outputs": files.save(f"{name}.npz", as_npz(**arrays))}, True
            elif decoder:
                if run.pipe.PREDICT.PICTURES and (picture := decoder.draw(image, answer)) is not None:
                    files.show(name, picture)
                size, original = image.shape[:2], source.files.get(name, image)
                photo = Photo(name, source.stem(name), size, outputs, preprocess.frame(size), original)
                if (doubt := decoder.doubt(answer, photo)) is not None:
                    doubts[name] = doubt
                answer = decoder.write(answer, photo, files.save)
            yield {"file": name, **answer}
            advance()
    if not count:
        raise UsageError(f"nothing in {source.path} could be read")
    if decoder:
        decoder.finish(files.save)
    if len(doubts) > 1:
        names = sorted(doubts, key=doubts.__getitem__, reverse=True)
        listing = files.save(LEAST_SURE, as_csv([{"file": name, "doubt": round(doubts[name], 4)} for name in names]))
        log.info(f"The model is least sure of {', '.join(names[:3])}; {listing} has all in that order.")
    if raw:
        hint = misspelling(task, "predict_step")
        log.info(f"Raw outputs went to .npz files, as the task has no decoder or predict_step{hint}")


class Files:
    """The files beside predictions.json. Each gets a name of its own, and one that the file system can hold."""

    def __init__(self, results: Results, source: Source, cleanup: ExitStack) -> None:
        self.results, self.source, self.cleanup = results, source, cleanup
        self.taken: set[str] = set()
        self.video: cv2.VideoWriter | None = None
        self.frames = 0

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
        if self.video is None:
            rate = self.source.video.get(cv2.CAP_PROP_FPS) or 25
            self.video = self.cleanup.enter_context(self._filming(rate, picture.shape[1::-1]))
        self.video.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        self.frames += 1

    @contextmanager
    def _filming(self, rate: float, size: tuple[int, ...]) -> Iterator[cv2.VideoWriter]:
        name = f"{PREDICT}/{self._unique(f'{self.source.path.stem}.mp4')}"
        with self.results.made_by_others(name) as path:
            video = cv2.VideoWriter(for_opencv(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
            try:
                yield video
            finally:
                video.release()
            # OpenCV says nothing when a write fails.
            if cv2.VideoCapture(for_opencv(path)).get(cv2.CAP_PROP_FRAME_COUNT) != self.frames:
                raise RunError(f"could not write all of {self.results.root / name}; is the disk full?")
