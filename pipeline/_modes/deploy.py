"""--mode deploy: describe the trained task to deploy/, with real inputs and the means to judge the result."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .._engine.evaluate import evaluate, evaluating, measure
from .._engine.loading import load, model_arguments
from .._engine.plan import Job as LoaderJob
from .._engine.record import main_goal
from .._engine.world import World
from .._errors import UsageError
from .._export import Inputs, Job, Judge, Refusal, Runner, build_bundle
from .._images import Preprocess
from .._log import log, logging_to, progress_bar
from .._records import Prediction
from .._report.page import write_report
from .._splits import offers, spread
from ..tasks._image_task import ImageTask

if TYPE_CHECKING:
    from .._base import Pipeline

COMPARED_SAMPLES = 16


def run(task: Pipeline) -> dict[str, Any]:
    with logging_to(task._results), _alone(task):
        weights = task._load_trained()
        log.info(f"Deploying {weights}")
        try:
            with evaluating(task):
                return build_bundle(_describe(task, weights))
        finally:
            write_report(task)


@contextmanager
def _alone(task: Pipeline) -> Iterator[None]:
    world, task._world = task._world, World()
    try:
        yield
    finally:
        task._world = world


class Flat(nn.Module):
    """A task's model as a function of plain tensors, whatever lists and dicts its batches hold."""

    def __init__(self, model: nn.Module, data: Any) -> None:
        super().__init__()
        self.model = model
        self.leaves, self.structure = pytree.tree_flatten(model_arguments(model, data))

    def forward(self, *tensors: Tensor) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        inputs, keywords = pytree.tree_unflatten(leaves, self.structure)
        return self.model(inputs, **keywords)

    def split(self, data: Any) -> list[Inputs]:
        tensors = [leaf for leaf in pytree.tree_leaves(model_arguments(self.model, data)) if isinstance(leaf, Tensor)]
        return [[tensor[n : n + 1].contiguous() for tensor in tensors] for n in range(len(tensors[0]))]


def _describe(task: Pipeline, weights: str) -> Job:
    deploy, name = task.pipe_cfg.DEPLOY, task.pipe_cfg.TRAIN.SNAPSHOT_PREFIX
    test = spread(next(iter(task._test_sets()))[1], deploy.MAX_IMAGES)
    model = task.model if task.device.type == "cpu" else copy.deepcopy(task.model).cpu()
    flat = Flat(model, next(_single_batches(task, test))).eval()

    def samples(dataset: Any, most: int) -> list[Inputs]:
        return [flat.split(data)[0] for data in _single_batches(task, spread(dataset, most))]

    def validation() -> tuple[list[Inputs], Judge | None]:
        dataset = spread(task._splits.validation, deploy.MAX_IMAGES)
        return samples(dataset, COMPARED_SAMPLES), _judge(task, flat, dataset)

    job = Job(flat, samples(test, COMPARED_SAMPLES), task._results / "deploy", task._results / f"{name}.onnx", name)
    job.precision, job.onnx2ncnn, job.weights = deploy.PRECISION, deploy.ONNX2NCNN, weights
    job.calibration = lambda: samples(task._splits.plain_train, deploy.CALIBRATION_IMAGES)
    job.test, job.validation = _judge(task, flat, test), validation
    shape = list(job.samples[0][0].shape[1:])
    if isinstance(task, ImageTask):
        job.image, job.post = task._preprocess().spec, task._postprocess()
        if job.post["task"] == "detection":
            job.post["strides"] = [shape[1] / level.shape[2] for level in flat(*job.samples[0])]
        if offers(test, "source"):
            job.check_links = partial(_check_links, task, flat, spread(test, COMPARED_SAMPLES))
        else:
            job.image = job.image | {"assumed": True}
    elif len(job.samples[0]) == 1 and len(shape) == 3 and shape[0] in (1, 3):
        task._input_shape = shape
        declared = task.pipe_cfg.DATA.INPUT_SIZE and _could_make(task._preprocess(), job.samples)
        job.image = task._preprocess().spec | {"assumed": not declared}
        log.info("The proof starts at your dataset's tensors, so the manifest's preprocessing is not part of it.")
    if job.image and list(job.image["shape"][:2]) != shape[1:]:
        raise UsageError(f"the dataset's images are {shape[1:]}, but DATA.INPUT_SIZE is {job.image['shape'][:2]}")
    if job.image.get("assumed"):
        log.warning(
            "the manifest's preprocessing is a guess: set DATA.INPUT_SIZE, RESIZE, MEAN and STD as in your dataset"
        )
    return job


