"""Judging thresholds on the very photos that they were fitted on, without flattering them."""

import numpy as np

from pipeline.data.protocol import get_grouping
from pipeline.engine.provenance import holds_photos
from pipeline.log import logging_to
from pipeline.run.run import Run
from pipeline.tasks.registry import evaluator_for
from pipeline.types import Provenance, Row

FOLDS = 5
CROSS_FITTED = (
    "These photos also set the model's thresholds. So whatever depends on a threshold is cross-fitted: each fifth of "
    "the photos is judged at thresholds from the others."
)


def cross_fit_thresholds(run: Run, rows: list[Row], provenance: Provenance) -> list[Row] | None:
    """Return the rows as thresholds that never saw them judge them, or None if the model's own are such."""
    decoder = run.decoder()
    if not (decoder and len(rows) > 1 and holds_photos(run.test_set, provenance.get("fitted_on", ()))):
        return None
    evaluator = evaluator_for(decoder, run.cfg)
    if not evaluator.uses_fitted_thresholds(run.models.validation):
        return None
    folds, judged = get_grouping(run.test_set).deal(FOLDS), dict[int, Row]()
    with logging_to(None, speak=False):
        for fold in np.unique(folds):
            inside, outside = (np.flatnonzero(is_on_side).tolist() for is_on_side in (folds == fold, folds != fold))
            fold_rows = evaluator.cross_fit([rows[index] for index in inside], [rows[index] for index in outside])
            judged.update(zip(inside, fold_rows, strict=True))
    return [judged[index] for index in range(len(rows))]
