"""The label command: drafts for a folder of photos from a teacher, and outlines for boxes from Segment Anything."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import torch

from pipeline.data.drafts import DraftExporter, ShapeConverter
from pipeline.data.folder.names import is_image
from pipeline.data.formats.shapes import BOX, POLYGON, TAG, Shape
from pipeline.engine.model import Model
from pipeline.errors import Stopped, UsageError
from pipeline.imaging.drawing import encode_jpeg
from pipeline.log import log
from pipeline.modes.label import cache
from pipeline.modes.label.findings import FindingsSummary
from pipeline.modes.label.photos import ImageToLabel, PhotosToLabel, open_boxes, open_source
from pipeline.modes.label.teacher import Teacher
from pipeline.modes.predict.tally import Tally
from pipeline.networks.sam import SamSegmenter
from pipeline.progress import progress_bar
from pipeline.results.checkpoint import (
    PRETRAINED_DESCRIPTION,
    PRETRAINED_DETECTOR,
    find_default_weights,
    hub_model_name,
)
from pipeline.results.names import LABEL, LABEL_SHEET
from pipeline.run.choose_config import choose_config
from pipeline.run.options import Options
from pipeline.run.read_config import read_config
from pipeline.run.run import Run
from pipeline.run.signals import handle_stop_signals
from pipeline.tasks.boxes.spec import DETECTION_KEYS, box_shapes
from pipeline.types import Answer


class OutlinedAnswer(Answer, total=False):
    outlines: list[list[list[float]]]  # the polygons of each box


class Labeller(NamedTuple):
    """The way to a photo's labels."""

    answer: Callable[[ImageToLabel, bytes], Answer]  # takes its file's content too
    to_shapes: ShapeConverter
    classes: Sequence[str]
    points: Sequence[str] = ()


def label(options: Options, outlines: str | None, pick: int | None, load: Callable[..., Model]) -> None:
    """Write label/. `load` is `pipeline.load`, which opens the teacher."""
    teacher_name = options.teacher or options.weights
    _check_flags(options, bool(teacher_name), bool(outlines), pick)
    run = _start_run(options)
    cuda = options.cuda or torch.cuda.is_available()
    run.world.device(cuda)
    with run.results.locked(), run.logging(LABEL_SHEET), handle_stop_signals(_stop):
        # A corrected label would otherwise be lost, or pass for a draft.
        run.results.require_free(*run.results.files_under(LABEL))
        answers, summary = cache.AnswerCache(run.results), None
        if options.data:
            photos, classes = open_boxes(run)
            labeller = Labeller(lambda image, _: image.gt or {}, ShapeConverter(BOX, box_shapes), classes)
        else:
            teacher_name = teacher_name or find_default_weights(run.results.root)
            teacher = Teacher(run, teacher_name, load, cuda, answers)
            if outlines and not teacher.spec.has_boxes:
                raise UsageError("--outlines starts from boxes, and the teacher gives none")
            photos, summary = open_source(run, pick, answers), FindingsSummary(teacher.new_names)
            title = PRETRAINED_DESCRIPTION if teacher_name == PRETRAINED_DETECTOR else teacher_name
            log.info(f"Labelling with {title}")
            labeller = _ask_teacher(teacher, summary)
        if outlines:
            labeller = _with_outlines(labeller, hub_model_name(outlines) or outlines, cuda, answers)
        log.debug(f"Labelling on {'the GPU' if cuda else 'the processor'}")
        tally, folders = _write_drafts(run, photos, labeller, answers)
        if summary:
            _show_findings(run, summary, teacher)
        log.info(f"{tally}\nThe drafts, marked as model-labelled, are in {' and '.join(folders)}")
        log.info(f"To check them:\n  edgepipe review {shlex.quote(str(run.results.root / LABEL))}")


def _check_flags(options: Options, has_teacher: bool, has_outlines: bool, pick: int | None) -> None:
    if bool(options.source) == bool(options.data):
        raise UsageError("`label` takes --source, the photos or video after it, or else --data DIR with --outlines")
    if options.data and (has_teacher or pick is not None or not has_outlines):
        raise UsageError(
            "with --data, `label` outlines your own boxes: give --outlines hf://OWNER/NAME, and no teacher or --pick"
        )
    if pick is not None and pick < 1:
        raise UsageError(f"--pick takes a number of photos, such as 40, not {pick}")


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
    log.info("Stopped. The answers so far are kept, so the same command goes on from here.")
    raise Stopped(128 + number)


