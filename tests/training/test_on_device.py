"""TRAIN.ON_DEVICE. Each test runs on the processor, and with `make test-gpu` on a card too."""

import signal

import numpy as np
import pytest
import torch
from formats import write_labelled, write_masks, write_poses
from helpers import (
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    assert_same,
    dotted,
    scenes,
    snapshot,
    snapshot_names,
    write_classes,
)

from pipeline import RunError
from pipeline.engine.evaluate import without_tf32
from pipeline.engine.loading import load_batches
from pipeline.engine.sampler import BatchPlan
from pipeline.errors import Stopped
from pipeline.tasks import Classification, Detection, Keypoints, Segmentation

COUNTS = {"train": 10, "val": 2}
TASKS = {
    "boxes": (Detection, lambda root: write_labelled(root, "voc", {name: scenes(n) for name, n in COUNTS.items()})),
    "points": (Keypoints, lambda root: write_poses(root, COUNTS)),
    "masks": (Segmentation, lambda root: write_masks(root, COUNTS)),
    "classes": (Classification, lambda root: write_classes(root, COUNTS)),
}


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.gpu)], ids=["cpu", "cuda"])
def make(request, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.modes.test.write_report", lambda *_: None)

    def build(name, folder="run", kind=None, **keys):
        task, data = TASKS[name][0], tmp_path / name
        data = data if data.exists() else TASKS[name][1](data)
        own = (SMALL_CLASSIFIER if name == "classes" else SMALL_DETECTOR | {"MOSAIC": 0.5}) | {"BATCH_SIZE": 4}
        own |= {
            "ON_DEVICE": True,
            "AFTER_TRAIN": False,
            "END_EPOCH": 3,
            "CUDNN_BENCHMARK": False,
            "CUDNN_DETERMINISTIC": True,
        }
        flags = {"data": data, "output": tmp_path / folder, "cuda": request.param, "resume": True}
        return (kind or task).from_config(None, dotted(own | keys), **flags)

    return build


@pytest.mark.parametrize("room", [2**30, 0], ids=["held", "sent"])
@pytest.mark.parametrize("name", TASKS)
def test_a_batch_is_what_its_samples_are(make, name, room):
    task = make(name, FLIP_VERTICAL=0.5, COLOR=0.4)
    _, dataset, plans = task.model, task.training_data(), [BatchPlan(list(range(10)), 3, progress=0.0)]
    view, finish = dataset.on_device(task.device, room)
    ((images, targets),), (loaded,) = (
        load_batches(each, plans, task.pipe_cfg, workers=False) for each in (dataset, view)
    )
    assert loaded[0].dtype == (torch.float64 if room else torch.uint8)
    ours, our_targets = (tensor.cpu() for tensor in finish(loaded))
    levels = (ours - images).abs() / dataset.preprocess.spec["scale"][0]
    assert levels.mean() < 0.5 and levels.max() < 8
    if name == "masks":
        assert (our_targets == targets).float().mean() > 0.998
    elif name == "classes":
        assert_same(our_targets, targets)
    else:
        assert_same(our_targets[:, : targets.shape[1]], targets)
        assert (our_targets[:, targets.shape[1] :] == -1).all()


@pytest.mark.parametrize(
    ("device", "kind", "keys", "wanted"),
    [
        ("cuda", Detection, {}, True),
        ("cuda", Detection, {"ON_DEVICE": False}, False),
        ("cuda", type("Own", (Detection,), {}), {}, False),
        ("cpu", Detection, {}, False),
    ],
)
def test_it_is_the_default_for_a_built_in_task_on_a_card(monkeypatch, device, kind, keys, wanted):
    task = kind.from_config("detection.yml", dotted(keys | {"CLASSES": ["a"]}), mode="test")
    monkeypatch.setattr(kind, "device", torch.device(device))
    task._Pipeline__run.resolve_config(open_data=False)
    assert task.pipe_cfg.TRAIN.ON_DEVICE is wanted


def test_a_crowded_image_loses_no_box(make):
    task = make("boxes")
    assert task.model
    _, finish = task.training_data().on_device(task.device, 0)
    targets = finish([torch.zeros(1, 3, 8, 8, dtype=torch.uint8), torch.ones(1, 300, 5)])[1]
    assert targets.shape[1] == 512 and targets.eq(1).all(2).sum() == 300


@pytest.mark.parametrize(("name", "optimizer"), [("boxes", "muon"), ("masks", "adamw"), ("classes", "sgd")])
def test_graph_steps_are_eager_steps(make, tmp_path, name, optimizer, capsys):
    keys = {"OPTIMIZER": optimizer, "LEARNING_RATE": 1e-4, "EVAL_INTERVAL": -1}
    make(name, "graph", **keys).train()
    assert "eager, not" not in capsys.readouterr().out
    make(name, "eager", kind=type("Eager", (TASKS[name][0],), {"capturable": False}), **keys).train()
    assert "not declared `capturable`" in capsys.readouterr().out
    graph, eager = (snapshot(tmp_path / folder, 3) for folder in ("graph", "eager"))
    for part in ("model", "ema"):
        torch.testing.assert_close(graph[part], eager[part], rtol=0.01, atol=2e-3)
    for one, other in zip(*(state["record"]["history"] for state in (graph, eager)), strict=True):
        assert one == pytest.approx(other, rel=0.01)


def test_a_stopped_run_resumes_to_the_same_weights(make, tmp_path):
    class Stopping(Detection):
        def prepare_batch(self, data):
            if self.global_step == 4 and self.model.training:
                signal.raise_signal(signal.SIGTERM)
            return data

    task = make("boxes", "whole")
    task.train()
    with pytest.raises(Stopped):
        make("boxes", kind=Stopping).train()
    make("boxes", NUM_WORKERS=1).train()
    for part in ("model", "ema"):  # a card adds up a gather's gradients in any order
        assert_same(
            *(snapshot(tmp_path / folder, 3)[part] for folder in ("whole", "run")), 0.05 * (task.device.type == "cuda")
        )


def test_a_bad_step_is_never_saved_and_a_subclass_must_opt_in(make, tmp_path, capsys):
    class Poisoned(Detection):
        def prepare_batch(self, data):
            return (data[0] * np.nan, *data[1:]) if self.global_step == 4 and self.model.training else data

    with pytest.raises(RunError, match="not finite at step 5"):
        make("boxes", kind=Poisoned).train()
    assert snapshot_names(tmp_path / "run") == ["1"]
    make("boxes", kind=type("Own", (Detection,), {"loss": lambda *given: Detection.loss(*given)}), END_EPOCH=1).train()
    assert "Own.loss is not declared" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("loading", "training", "on_a_processor", "on_a_card", "proposed"),
    [
        (10, {4: 100, 8: 105}, "loading", "loading", 4),
        (1000, {4: 100, 8: 120}, "model", "card", 8),
        (1000, {4: 100, 8: 190}, "model", "launches", 8),
    ],
)
def test_throughput_names_the_limit_and_a_batch_size(
    make, monkeypatch, loading, training, on_a_processor, on_a_card, proposed
):
    """The work is done, but takes the time that is given, in images a second."""
    calls = iter([loading / 4, 500 / 4, *(rate / size for size, rate in training.items())])
    monkeypatch.setattr("pipeline.modes.throughput._rate", lambda _, work: (work(), next(calls))[1])
    found = (task := make("boxes")).throughput()
    assert found["images_per_second"] == {"loading": loading, "inference": 500, "training": 100}
    assert found["limit"] == (on_a_card if task.device.type == "cuda" else on_a_processor)
    assert found["proposed_batch_size"] == proposed and task.pipe_cfg.TRAIN.BATCH_SIZE == 4


def test_tf32_is_off_while_testing():
    def allowed():
        return (
            torch.backends.cudnn.conv.fp32_precision == "tf32"
            if hasattr(torch.backends.cudnn, "conv")
            else torch.backends.cudnn.allow_tf32
        )

    with without_tf32(torch.device("cuda")):
        assert not allowed()
    assert allowed()
