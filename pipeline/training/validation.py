"""The validation split's uses: picking the best weights during training, and fitting the score threshold."""

import logging
import math
from dataclasses import dataclass
from textwrap import shorten

from torch import nn

from pipeline.config.resolve import FIT_THRESHOLD_KEY, LOWER_IS_BETTER
from pipeline.engine.evaluate import evaluate
from pipeline.engine.provenance import sample_photo_ids
from pipeline.engine.snapshots import Snapshots
from pipeline.engine.weights import load_trained_model, restore_checkpoint
from pipeline.errors import UsageError
from pipeline.log import COLUMNS, log, log_briefly
from pipeline.run.run import Run
from pipeline.run.splits import is_steered_by_validation, is_tiny, warn_if_tiny
from pipeline.tasks.decoder import prediction_rows
from pipeline.tasks.registry import evaluator_for
from pipeline.training.ema import Ema
from pipeline.training.record import MAIN_MODEL, BestScore, MetricGoal, best_metric_goal
from pipeline.types import Metrics

SCORE_THRESHOLD = "score_threshold"  # the fitted threshold's name among the metrics
BEST_THRESHOLD = "best_threshold"  # a metric that a decoder takes for its threshold
SCORE_TOLERANCE = 1e-4  # a GPU, or another layout, rounds otherwise


@dataclass
class Validation:
    """The metrics of one step's weights: under `model`, and under `ema` if there is an average."""

    step: int
    metrics: dict[str, Metrics]

    def flat_metrics(self) -> Metrics:
        return self.metrics["model"] | {f"ema/{name}": value for name, value in self.metrics.get("ema", {}).items()}


def has_too_few_to_fit(run: Run) -> bool:
    """Return whether the validation split is too small to fit a threshold on, unless a flag asks for one."""
    return is_tiny(run.splits.validation) and FIT_THRESHOLD_KEY not in run.written.flagged


def validation_metrics(run: Run) -> Metrics:
    """Return the metrics of the validation split, with the score threshold if one is to be fitted."""
    metrics = evaluate(run, run.splits.validation, with_loss=run.pipe.TRAIN.EVAL_LOSS)
    predict = run.pipe.PREDICT
    if has_too_few_to_fit(run) or run.splits.lacks_val_split:
        return {name: value for name, value in metrics.items() if name != BEST_THRESHOLD}
    decoder = run.decoder() if predict.FIT_THRESHOLD else None
    rows = prediction_rows(run.logger.table)
    if not (decoder and rows):
        return metrics
    return metrics | evaluator_for(decoder, run.cfg).fit_thresholds(rows, predict.FIT_THRESHOLD, predict.FIT_TARGET)


