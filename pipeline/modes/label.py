"""The label command: drafts for a folder of photos from a teacher, and outlines for boxes from Segment Anything."""

import hashlib
import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch

from pipeline.config.load import flat_values
from pipeline.config.schema import PREPROCESSING_KEYS
from pipeline.data.drafts import DraftExporter, ShapeConverter
from pipeline.data.formats.shapes import BOX, POLYGON, Shape
from pipeline.data.protocol import LabelledDataset
from pipeline.data.source import MediaSource
from pipeline.engine.model import Model
from pipeline.errors import Stopped, UsageError
from pipeline.imaging.drawing import encode_jpeg
from pipeline.imaging.images import read_image
from pipeline.log import log
from pipeline.modes.predict.tally import Tally
from pipeline.networks.sam import SamSegmenter
from pipeline.progress import progress_bar
from pipeline.results.checkpoint import (
    PRETRAINED_DESCRIPTION,
    PRETRAINED_DETECTOR,
    find_default_weights,
    hub_model_name,
    resolve_weights,
)
from pipeline.results.files import as_json
from pipeline.results.names import ANSWER_CACHE, LABEL
from pipeline.run.choose_config import choose_config
from pipeline.run.options import Options
from pipeline.run.read_config import read_config
from pipeline.run.run import Run
from pipeline.run.signals import handle_stop_signals
from pipeline.tasks.boxes.spec import DETECTION_KEYS, box_shapes
from pipeline.tasks.registry import TASKS
from pipeline.types import Answer

# The settings that change a teacher's answers.
TEACHER_KEYS = (
    *(f"PIPELINE.DATA.{key}" for key in (*PREPROCESSING_KEYS, "CLASS_MAP", "CLASSES")),
    *(f"PIPELINE.TEST.{key}" for key in ("NMS_IOU", "MAX_DETECTIONS", "TEST_EPOCH")),
    "PIPELINE.PREDICT.SCORE_THRESHOLD",
)


class OutlinedAnswer(Answer, total=False):
    outlines: list[list[list[float]]]  # the polygons of each box


class ImageToLabel(NamedTuple):
    stem: str
    pixels: np.ndarray
    file: Path | None  # a video's frame has none
    split: str = ""
    gt: Answer | None = None  # the user's own boxes


class LabellingJob(NamedTuple):
    """The images, and the way to the labels of each."""

    images: Iterator[ImageToLabel]
    total: int
    answer: Callable[[ImageToLabel], Answer]
    cache_key: Sequence[object]  # all that the answers depend on, beside the images
    to_shapes: ShapeConverter
    classes: Sequence[str]
    points: Sequence[str] = ()
    has_boxes: bool = True


def label(options: Options, outlines: str | None, load: Callable[..., Model]) -> None:
    """Write label/. `load` is `pipeline.load`, which opens the teacher."""
    teacher = options.teacher or options.weights
    if bool(options.source) == bool(options.data):
        raise UsageError("`label` takes --source, the photos or video after it, or else --data DIR with --outlines")
    if options.data and (teacher or not outlines):
        raise UsageError(
            "with --data, `label` outlines your own boxes: give --outlines hf://OWNER/NAME, and no teacher"
        )
    run = _start_run(options)
    cuda = options.cuda or torch.cuda.is_available()
    run.world.device(cuda)
    with run.results.locked(), run.logging(), handle_stop_signals(_stop):
        # A corrected label would otherwise be lost, or pass for a draft.
        run.results.require_free(*run.results.files_under(LABEL))
        if options.data:
            job = _job_from_dataset(run)
        else:
            job = _job_from_teacher(run, teacher or find_default_weights(run.results.root), load, cuda)
        if outlines:
            job = _with_outlines(job, hub_model_name(outlines) or outlines, "cuda" if cuda else "cpu")
        log.debug(f"Labelling on {'the GPU' if cuda else 'the processor'}")
        _write_drafts(run, job)


def _start_run(options: Options) -> Run:
    """Return a run that has a config and a results folder, but no task."""
    options = replace(options, mode="predict", weights=None)
    if options.data:
        options = replace(options, task="boxes", cfg=options.cfg or None)
    else:
        options = replace(options, task=None, cfg=options.cfg or {})
    options = choose_config(options)
    return Run(options, read_config(options, DETECTION_KEYS))


def _stop(number: int, _frame: object) -> None:
    raise Stopped(128 + number)


def _job_from_teacher(run: Run, teacher: str | Path, load: Callable[..., Model], cuda: bool) -> LabellingJob:
    assert run.options.source
    source = MediaSource(run.options.source, run.results.root, run.pipe.DATA.MAX_MEGAPIXELS)
    if source.video and source.video.is_live:
        raise UsageError(f"{source.name} has no end; record it, and label the file")
    if Path(run.options.source).expanduser().resolve().is_relative_to((run.results.root / LABEL).resolve()):
        raise UsageError(f"{source.name} lies in the folder that is written anew; choose another --output")
    config = flat_values(run.written.cfg).items()
    opts = {key: value for key, value in config if key in TEACHER_KEYS and key in run.written.given}
    weights = resolve_weights(teacher)
    model = load(teacher, opts=opts or None, cuda=cuda and weights is not None)
    spec = TASKS.get(model.task)
    if not (spec and spec.to_shapes):
        raise UsageError(f"{teacher} gives answers that no label format holds")
    log.info(f"Labelling with {PRETRAINED_DESCRIPTION if teacher == PRETRAINED_DETECTOR else teacher}")
    images = (ImageToLabel(source.stem(name), pixels, source.files.get(name)) for name, pixels in source)
    key = [str(teacher), _stat_weights(Path(weights or teacher).expanduser()), opts]

    def answer(image: ImageToLabel) -> Answer:
        return cast(Answer, model(image.pixels))

    return LabellingJob(images, source.count, answer, key, spec.to_shapes, model.classes, model.points, spec.has_boxes)


