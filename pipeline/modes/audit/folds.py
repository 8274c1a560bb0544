"""Out-of-fold predictions: an answer for each labelled photo, from a model that didn't train on it."""

import copy
from collections.abc import Iterable, Sequence

from pipeline.config.load import WrittenConfig
from pipeline.config.resolve import set_key
from pipeline.data.protocol import LabelledDataset, take_subset
from pipeline.engine.leaks import image_files
from pipeline.engine.tta import TtaPredictor
from pipeline.engine.weights import load_trained_model
from pipeline.imaging.images import load_pixels
from pipeline.log import log, progress_only
from pipeline.modes.train import train_model
from pipeline.results.folder import ResultsDir
from pipeline.results.names import AUDIT, FOLD, HELD_OUT
from pipeline.run.kfold import make_folds
from pipeline.run.run import Run
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.user_decoder import get_decoder
from pipeline.types import Answer, ImageSource

FOLD_COUNT = 3
MIN_SCORE = 0.002  # even a faint answer tells a hard object from the background
BUDGET_IN_TRAININGS = 2  # what all the folds cost together
# A fold only trains: nothing is validated, and just the snapshot to resume from is kept.
FOLD_KEYS = {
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


def predict_out_of_fold(run: Run, dataset: LabelledDataset, indices: Sequence[int]) -> dict[int, Answer]:
    """Return the answer for each of those indices into the dataset of all labelled photos."""
    folds = make_folds(take_subset(dataset, indices), FOLD_COUNT, run.pipe.SEED)
    config = _fold_config(run, len(indices))
    answers: dict[int, Answer] = {}
    folders = []
    for number, fold in enumerate(folds, 1):
        train, held_out = ([indices[position] for position in side] for side in fold)
        log.info(f"Fold {number} of {FOLD_COUNT}: training on {len(train)} photos, to judge the other {len(held_out)}")
        folder = _open_fold_folder(run, number, [dataset.truth(index).file for index in held_out])
        child = run.child(config, fold=(train, held_out), results=folder, mode="train")
        answers.update(zip(held_out, _train_and_predict(child, map(dataset.source, held_out)), strict=True))
        folders.append(folder)
    for folder in folders:
        folder.remove_all()
    return answers


def _fold_config(run: Run, photos: int) -> WrittenConfig:
    """Return the run's config, shortened so that all the folds together keep to the budget."""
    train = run.pipe.TRAIN
    training_photos = len(set(image_files(run.splits.plain_train)))
    share = min(BUDGET_IN_TRAININGS * training_photos / ((FOLD_COUNT - 1) * photos), 1)
    epochs = max(round(share * train.END_EPOCH), 1)
    keys = FOLD_KEYS | {"DATA.CLASSES": run.pipe.DATA.CLASSES, "TRAIN.END_EPOCH": epochs}
    if train.MAX_STEPS > 0:
        keys["TRAIN.MAX_STEPS"] = max(BUDGET_IN_TRAININGS * train.MAX_STEPS // FOLD_COUNT, 1)
    if train.LR_SCHEDULE == "plateau":  # which would need validation
        keys["TRAIN.LR_SCHEDULE"] = "cosine"
    config = copy.deepcopy(run.written)
    for key, value in keys.items():
        set_key(config.cfg, f"PIPELINE.{key}", value)
    return config


def _open_fold_folder(run: Run, number: int, held_out: list[str]) -> ResultsDir:
    """Return a fold's folder, which keeps a stopped audit's snapshots only if the same photos are held out."""
    folder = ResultsDir(run.results.root / AUDIT / FOLD.format(number))
    if not (run.pipe.TRAIN.RESUME and folder.read_json(HELD_OUT) == held_out):
        folder.remove_all()
        folder.refresh()
    folder.write_json(HELD_OUT, held_out)
    return folder


def _train_and_predict(run: Run, sources: Iterable[ImageSource]) -> list[Answer]:
    with progress_only():
        train_model(run)
        run.use_trained_weights()
        load_trained_model(run)
    decoder = get_decoder(run.task)
    spec = spec_for_decoder(decoder)
    assert decoder and spec and spec.fuse_views
    return list(TtaPredictor(run, decoder, spec.fuse_views, MIN_SCORE).answers(map(load_pixels, sources)))