def _could_make(preprocess: Preprocess, samples: list[Inputs]) -> bool:
    """Whether each sample is some 8-bit image, normalised as declared."""
    images = [sample[0][0].float() for sample in samples]
    again = (preprocess.denormalize(image) for image in images)
    pixels = (np.dstack([image] * 3) if preprocess.color == "GRAY" else image for image in again)
    return all(
        torch.allclose(preprocess.normalize(p), image, atol=1e-3) for p, image in zip(pixels, images, strict=True)
    )


def _single_batches(task: Pipeline, dataset: Any) -> Iterator[Any]:
    jobs = [LoaderJob([index]) for index in range(len(dataset))]
    with closing(load(dataset, jobs, task.pipe_cfg, workers=False)) as batches:
        yield from batches


def _judge(task: Pipeline, flat: Flat, dataset: Any) -> Judge | None:
    train, deploy = task.pipe_cfg.TRAIN, task.pipe_cfg.DEPLOY
    goal = main_goal(train, task.best_metric)
    with_loss = train.EVAL_LOSS and goal is not None and goal.metric == "loss"
    if goal is None or not (with_loss or task._writes("eval_step")):
        return None
    leaves, structure = pytree.tree_flatten(flat(*flat.split(next(_single_batches(task, dataset)))[0]))

    def through_eval_step(run_sample: Callable[[Inputs], list[Any]]) -> dict[str, float]:
        def network(data: Any) -> Any:
            columns = zip(*map(run_sample, flat.split(data)), strict=True)
            joined = [
                _batch(next(columns), leaf).to(task.device) if isinstance(leaf, Tensor) else leaf for leaf in leaves
            ]
            return pytree.tree_unflatten(joined, structure)

        return evaluate(task, dataset, network, with_loss)

    def in_pytorch(inputs: Inputs) -> list[Any]:
        return [leaf for leaf in pytree.tree_leaves(flat(*inputs)) if isinstance(leaf, Tensor)]

    def score(runner: Runner) -> float:
        built_in = isinstance(task, ImageTask) and type(task).eval_step is ImageTask.eval_step
        from_files = built_in and offers(dataset, "source") and not with_loss
        return (_from_files(task, dataset, runner) if from_files else through_eval_step(runner.forward))[goal.metric]

    metrics = through_eval_step(in_pytorch)
    if goal.metric not in metrics:
        log.warning(f"this split gives no {goal.metric}, so the outputs alone decide the proof")
        return None
    points = deploy.MAX_LOSS[deploy.PRECISION.upper()]
    return Judge(goal.metric, goal.higher, metrics[goal.metric], points, len(dataset), score)


def _batch(outputs: tuple[Any, ...], like: Tensor) -> Tensor:
    tensors = [torch.as_tensor(output).reshape(like.shape).to(like.dtype) for output in outputs]
    return torch.cat(tensors) if like.shape[:1] == (1,) else torch.stack(tensors)


def _from_files(task: Any, dataset: Any, runner: Runner) -> dict[str, float]:
    """The metrics of the bundle's final answers, with its own reading, resizing and decoding."""
    task._table.clear()
    with progress_bar("verify", len(dataset)) as advance:
        for index, truth in enumerate(dataset.truths()):
            answer = runner.answer(dataset.source(index), {"score_threshold": task.pipe_cfg.TEST.MIN_SCORE})
            task.add_eval(task._scored_row(truth, Prediction.from_json({"file": truth.file, **answer})))
            advance()
    return measure(task)


def _check_links(task: ImageTask, flat: Flat, dataset: Any, runner: Runner) -> dict[str, Any]:
    """Compare the steps before and after the network on their own, which holds even for a model that finds nothing."""
    everything, candidates = {"score_threshold": 0.0}, 0
    for index, data in enumerate(_single_batches(task, dataset)):
        truth, ours = dataset.truth(index), data[0][0].numpy()
        theirs = runner.preprocess(dataset.source(index))
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=1e-4):
            raise Refusal(f"preprocessing: the bundle makes another input from {truth.file} than the dataset does")
        outputs = next(task._each(flat(data[0].contiguous())))
        wanted = task._decode(outputs, truth.size, task._postprocess() | everything)
        found = runner.decode(outputs, truth.size, everything)
        same = wanted["labels"] == found["labels"] and np.allclose(wanted["scores"], found["scores"], atol=1e-5)
        if not (same and np.allclose(wanted.get("boxes", 0), found.get("boxes", 0), atol=0.01)):
            raise Refusal(f"decoding: the bundle gives other answers for {truth.file} from the same outputs")
        candidates += len(wanted["labels"])
    if not candidates:
        raise Refusal("decoding: the model gives no box inside any image, so there is nothing to compare")
    return {"images": len(dataset), "decoded_candidates": candidates}