def _ask_teacher(teacher: Teacher, summary: FindingsSummary) -> Labeller:
    def answer(image: ImageToLabel, content: bytes) -> Answer:
        findings = teacher.ask(image.pixels, content)
        summary.add(image.pixels, findings)
        return findings.draft

    return Labeller(answer, teacher.to_shapes, teacher.classes, teacher.points)


def _with_outlines(labeller: Labeller, model: str, cuda: bool, answers: cache.AnswerCache) -> Labeller:
    """Return the same labeller, with Segment Anything's outline for each box."""
    outline = SamSegmenter(model, "cuda" if cuda else "cpu")
    key = cache.identify_model(model, Path(model).expanduser())

    def answer(image: ImageToLabel, content: bytes) -> Answer:
        detections = labeller.answer(image, content)
        boxes = detections["boxes"]
        outlines = answers.get([key, boxes], content, lambda: outline(image.pixels, boxes))
        return cast(OutlinedAnswer, {**detections, "outlines": outlines})

    return Labeller(answer, ShapeConverter(POLYGON, _polygons), labeller.classes)


def _polygons(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    pairs = zip(box_shapes(answer, size, classes, points), cast(OutlinedAnswer, answer)["outlines"], strict=True)
    return [replace(shape, kind=POLYGON, outline=outline) for shape, outline in pairs]


def _write_drafts(
    run: Run, photos: PhotosToLabel, labeller: Labeller, answers: cache.AnswerCache
) -> tuple[str, list[str]]:
    """Label each photo, and replace the drafts that label/ held. Return a line on what they hold, and their folders."""
    results = run.results
    written: set[str] = set()

    def save(name: str, content: str | bytes) -> None:
        written.add(results.write(f"{LABEL}/{name}", content))

    formats = run.pipe.PREDICT.DRAFTS or ["labelme" if labeller.to_shapes.kind == TAG else "coco"]
    drafts = DraftExporter(formats, labeller.to_shapes, labeller.classes, labeller.points, save)
    if not drafts.writers:
        raise UsageError("none of the formats in PIPELINE.PREDICT.DRAFTS can hold these labels")
    count, reused, tally = 0, 0, Tally(best_only=False)
    with progress_bar("label", photos.total) as advance:
        for count, image in enumerate(photos.images, 1):  # noqa: B007
            suffix = image.file.suffix if image.file else ".jpg"
            content = image.file.read_bytes() if image.file else encode_jpeg(image.pixels)
            hits, misses = answers.hits, answers.misses
            answer = labeller.answer(image, content)
            drafts.add(image.stem, suffix, content, image.pixels.shape[:2], answer, image.split)
            tally.add(answer)
            reused += (was_done := answers.hits > hits and answers.misses == misses)
            advance(was_done=was_done)
    if not count:
        raise UsageError("none of the photos could be read")
    if reused:
        log.info(f"{reused} {photos.noun}s were answered in an earlier run")
    folders = [str(results.root / LABEL / name) for name in drafts.finish()]
    drafts.mark_as_model_labelled()
    kept = {*written, *results.files_under(cache.FOLDER)}
    if any(is_image(name) and name not in kept for name in results.files_under(LABEL)):
        log.info("Earlier drafts of other photos, or in other formats, are gone. Another --output would keep them.")
    results.clear(LABEL, keep=kept)
    return tally.describe(count, photos.noun), folders


def _show_findings(run: Run, summary: FindingsSummary, teacher: Teacher) -> None:
    summary.log_table()
    run.results.remove([LABEL_SHEET])
    if (sheet := summary.draw_sheet()) is not None:
        run.results.write(LABEL_SHEET, encode_jpeg(sheet))
        log.info(f"Some of each class: {run.results.root / LABEL_SHEET}")
    if thresholds := set(teacher.thresholds.values()):
        least = f"{min(thresholds):.3g}" + (f" to {max(thresholds):.3g}" if len(thresholds) > 1 else "")
        log.info(
            f"The threshold is {least}, and weaker finds have half of that or more. The teacher's answers are kept, "
            "so another --threshold or --classes doesn't run it again."
        )
