"""--mode predict: answers for an image, a folder or a video, one picture at a time."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .._engine.evaluate import evaluating
from .._engine.loading import forward
from .._errors import RunError, UsageError
from .._files import replacing, write_json_list, write_text
from .._images import IMAGE_SUFFIXES, image_size, read_image, runtime
from .._log import log, logging_to, progress_bar
from .._records import Prediction
from .._report.drawing import annotate, save_picture
from ..tasks import Classification, Detection
from ..tasks._image_task import ImageTask

if TYPE_CHECKING:
    from .._base import Pipeline

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg")


def run(task: Pipeline) -> Path:
    if not task._options.source:
        raise UsageError("--mode predict needs --source: an image, a folder or a video")
    with logging_to(task._results), ExitStack() as cleanup:
        folder = task._results / "predict"
        source = Source(Path(task._options.source).expanduser(), task._results, task.pipe_cfg.DATA.MAX_MEGAPIXELS)
        log.info(f"Predicting with {task._load_trained()}")
        if not (isinstance(task, ImageTask) or task.pipe_cfg.DATA.INPUT_SIZE):
            log.warning("PIPELINE.DATA.INPUT_SIZE is not set, so images are taken to be stretched and scaled to 0..1")
        meta = inspect.signature(task.model.forward).parameters.get("meta")
        if (meta and meta.default is meta.empty) or (task.global_step and len(task._input_shape) != 3):
            raise UsageError("--mode predict gives a model one image, but this one was trained on other inputs")
        cleanup.enter_context(evaluating(task))
        answers = _answers(task, source, Outputs(task, source, folder, cleanup))
        write_json_list(folder / "predictions.json", answers)
        if not task._writes("predict_step"):
            log.info(f"Raw outputs went to .npz files, as the task has no predict_step{task._near('predict_step')}")
        skipped = f"; {source.skipped} unreadable files were passed over" if source.skipped else ""
        log.info(f"Wrote {folder / 'predictions.json'}{skipped}")
    return folder / "predictions.json"


def _answers(task: Pipeline, source: Source, outputs: Outputs) -> Iterator[dict[str, Any]]:
    preprocess, count = task._preprocess(), 0
    with progress_bar("predict", source.count) as advance:
        for count, (name, image) in enumerate(source, 1):  # noqa: B007
            output = forward(task.model, (preprocess(image)[None], None), task.device)
            yield outputs.save(name, image, output, task.predict_step(image, output))
            advance()
    if not count:
        raise UsageError(f"nothing in {source.path} could be read")
    outputs.finish()


class Source:
    """The pictures at a path, each with its name."""

    def __init__(self, path: Path, results: Path, max_megapixels: float) -> None:
        if not path.exists():
            raise UsageError(f"there is no {path}")
        self.path, self.max_megapixels, self.skipped = path, max_megapixels, 0
        self.video = cv2.VideoCapture(str(path.absolute())) if path.suffix.lower() in VIDEO_SUFFIXES else None
        self.files = {path.name: path} if path.is_file() else dict(_images_under(path, results.resolve()))
        if (results / "predict").resolve() in path.resolve().parents or not self.files:
            raise UsageError(f"{path} holds no images, other than this run's own; a video must be given by itself")
        self.count = max(int(self.video.get(cv2.CAP_PROP_FRAME_COUNT)), 0) if self.video else len(self.files)

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        number = 0
        while self.video and (frame := self.video.read()[1]) is not None:
            yield f"{self.path.stem}/{number:06}", cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            number += 1
        for name, file in () if self.video else self.files.items():
            try:
                image_size(file, self.max_megapixels)
                image = read_image(file)
            except (ValueError, UsageError) as error:
                log.warning(f"{file}: {error}" if isinstance(error, ValueError) else error)
                self.skipped += 1
                continue
            yield name, image


def _images_under(top: Path, results: Path) -> Iterator[tuple[str, Path]]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(
            n for n in subfolders if n[0] != "." and Path(folder, n).resolve() not in (results, results / "predict")
        )
        for file in (Path(folder, name) for name in sorted(names) if name[0] != "."):
            if file.suffix.lower() in IMAGE_SUFFIXES:
                yield file.relative_to(top).as_posix(), file


class Outputs:
    """The files written beside predictions.json."""

    def __init__(self, task: Pipeline, source: Source, folder: Path, cleanup: ExitStack) -> None:
        self.task, self.source, self.folder, self.cleanup = task, source, folder, cleanup
        self.video: cv2.VideoWriter | None = None
        self.answers = 0
        self.scores: dict[str, np.ndarray] = {}

    def save(self, name: str, image: np.ndarray, output: Any, answer: Any) -> dict[str, Any]:
        task, settings = self.task, self.task.pipe_cfg.PREDICT
        if answer is None:
            tensors = (leaf.squeeze(0) for leaf in tree_leaves(output) if isinstance(leaf, Tensor))
            arrays: Any = {f"out{number}": tensor.cpu().numpy() for number, tensor in enumerate(tensors)}
            with replacing(self.folder / f"{name}.npz", "wb") as file:
                np.savez(file, **arrays)
            return {"file": name, "outputs": f"{name}.npz"}
        if isinstance(task, ImageTask) and {"labels", "scores"} <= answer.keys():
            prediction = Prediction.from_json({"file": name, **answer})
            self.answers += len(prediction.labels)
            if settings.PICTURES:
                self.draw(name, annotate(image, prediction, None, task.classes, resize=False))
            if isinstance(task, Classification):
                self.scores[name] = runtime.class_scores(output.cpu().numpy(), task._postprocess()).astype("f4")
            if isinstance(task, Detection) and settings.YOLO_LABELS:
                write_text(self.folder / "labels" / Path(name).with_suffix(".txt"), _yolo_rows(prediction, image, task))
        return {"file": name, **answer}

    def draw(self, name: str, picture: np.ndarray) -> None:
        if not self.source.video:
            return save_picture(self.folder / "images" / (name if name.endswith(".jpg") else f"{name}.jpg"), picture)
        if self.video is None:
            path, rate = self.folder / f"{self.source.path.stem}.mp4", self.source.video.get(cv2.CAP_PROP_FPS) or 25
            self.video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, picture.shape[1::-1])
            self.cleanup.callback(self.video.release)
            if not self.video.isOpened():
                raise RunError(f"OpenCV could not write {path}")
        self.video.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        return None

    def finish(self) -> None:
        if isinstance(self.task, Detection):
            threshold = self.task.pipe_cfg.PREDICT.SCORE_THRESHOLD
            log.info(f"Found {self.answers} boxes with a score of at least {threshold} (PREDICT.SCORE_THRESHOLD)")
        if isinstance(self.task, Classification) and self.scores:
            scores = np.stack(list(self.scores.values()))
            with replacing(self.folder / "scores.npz", "wb") as file:
                np.savez(
                    file, scores=scores, labels=scores.argmax(1), files=list(self.scores), classes=self.task.classes
                )
        if isinstance(self.task, Detection) and self.task.pipe_cfg.PREDICT.YOLO_LABELS:
            write_text(self.folder / "labels" / "classes.txt", "".join(f"{name}\n" for name in self.task.classes))


def _yolo_rows(prediction: Prediction, image: np.ndarray, task: Detection) -> str:
    assert prediction.boxes is not None
    shares = prediction.boxes / np.tile(image.shape[1::-1], 2)
    rows = np.hstack([(shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]])
    lines = (
        [str(task.classes.index(name)), *map("{:.6f}".format, row)]
        for name, row in zip(prediction.labels, rows, strict=True)
    )
    return "".join(" ".join(line) + "\n" for line in lines)