class Validator:
    def __init__(self, run: Run, trained: nn.Module) -> None:
        self.run, self.trained = run, trained
        train = run.pipe.TRAIN
        self.is_enabled = train.EVAL_INTERVAL > 0 or train.EVAL_STEPS > 0
        self.goal = best_metric_goal(run)
        steers_training = is_steered_by_validation(run.cfg)
        if steers_training and not (self.is_enabled and self.goal):
            raise UsageError("plateau and early stopping need TRAIN.BEST_METRIC, and EVAL_INTERVAL or EVAL_STEPS")
        if self.goal and self.goal.higher and LOWER_IS_BETTER.search(self.goal.metric):
            log.warning(f"the highest {self.goal.metric} will count as the best; for the lowest, set BEST_MODE: min")
        # Whether the metrics pick the best weights. If not, the last are the best.
        self.selects_best = steers_training or not self.is_enabled or self._may_choose()
        self.goals = {MAIN_MODEL: self.goal} if self.goal else {}  # for each model that has a best of its own
        for name, extra in run.models.extra.items():
            if extra.best_metric:
                self.goals[name] = MetricGoal(extra.best_metric, higher=extra.best_mode == "max")

    def _may_choose(self) -> bool:
        splits = self.run.splits
        if is_tiny(splits.validation):
            warn_if_tiny(splits.validation)
            return False
        # The built-in recipes end at their best, with a falling rate and an average. A user's own may well not.
        if not (self.goal and hasattr(self.run.task, "spec") and splits.validation_is_test):
            return True
        log.info("One held-out split both validates and tests, so the last weights are the model.")
        return False

    def validate(self, ema: Ema | None) -> Validation:
        metrics = {"model": self._evaluate()}
        if ema:
            with ema.applied():
                metrics["ema"] = self._evaluate()
        return Validation(self.run.models.step, metrics)

    def _evaluate(self) -> Metrics:
        self.run.world.broadcast(self.trained.buffers())  # the statistics that snapshots hold
        return validation_metrics(self.run)

    def choose_weights(self, validation: Validation) -> str:
        """Return `ema`, or `model` if there is no average or the raw weights beat it."""
        metrics, goal = validation.metrics, self.goal
        if "ema" not in metrics:
            return "model"
        raw_is_better = goal and self.selects_best and goal.score(metrics["model"]) > goal.score(metrics["ema"])
        return "model" if raw_is_better else "ema"

    def rescore(self, model: str, snapshots: Snapshots) -> BestScore | None:
        """Score a model's best checkpoint on today's data, and return the new score if it has moved.

        This leaves the checkpoint's weights in the models.
        """
        world, goal = self.run.world, self.goals[model]
        best = world.on_main(lambda: snapshots.load_first_intact([snapshots.best(model)]))
        if best is None or best.config is None:
            return None
        restore_checkpoint(self.run, best, best.weights if model == MAIN_MODEL else best.state["model"])
        metrics = self._evaluate()
        old = best.state["record"]["best"].get(model)
        saved_at = old or best.state
        new = goal.best_score(metrics, saved_at["epoch"], saved_at["step"])
        is_comparable = old and goal.is_goal_of(old)
        if is_comparable and math.isclose(old["score"], new["score"], rel_tol=SCORE_TOLERANCE, abs_tol=1e-9):
            return None
        had = f"{old['metric']} {old['score'] if old['higher'] else -old['score']:.4f}" if old else "no figure"
        log.warning(
            f"the validation data or the metric has changed: {best.path.name} had {had}, "
            f"and now scores {goal.metric} {metrics[goal.metric]:.4f}, which is the figure to beat"
        )
        best.state["record"]["best"][model] = new
        if model == MAIN_MODEL:
            best.state["validation"] = metrics
            best.state.get("provenance", {}).update(fitted_on=sample_photo_ids(self.run.splits.validation))
        world.on_main(lambda: snapshots.save(best.state, [best.path]))
        return new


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
    elif SCORE_THRESHOLD not in metrics:
        log.warning(f"the score threshold stays at {predict.SCORE_THRESHOLD}, since no answer in validation is right")
    else:
        goal = "the best F1" if predict.FIT_THRESHOLD == "f1" else f"a {predict.FIT_THRESHOLD} of {predict.FIT_TARGET}"
        level = logging.DEBUG if run.splits.fold else logging.INFO  # each fold has its own
        log.log(level, f"The score threshold is {metrics[SCORE_THRESHOLD]:.3f}, fitted for {goal} on validation data.")
        own = [
            f"{name.rpartition('/')[0]} {value:.3f}"
            for name, value in metrics.items()
            if name.endswith(f"/{SCORE_THRESHOLD}")
        ]
        if own:
            sentence = f"These classes have one of their own: {shorten(', '.join(own), 300)}"
            log_briefly(sentence, shorten(sentence, COLUMNS), logging.DEBUG if run.mode == "predict" else level)
    return weights_name


def _fit_threshold(run: Run) -> str:
    """Add the fitted thresholds to the model's validation metrics. Return the reason if the data doesn't allow that."""
    try:
        if run.splits.lacks_val_split:
            return "the data has no validation split, and nothing is fitted on a test split"
        if getattr(run.splits.validation, "labelled", True) is False:
            return "there are no labels to fit it on"
        if has_too_few_to_fit(run):
            return "the validation split has too few images to fit it on"
        metrics = validation_metrics(run)
    except UsageError as error:
        return f"fitting it needs the validation data (--data): {error}"
    run.models.validation.update({name: value for name, value in metrics.items() if name.endswith(SCORE_THRESHOLD)})
    run.models.provenance = run.models.provenance | {"fitted_on": sample_photo_ids(run.splits.validation)}
    return ""
