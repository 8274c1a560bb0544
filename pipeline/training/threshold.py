"""A trained model, with its score threshold fitted, for the modes that use one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.config.resolve import FIT
from pipeline.engine.weights import load_trained
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.training.validation import FITTED, too_few_to_fit, validation_figures

if TYPE_CHECKING:
    from pipeline.base import Pipeline


def load_fitted(run: Run, task: Pipeline) -> str:
    """Returns which weights they are, in words. A checkpoint's threshold serves if it was fitted for today's goal."""
    weights, settings = load_trained(run, task), run.pipe.PREDICT
    if not settings.FIT_THRESHOLD:
        return weights
    then = run.stored.config["PIPELINE"].get("PREDICT", {}) if run.stored else {}
    figures = run.models.validation = dict(run.models.validation)
    if any(then.get(key) != settings[key] for key in ("FIT_THRESHOLD", "FIT_TARGET")):
        figures = run.models.validation = {name: value for name, value in figures.items() if not name.endswith(FITTED)}
    if FITTED not in figures and (why_not := _fit(run, task)):
        if FIT in run.written.flagged:
            raise UsageError(f"{FIT}: {why_not}")
        log.info(f"The score threshold stays at {settings.SCORE_THRESHOLD}, since {why_not.splitlines()[0]}")
    elif FITTED in figures:
        goal = (
            "the best F1" if settings.FIT_THRESHOLD == "f1" else f"a {settings.FIT_THRESHOLD} of {settings.FIT_TARGET}"
        )
        log.info(f"The score threshold is {figures[FITTED]:.3f}, fitted for {goal} on validation data.")
    return weights


def _fit(run: Run, task: Pipeline) -> str:
    """Returns the reason if there is no threshold to be had."""
    try:
        if run.splits.validates_on_test:
            return "the data has no validation split, and nothing is fitted on a test split"
        if getattr(run.splits.test, "labelled", True) is False:
            return "there are no labels to fit it on"
        if too_few_to_fit(run):
            return "the validation split has too few images to fit it on"
        figures = validation_figures(run, task)
    except UsageError as error:
        return f"fitting it needs the validation data (--data): {error}"
    run.models.validation.update({name: value for name, value in figures.items() if name.endswith(FITTED)})
    return "" if FITTED in figures else "the model finds no labelled box in the validation data"
