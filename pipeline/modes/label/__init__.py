"""--mode label: drafts for a folder of photos from a teacher, and outlines for boxes from Segment Anything."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.config.check import leaves
from pipeline.config.load import Written, plain
from pipeline.config.schema import PREPROCESSING_KEYS
from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import BOX, POLYGON, Shape
from pipeline.data.source import Source
from pipeline.engine.predictor import Predictor
from pipeline.errors import Stopped, UsageError
from pipeline.log import log
from pipeline.modes.label.drafts import Answer, ImageToLabel, Work, write_drafts
from pipeline.networks.sam import Outliner
from pipeline.results.checkpoint import hub_name, weights_at
from pipeline.results.default_weights import default_weights
from pipeline.results.names import LABEL
from pipeline.run.choose_config import choose_config
from pipeline.run.options import Options
from pipeline.run.read_config import read_config
from pipeline.run.run import Run
from pipeline.run.signals import handling
from pipeline.tasks.boxes.model_keys import DETECTION_KEYS
from pipeline.tasks.boxes.spec import box_shapes

# The settings that change a teacher's answers.
TEACHER_KEYS = tuple(
    f"PIPELINE.{key}"
    for key in (
        *(f"DATA.{name}" for name in (*PREPROCESSING_KEYS, "CLASS_MAP", "CLASSES")),
        *("PREDICT.SCORE_THRESHOLD", "TEST.NMS_IOU", "TEST.MAX_DETECTIONS", "TEST.TEST_EPOCH"),
    )
)


def label(options: Options, teacher: str | Path | None, outlines: str | None, load: Callable[..., Predictor]) -> None:
    """Write label/. `load` is `pipeline.load`, which opens the teacher."""
    teacher = teacher or options.weights
    if bool(options.source) == bool(options.data):
        raise UsageError("--mode label takes --source PHOTOS with a --teacher, or else --data DIR with --outlines")
    if options.data and (teacher or not outlines):
        raise UsageError(
            "with --data, --mode label outlines your own boxes: give --outlines hf://OWNER/NAME, and no teacher"
        )
    plain_options = replace(options, mode="predict", weights=None, task="boxes" if options.data else None)
    plain_options = choose_config(replace(plain_options, cfg=options.cfg or (None if options.data else {})))
    run = Run(plain_options, read_config(plain_options, DETECTION_KEYS))
    is_cuda = options.cuda or torch.cuda.is_available()
    run.world.device(is_cuda)
    with run.results.locked(), run.logging(), handling(_stop):
        run.results.claim(*run.results.under(LABEL))  # a corrected label would otherwise be lost, or pass for a draft
        work = (
            _own_boxes(run)
            if options.data
            else _taught(run, teacher or default_weights(run.results.root), is_cuda, load)
        )
        if outlines:
            work = _outlined(work, hub_name(outlines) or outlines, "cuda" if is_cuda else "cpu")
        log.info(f"Labelling on {'the GPU' if is_cuda else 'the processor'}. A run that is stopped goes on from there.")
        write_drafts(run, work)


def _stop(number: int, _frame: Any) -> None:
    raise Stopped(128 + number)


def _taught(run: Run, teacher: str | Path, is_cuda: bool, load: Callable[..., Predictor]) -> Work:
    assert run.options.source
    source = Source(run.options.source, run.results.root, run.pipe.DATA.MAX_MEGAPIXELS)
    if source.video and source.video.is_live:
        raise UsageError(f"{source.name} has no end; record it, and label the file")
    if Path(run.options.source).expanduser().resolve().is_relative_to((run.results.root / LABEL).resolve()):
        raise UsageError(f"{source.name} lies in the folder that is written anew; choose another --output")
    opts, weights = _teacher_settings(run.written), weights_at(teacher)
    model = load(teacher, opts=opts or None, cuda=is_cuda and weights is not None)
    spec, classes, points = model.answer_format
    if not (spec and spec.to_shapes):
        raise UsageError(f"{teacher} gives answers that no label format holds")
    log.info(f"The teacher is {teacher}")
    if source.video:
        photos = (ImageToLabel("", source.stem(name), pixels) for name, pixels in source)
    else:
        photos = (ImageToLabel("", source.stem(name), file) for name, file in source.files.items())
    maker = [str(teacher), _stamps(Path(weights or teacher).expanduser()), opts]
    return Work(
        photos,
        source.count,
        spec.to_shapes,
        classes,
        points,
        spec.has_boxes,
        lambda _, image: dict(model(image)),
        maker,
    )


def _teacher_settings(written: Written) -> dict[str, Any]:
    return {key: value for key, value in leaves(plain(written.cfg)) if key in TEACHER_KEYS and key in written.given}


def _stamps(path: Path) -> list[Any]:
    """By which a teacher that was trained anew under the same name is known."""
    files = [file for file in sorted([path, *path.glob("*"), *path.glob("deploy*/*")]) if file.is_file()]
    weights = (file for file in files if file.suffix in (".pth", ".safetensors", ".onnx", ".json"))
    return [[file.name, file.stat().st_size, file.stat().st_mtime_ns] for file in weights]


def _own_boxes(run: Run) -> Work:
    data = run.splits.open("all")
    if not hasattr(data, "survey") or getattr(data, "task", "") != "boxes":
        raise UsageError("--outlines needs a dataset of boxes, in a format that edgepipe reads")
    is_named = not data.survey.made_split and "all" not in data.survey.splits
    views = {split: data.view(split, train=False) for split in data.survey.splits} if is_named else {"": data}

    def photos() -> Iterator[ImageToLabel]:
        for split, view in views.items():
            stems = Counter(Path(truth.file).stem.casefold() for truth in view.truths())
            for number, truth in enumerate(view.truths()):
                stem = Path(truth.file).stem
                rows = [row for row, name in enumerate(truth.labels) if name in data.classes and not truth.ignored[row]]
                known = {"labels": [truth.labels[row] for row in rows], "boxes": truth.boxes[rows].tolist()}
                yield ImageToLabel(
                    split, stem if stems[stem.casefold()] == 1 else f"{stem}~{number}", Path(view.source(number)), known
                )

    count = sum(map(len, views.values()))
    return Work(
        photos(),
        count,
        ShapeConverter(BOX, box_shapes),
        data.classes,
        (),
        True,
        lambda photo, _: dict(photo.known or {}),
        [],
    )


def _outlined(work: Work, name: str, device: str) -> Work:
    if not work.has_boxes:
        raise UsageError("--outlines starts from boxes, and the teacher gives none")
    outline = Outliner(name, device)

    def answer(photo: ImageToLabel, image: np.ndarray) -> Answer:
        found = work.answer(photo, image)
        return {"labels": found["labels"], "boxes": found["boxes"], "outlines": outline(image, found["boxes"])}

    maker = [*work.maker, name, _stamps(Path(name).expanduser())]
    return work._replace(to_shapes=ShapeConverter(POLYGON, _polygon_shapes), points=(), answer=answer, maker=maker)


def _polygon_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    shapes = box_shapes(answer, size, classes, points)
    return [
        Shape(POLYGON, shape.label, shape.box, outline=own)
        for shape, own in zip(shapes, answer["outlines"], strict=True)
    ]
