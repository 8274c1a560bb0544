"""A task's data and metric, in the form that the proof takes them."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from torch import nn

from pipeline.data.protocol import LabelledDataset, has_method, subsample_evenly
from pipeline.engine.evaluate import evaluate, evaluate_rows
from pipeline.engine.loading import load_batches, model_arguments
from pipeline.engine.sampler import BatchPlan
from pipeline.exporting.decoding import LINK_SAMPLES, require_same_decoding, threshold_overrides
from pipeline.exporting.proof.job import BundleRunner, MetricCheck, ProofError, ProofSplit
from pipeline.exporting.torch_reference import ModelArguments, TorchReference
from pipeline.imaging.images import read_image
from pipeline.log import log
from pipeline.progress import progress_bar
from pipeline.run.run import Run
from pipeline.run.task_hooks import overrides, still_applies
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.user_decoder import is_close
from pipeline.tensors import map_tensors
from pipeline.training.record import best_metric_goal
from pipeline.types import Arrays, Metrics

Forward = Callable[[Arrays], Arrays]


def load_single_batches(run: Run, dataset: LabelledDataset, limit: int = -1) -> Iterator[Any]:
    """Yield batches of one sample, evenly spread over the dataset if there is a limit."""
    chosen = subsample_evenly(dataset, limit)
    plans = [BatchPlan([index]) for index in range(len(chosen))]
    with closing(load_batches(chosen, plans, run.pipe, workers=False)) as batches:
        yield from map(run.task.prepare_batch, batches)


def model_call(model: nn.Module, batch: Any) -> ModelArguments:
    inputs, keywords = model_arguments(model, batch)
    return [inputs], keywords


@dataclass
class ProofData:
    """Gives the proof a dataset's samples, and the task's metric for the reference and for a bundle."""

    run: Run
    reference: TorchReference
    decoder: Decoder | None

    def proof_split(self, whole: LabelledDataset) -> ProofSplit:
        dataset = subsample_evenly(whole, self.run.pipe.DEPLOY.MAX_IMAGES)
        metric = None if getattr(whole, "labelled", True) is False else self._metric_check(dataset)
        return ProofSplit(partial(self.samples, dataset), metric)

    def samples(self, dataset: LabelledDataset, limit: int = -1) -> Iterator[Arrays]:
        return (self._split_batch(batch)[0] for batch in load_single_batches(self.run, dataset, limit))

    def _split_batch(self, batch: Any) -> list[Arrays]:
        return self.reference.split_batch(model_call(self.run.task.model, batch))

    def _metric_check(self, dataset: LabelledDataset) -> MetricCheck | None:
        settings = self.run.pipe.DEPLOY
        goal = best_metric_goal(self.run)
        if goal is None or not (self._is_judged_by_loss() or overrides(self.run.task, "eval_step")):
            return None
        metrics = self._evaluate_outputs(dataset, self.reference.run)
        if goal.metric not in metrics:
            log.warning(f"this split gives no {goal.metric}, so the outputs alone decide the proof")
            return None
        name = goal.metric
        # Chance is what the outputs for one sample score when they are given for every sample.
        constants = map(self.reference.run, self.samples(dataset, limit=2))
        blind = [self._probe(dataset, name, partial(_constant_outputs, outputs)) for outputs in constants]
        best = max if goal.higher else min
        chance = best(filter(math.isfinite, blind), default=math.nan)

        def score(runner: BundleRunner) -> float:
            return self._evaluate_bundle(dataset, runner).get(name, math.nan)

        @cache
        def depends_on(output: int) -> bool:
            is_only = len(self.reference.output_names) == 1
            return is_only or self._probe(dataset, name, partial(self._run_with_zeroed, output)) != metrics[name]

        max_loss = settings.MAX_LOSS[settings.PRECISION.upper()]
        return MetricCheck(name, goal.higher, metrics[name], chance, max_loss, len(dataset), score, depends_on)

    def _is_judged_by_loss(self) -> bool:
        return self.run.pipe.TRAIN.EVAL_LOSS and self.run.best_metric == "loss"

    def _run_with_zeroed(self, zeroed: int, sample: Arrays) -> Arrays:
        return [output * 0 if index == zeroed else output for index, output in enumerate(self.reference.run(sample))]

    def _probe(self, dataset: LabelledDataset, name: str, forward: Forward) -> float:
        """Return the metric of outputs that are wrong on purpose."""
        try:
            return self._evaluate_outputs(dataset, forward)[name]
        except Exception:  # a task's own code need not expect such outputs
            return math.nan

    def _evaluate_outputs(self, dataset: LabelledDataset, forward: Forward) -> Metrics:
        def network(batch: Any) -> Any:
            output = self.reference.join_batch([forward(sample) for sample in self._split_batch(batch)])
            return map_tensors(lambda tensor: tensor.to(self.run.task.device), output)

        return evaluate(self.run, dataset, network, self._is_judged_by_loss())

    def _evaluate_bundle(self, dataset: LabelledDataset, runner: BundleRunner) -> Metrics:
        """Return the bundle's metrics: from files to answers, by its own reading and decoding, where the task can."""
        task = self.run.task
        # A subclass that has changed only eval_step collects other rows than eval_answer would.
        takes_answers = overrides(task, "eval_answer") and still_applies(task, "eval_answer", to="eval_step")
        has_files = has_method(dataset, "source") and has_method(dataset, "truth")
        if not (self.decoder and takes_answers and has_files) or self._is_judged_by_loss():
            return self._evaluate_outputs(dataset, runner.forward)
        outputs = self.reference.run(self.reference.sample)
        changes = threshold_overrides(self.decoder, self.run.pipe.TEST.MIN_SCORE, outputs, self.run.preprocess().size)
        self.run.logger.table.clear()
        with progress_bar("verify", len(dataset)) as advance:
            for index in range(len(dataset)):
                task.eval_answer(dataset.truth(index), runner.answer(dataset.source(index), changes))
                advance()
        return evaluate_rows(self.run)

    def check_links(self, whole: LabelledDataset, runner: BundleRunner) -> dict[str, int]:
        """Compare the bundle's preprocessing and decoding with the task's, each on its own, for real images."""
        assert self.decoder
        dataset = subsample_evenly(whole, LINK_SAMPLES)
        candidates = 0
        for index, sample in enumerate(self.samples(dataset)):
            source = dataset.source(index)
            name = dataset.truth(index).file if has_method(dataset, "truth") else f"test image {index}"
            _require_same_input(sample[0], runner.preprocess(source), name)
            pixels = source if isinstance(source, np.ndarray) else read_image(source)
            frame = self.run.preprocess().frame(pixels.shape)
            candidates += require_same_decoding(self.decoder, runner, self.reference.run(sample), frame, name)
        if not candidates:
            raise ProofError("decoding: the model gives no box inside any image, so there is nothing to compare")
        return {"images": len(dataset), "decoded_candidates": candidates}


def _require_same_input(expected: np.ndarray, actual: np.ndarray, name: str) -> None:
    if not is_close(expected, actual, atol=1e-4):
        hint = "; their colours are in another order" if is_close(expected[::-1], actual, atol=1e-4) else ""
        raise ProofError(f"preprocessing: the bundle makes another input from {name} than the dataset does{hint}")


def _constant_outputs(outputs: Arrays, _sample: Arrays) -> Arrays:
    return outputs
