"""An answer for each labelled photo, from a model that didn't train on it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.config.load import Written
from pipeline.config.resolve import assign
from pipeline.data.protocol import subset
from pipeline.engine.tta import Viewer
from pipeline.engine.weights import load_trained
from pipeline.imaging.near_duplicates import pixels_of
from pipeline.log import log, progress_only
from pipeline.modes.train import train_alone
from pipeline.results.folder import Results
from pipeline.results.names import AUDIT, FOLD, HELD_OUT
from pipeline.run.kfold import make_folds
from pipeline.run.run import Run
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.user_decoder import decoder_of
from pipeline.types import Answer

if TYPE_CHECKING:
    from pipeline.base import Pipeline

FOLD_COUNT = 3
LEAST_SCORE = 0.002  # even a faint answer tells a hard object from the background
TRAININGS = 2  # what all the folds cost together
# A fold only trains: nothing is validated, and just the snapshot to resume from is kept.
PLAIN = {
    "DATA.TRAIN_SPLIT": "all",
    "DATA.UNLABELLED": "",
    "TRAIN.KFOLD": -1,
    "TRAIN.EVAL_INTERVAL": -1,
    "TRAIN.EVAL_STEPS": -1,
    "TRAIN.EARLY_STOP_PATIENCE": -1,
    "TRAIN.KEEP_SNAPSHOTS": 1,
    "TRAIN.RESUME": True,
    "TRAIN.RESUME_EPOCH": 0,
    "TRAIN.WRITERS": ["terminal"],
    "TEST.TEST_EPOCH": -1,
    "DEPLOY.AFTER_TRAIN": False,
}


def held_out_answers(run: Run, whole: Any, audited: Sequence[int]) -> list[Answer]:
    """For those samples of `whole`, which is every labelled photo."""
    answers: dict[int, Answer] = {}
    folds = make_folds(subset(whole, audited), FOLD_COUNT, run.pipe.SEED)
    written, folders = _fold_config(run, len(audited)), []
    for number, places in enumerate(folds, 1):
        trained, held = ([audited[place] for place in side] for side in places)
        log.info(f"Fold {number} of {FOLD_COUNT}: training on {len(trained)} photos, to judge the other {len(held)}")
        results = _folder(run, number, [whole.truth(index).file for index in held])
        child, task = run.child(written, fold=(trained, held), results=results, mode="train")
        answers |= zip(held, _train_and_answer(child, task, map(whole.source, held)), strict=True)
        folders.append(child.results)
    for folder in folders:
        folder.dissolve()
    return [answers[index] for index in audited]


def _fold_config(run: Run, photos: int) -> Written:
    written, train = copy.deepcopy(run.written), run.pipe.TRAIN
    trained = len({run.splits.plain_train.truth(index).file for index in range(len(run.splits.plain_train))})
    share = min(TRAININGS * trained / ((FOLD_COUNT - 1) * photos), 1)
    keys = PLAIN | {"DATA.CLASSES": run.pipe.DATA.CLASSES, "TRAIN.END_EPOCH": max(round(share * train.END_EPOCH), 1)}
    if train.MAX_STEPS > 0:
        keys["TRAIN.MAX_STEPS"] = max(TRAININGS * train.MAX_STEPS // FOLD_COUNT, 1)
    if train.LR_SCHEDULE == "plateau":  # which would need validation
        keys["TRAIN.LR_SCHEDULE"] = "cosine"
    for key, value in keys.items():
        assign(written.cfg, f"PIPELINE.{key}", value)
    return written


def _folder(run: Run, number: int, held_out: list[str]) -> Results:
    """A stopped audit's snapshots serve only if the same photos are held out."""
    folder = Results(run.results.root / AUDIT / FOLD.format(number))
    if not (run.pipe.TRAIN.RESUME and folder.read_json(HELD_OUT) == held_out):
        folder.dissolve()
        folder.refresh()
    folder.write_json(HELD_OUT, held_out)
    return folder


def _train_and_answer(run: Run, task: Pipeline, sources: Iterable[Any]) -> list[Answer]:
    with progress_only():
        train_alone(run, task)
        run.use_trained_weights()
        load_trained(run, task)
    decoder = decoder_of(task)
    spec = spec_for_decoder(decoder)
    assert decoder and spec and spec.fuse_views
    return list(Viewer(run, task, decoder, spec.fuse_views, LEAST_SCORE).answers(map(pixels_of, sources)))
