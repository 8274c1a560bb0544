"""--mode label: drafts for a folder of photos from a teacher, and outlines for boxes from Segment Anything."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.api import load, weights_at
from pipeline.config.check import leaves
from pipeline.config.load import Written, plain
from pipeline.config.options import Options
from pipeline.config.schema import PREPROCESSING_KEYS
from pipeline.contracts import OutlinerScript
from pipeline.data.source import Source
from pipeline.engine.predictor import About, about
from pipeline.errors import Stopped, UsageError
from pipeline.log import log
from pipeline.modes.label.drafts import Answer, Photo, Work, write_drafts
from pipeline.results.checkpoint import hub_name
from pipeline.results.default_weights import default_weights
from pipeline.results.names import LABEL
from pipeline.run.run import Run
from pipeline.run.signals import handling
from pipeline.scripts import load_builtin
from pipeline.tasks.drafts import label_formats

# The settings that change a teacher's answers.
TEACHER_KEYS = tuple(
    f"PIPELINE.{key}"
    for key in (
        *(f"DATA.{name}" for name in (*PREPROCESSING_KEYS, "CLASS_MAP", "CLASSES")),
        *("PREDICT.SCORE_THRESHOLD", "TEST.NMS_IOU", "TEST.MAX_DETECTIONS", "TEST.TEST_EPOCH"),
    )
)
KINDS_WITH_BOXES = ("boxes", "queries", "points", "rotated", "instances")


def label(options: Options, teacher: str | Path | None, outlines: str | None) -> None:
    teacher = teacher or options.weights
    if bool(options.source) == bool(options.data):
        raise UsageError("--mode label takes --source PHOTOS with a --teacher, or else --data DIR with --outlines")
    if options.data and (teacher or not outlines):
        raise UsageError(
            "with --data, --mode label outlines your own boxes: give --outlines hf://OWNER/NAME, and no teacher"
        )
    plain_options = replace(options, mode="predict", weights=None, task="boxes" if options.data else None)
    plain_options.cfg = options.cfg or (None if options.data else {})
    run = Run(plain_options, plain_options.read(_model_keys()), lambda _: None)
    is_cuda = options.cuda or torch.cuda.is_available()
    run.world.device(is_cuda)
    with run.results.locked(), run.logging(), handling(_stop):
        run.results.claim(*run.results.under(LABEL))  # a corrected label would otherwise be lost, or pass for a draft
        work = _own_boxes(run) if options.data else _taught(run, teacher or default_weights(run.results.root), is_cuda)
        if outlines:
            work = _outlined(work, hub_name(outlines) or outlines, "cuda" if is_cuda else "cpu")
        log.info(f"Labelling on {'the GPU' if is_cuda else 'the processor'}. A run that is stopped goes on from there.")
        write_drafts(run, work)


def _model_keys() -> Mapping[str, Any]:
    from pipeline.tasks import Detection

    return Detection.__new__(Detection).load_default_model_cfg()


def _stop(number: int, _frame: Any) -> None:
    raise Stopped(128 + number)


def _taught(run: Run, teacher: str | Path, is_cuda: bool) -> Work:
    assert run.options.source
    source = Source(run.options.source, run.results.root, run.pipe.DATA.MAX_MEGAPIXELS)
    if source.video and source.video.is_live:
        raise UsageError(f"{source.name} has no end; record it, and label the file")
    if Path(run.options.source).expanduser().resolve().is_relative_to((run.results.root / LABEL).resolve()):
        raise UsageError(f"{source.name} lies in the folder that is written anew; choose another --output")
    opts, weights = _teacher_settings(run.written), weights_at(teacher)
    model = load(teacher, opts=opts or None, cuda=is_cuda and weights is not None)
    if about(model).kind not in label_formats().SHAPES_OF:
        raise UsageError(f"{teacher} gives answers that no label format holds")
    log.info(f"The teacher is {teacher}")
    if source.video:
        photos = (Photo("", source.stem(name), pixels) for name, pixels in source)
    else:
        photos = (Photo("", source.stem(name), file) for name, file in source.files.items())
    maker = [str(teacher), _stamps(Path(weights or teacher).expanduser()), opts]
    return Work(photos, source.count, about(model), lambda _, image: dict(model(image)), maker)


def _teacher_settings(written: Written) -> dict[str, Any]:
    return {key: value for key, value in leaves(plain(written.cfg)) if key in TEACHER_KEYS and key in written.given}


def _stamps(path: Path) -> list[Any]:
    """By which a teacher that was trained anew under the same name is known."""
    files = [file for file in sorted([path, *path.glob("*"), *path.glob("deploy*/*")]) if file.is_file()]
    weights = (file for file in files if file.suffix in (".pth", ".safetensors", ".onnx", ".json"))
    return [[file.name, file.stat().st_size, file.stat().st_mtime_ns] for file in weights]


def _own_boxes(run: Run) -> Work:
    data = run.splits.open("all")
    if not hasattr(data, "survey") or getattr(data, "answer_kind", "") != "boxes":
        raise UsageError("--outlines needs a dataset of boxes, in a format that edgepipe reads")
    is_named = not data.survey.made_split and "all" not in data.survey.splits
    views = {split: data.view(split, train=False) for split in data.survey.splits} if is_named else {"": data}

    def photos() -> Iterator[Photo]:
        for split, view in views.items():
            stems = Counter(Path(truth.file).stem.casefold() for truth in view.truths())
            for number, truth in enumerate(view.truths()):
                stem = Path(truth.file).stem
                rows = [row for row, name in enumerate(truth.labels) if name in data.classes and not truth.ignored[row]]
                known = {"labels": [truth.labels[row] for row in rows], "boxes": truth.boxes[rows].tolist()}
                yield Photo(
                    split, stem if stems[stem.casefold()] == 1 else f"{stem}~{number}", Path(view.source(number)), known
                )

    count = sum(map(len, views.values()))
    return Work(photos(), count, About("boxes", data.classes, ()), lambda photo, _: dict(photo.known or {}), [])


def _outlined(work: Work, name: str, device: str) -> Work:
    if work.about.kind not in KINDS_WITH_BOXES:
        raise UsageError("--outlines starts from boxes, and the teacher gives none")
    outline = load_builtin("networks.sam", OutlinerScript).Outliner(name, device)

    def answer(photo: Photo, image: np.ndarray) -> Answer:
        found = work.answer(photo, image)
        return {"labels": found["labels"], "boxes": found["boxes"], "outlines": outline(image, found["boxes"])}

    maker = [*work.maker, name, _stamps(Path(name).expanduser())]
    return work._replace(about=About("outlines", work.about.classes, ()), answer=answer, maker=maker)