def _stat_weights(path: Path) -> list[tuple[str, int, int]]:
    """Return the name, size and time of a model's files, which change when it is trained anew under the same name."""
    files = [file for file in sorted([path, *path.glob("*"), *path.glob("deploy*/*")]) if file.is_file()]
    weights = (file for file in files if file.suffix in (".pth", ".safetensors", ".onnx", ".json"))
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in weights]


def _job_from_dataset(run: Run) -> LabellingJob:
    """Return the job whose answers are the user's own boxes."""
    dataset = run.splits.open("all")
    if not hasattr(dataset, "survey") or getattr(dataset, "task", "") != "boxes":
        raise UsageError("--outlines needs a dataset of boxes, in a format that edgepipe reads")
    survey = dataset.survey
    has_splits = not survey.made_split and "all" not in survey.splits
    views = {split: dataset.view(split, train=False) for split in survey.splits} if has_splits else {"": dataset}
    images = (image for split, view in views.items() for image in _images_with_boxes(view, split))
    total = sum(map(len, views.values()))
    return LabellingJob(
        images, total, lambda image: image.gt or {}, [], ShapeConverter(BOX, box_shapes), dataset.classes
    )


def _images_with_boxes(dataset: LabelledDataset, split: str) -> Iterator[ImageToLabel]:
    truths = [dataset.truth(index) for index in range(len(dataset))]
    stem_counts = Counter(Path(truth.file).stem.casefold() for truth in truths)
    for index, truth in enumerate(truths):
        stem = Path(truth.file).stem
        if stem_counts[stem.casefold()] > 1:
            stem += f"~{index}"
        kept = [row for row, name in enumerate(truth.labels) if name in dataset.classes and not truth.ignored[row]]
        gt = Answer(labels=[truth.labels[row] for row in kept], boxes=truth.boxes[kept].tolist())
        file = dataset.source(index)
        if not isinstance(file, str | Path):
            raise UsageError("--outlines needs a dataset whose photos are files of their own")
        try:
            yield ImageToLabel(stem, read_image(file), Path(file), split, gt)
        except UsageError as error:  # opening the dataset checked only the file's header
            log.warning(error)


def _with_outlines(job: LabellingJob, model: str, device: str) -> LabellingJob:
    """Return the same job, with Segment Anything's outline for each box."""
    if not job.has_boxes:
        raise UsageError("--outlines starts from boxes, and the teacher gives none")
    outline = SamSegmenter(model, device)

    def answer(image: ImageToLabel) -> Answer:
        detections = job.answer(image)
        boxes = detections["boxes"]
        return OutlinedAnswer(labels=detections["labels"], boxes=boxes, outlines=outline(image.pixels, boxes))

    cache_key = [*job.cache_key, model, _stat_weights(Path(model).expanduser())]
    return job._replace(answer=answer, cache_key=cache_key, to_shapes=ShapeConverter(POLYGON, _polygons), points=())


def _polygons(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    pairs = zip(box_shapes(answer, size, classes, points), cast(OutlinedAnswer, answer)["outlines"], strict=True)
    return [Shape(POLYGON, shape.label, shape.box, outline=outline) for shape, outline in pairs]


def _write_drafts(run: Run, job: LabellingJob) -> None:
    """Label each image, and replace what label/ held before. Answers are cached, so that a stopped run can go on."""
    results = run.results
    written: set[str] = set()

    def save(name: str, content: str | bytes) -> None:
        written.add(results.write(f"{LABEL}/{name}", content))

    drafts = DraftExporter(run.pipe.PREDICT.DRAFTS or ["coco"], job.to_shapes, job.classes, job.points, save)
    if not drafts.writers:
        raise UsageError("none of the formats in PIPELINE.PREDICT.DRAFTS can hold these labels")
    photos, cache_hits, tally = 0, 0, Tally(best_only=False)
    with progress_bar("label", job.total) as advance:
        for image in job.images:
            suffix = image.file.suffix if image.file else ".jpg"
            content = image.file.read_bytes() if image.file else encode_jpeg(image.pixels)
            digest = hashlib.sha256(as_json([job.cache_key, image.gt]).encode() + content).hexdigest()
            cache_name = f"{LABEL}/{ANSWER_CACHE}/{digest[:24]}.json"
            written.add(cache_name)
            if cached := results.read(cache_name):
                answer = json.loads(cached)
                cache_hits += 1
            else:
                answer = job.answer(image)
                if "mask" not in answer:  # a segmenter's is large, and quick to make again
                    results.write(cache_name, as_json(answer))
            drafts.add(image.stem, suffix, content, image.pixels.shape[:2], answer, image.split)
            photos += 1
            tally.add(answer)
            advance()
    if not photos:
        raise UsageError("none of the photos could be read")

    folders = [str(results.root / LABEL / name) for name in drafts.finish()]
    drafts.mark_as_model_labelled()
    results.clear(LABEL, keep=written)
    if cache_hits:
        log.info(f"{cache_hits} photos were answered in an earlier run")
    log.info(tally.describe(photos, "photo"))
    log.info(f"Drafts to correct, marked as model-labelled: {' and '.join(folders)}")
    log.info(f"Once you have corrected them, train on them:\n  edgepipe train {shlex.quote(folders[0])}")
