"""A trained model, with its score threshold fitted, for the modes that use one."""

from pipeline.config.resolve import FIT_THRESHOLD_KEY
from pipeline.engine.weights import load_trained_model
from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.training.validation import SCORE_THRESHOLD, has_too_few_to_fit, validation_metrics


def load_with_threshold(run: Run) -> str:
    """Load the trained model, and fit its threshold unless it has one for today's goal. Return the weights' name."""
    weights_name = load_trained_model(run)
    predict = run.pipe.PREDICT
    if not predict.FIT_THRESHOLD:
        return weights_name
    stored_predict = run.stored.config["PIPELINE"].get("PREDICT", {}) if run.stored else {}
    has_same_goal = all(stored_predict.get(key) == predict[key] for key in ("FIT_THRESHOLD", "FIT_TARGET"))
    metrics = run.models.validation = {
        name: value
        for name, value in run.models.validation.items()
        if has_same_goal or not name.endswith(SCORE_THRESHOLD)
    }
    if SCORE_THRESHOLD not in metrics and (obstacle := _fit_threshold(run)):
        if FIT_THRESHOLD_KEY in run.written.flagged:
            raise UsageError(f"{FIT_THRESHOLD_KEY}: {obstacle}")
        log.info(f"The score threshold stays at {predict.SCORE_THRESHOLD}, since {obstacle.splitlines()[0]}")
    else:
        goal = "the best F1" if predict.FIT_THRESHOLD == "f1" else f"a {predict.FIT_THRESHOLD} of {predict.FIT_TARGET}"
        log.info(f"The score threshold is {metrics[SCORE_THRESHOLD]:.3f}, fitted for {goal} on validation data.")
    return weights_name


def _fit_threshold(run: Run) -> str:
    """Add the fitted thresholds to the model's validation metrics. Return the reason if there are none to be had."""
    try:
        if run.splits.validates_on_test:
            return "the data has no validation split, and nothing is fitted on a test split"
        if getattr(run.splits.test, "labelled", True) is False:
            return "there are no labels to fit it on"
        if has_too_few_to_fit(run):
            return "the validation split has too few images to fit it on"
        metrics = validation_metrics(run)
    except UsageError as error:
        return f"fitting it needs the validation data (--data): {error}"
    run.models.validation.update({name: value for name, value in metrics.items() if name.endswith(SCORE_THRESHOLD)})
    return "" if SCORE_THRESHOLD in metrics else "the model finds no labelled box in the validation data"
