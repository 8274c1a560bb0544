"""No default, and no shortage on the machine, costs a user's work or passes for a result."""

import errno
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from formats import write_labelled
from helpers import (
    REPOSITORY,
    SMALL_DETECTOR,
    assert_same,
    dotted,
    from_checkpoint,
    read_json,
    results,
    scenes,
    snapshot,
    write,
    written_config,
)

from pipeline import RunError, UsageError, main
from pipeline.data.samples.cache import ImageCache
from pipeline.engine.evaluate import without_tf32
from pipeline.results.checkpoint import PRETRAINED_DETECTOR
from pipeline.run.choose_config import choose_config
from pipeline.run.options import Options
from pipeline.runtime.latency import format_latency_table
from pipeline.tasks import Detection


@pytest.mark.parametrize("mode", ["deploy", "predict"])
@pytest.mark.parametrize("left_out", [("snapshots",), ("snapshots", "deploy"), ("snapshots", "*.onnx", ".edgepipe")])
def test_the_pretrained_detector_never_stands_in_for_a_users_model(detector, tmp_path, mode, left_out):
    folder = shutil.copytree(results(detector), tmp_path / "run", ignore=shutil.ignore_patterns(*left_out))
    with pytest.raises(UsageError, match="holds a model of your own, but no snapshots"):
        written_config(Options(mode=mode, output=folder), check=False)


def test_the_pretrained_detector_may_be_deployed_twice(tmp_path):
    main(["--mode", "deploy", "--output", str(tmp_path), "--opts", "PIPELINE.DATA.INPUT_SIZE", "[64,64]"])
    assert choose_config(Options(mode="deploy", output=tmp_path)).weights == PRETRAINED_DETECTOR


def test_another_runs_output_is_never_photos(detector, tmp_path):
    write(tmp_path / "photos/a.png", next(scenes(1))[0])
    from_checkpoint(detector, tmp_path / "photos/first", DRAFTS=["yolo"]).predict(tmp_path / "photos")
    answers = from_checkpoint(detector, tmp_path / "second").predict(tmp_path / "photos")
    assert [answer["file"] for answer in answers] == ["a.png"]


@pytest.mark.parametrize("name, keys", [("detector", {}), ("segmenter", {"PICTURES": False})])
def test_a_renamed_copy_of_predict_is_never_photos(request, tmp_path, name, keys):
    task, photos = request.getfixturevalue(name), tmp_path / "photos"
    write(photos / "a.jpg", next(scenes(1))[0])
    from_checkpoint(task, tmp_path / "first", **keys).predict(photos)
    shutil.copytree(tmp_path / "first/predict", photos / "monday")
    shutil.copytree(REPOSITORY / "tests/v1/runs/version_0_2/run/predict", photos / "last_year")
    shutil.copy(tmp_path / "first/predict/predictions.json", photos)  # which alone hides nothing
    assert [answer["file"] for answer in from_checkpoint(task, tmp_path / "second").predict(photos)] == ["a.jpg"]


@pytest.mark.parametrize("failing", ["pathlib.Path.write_bytes", "torch.onnx.export", "pathlib.Path.write_text"])
def test_a_full_disk_while_deploying_is_said_plainly(classifier, tmp_path, monkeypatch, failing):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    task = from_checkpoint(classifier, tmp_path)
    monkeypatch.setattr(failing, full)
    with pytest.raises(RunError, match=r"^could not write .*No space left on device"):
        task.deploy()
    assert not (tmp_path / "deploy").exists()


def test_a_handful_of_validation_images_chooses_nothing(tmp_path, capsys):
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(16), "val": scenes(3, seed=1)})
    keys = dotted(SMALL_DETECTOR | {"EVAL_INTERVAL": 1, "BEST_MODE": "min", "AFTER_TRAIN": False})
    task = Detection.from_config(None, keys, data=data, output=tmp_path / "run", epochs=6)
    task.train()
    best = snapshot(tmp_path / "run", "best")
    assert "only 3 images, too few to choose by" in capsys.readouterr().out
    assert best["epoch"] == 6 and "score_threshold" not in best["validation"]
    assert task.decoder().score_threshold == 0.25


def test_full_precision_on_a_gpu_leaves_torchs_switches_readable():
    before = torch.backends.cudnn.allow_tf32
    with without_tf32(torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
        with torch.backends.cudnn.flags(enabled=True):
            pass
        torch.export.export(torch.nn.Conv2d(1, 1, 1), (torch.zeros(1, 1, 2, 2),))
    assert torch.backends.cudnn.allow_tf32 == before


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="only Linux limits shared memory so")
def test_little_shared_memory_means_less_cache_and_the_same_weights(tmp_path, monkeypatch, capsys):
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(8), "val": scenes(2, seed=1)})
    keys = dotted(SMALL_DETECTOR | {"NUM_WORKERS": 1, "AFTER_TRAIN": False})
    Detection.from_config(None, keys, data=data, output=tmp_path / "roomy", epochs=1).train()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    Detection.from_config(None, keys, data=data, output=tmp_path / "tight", epochs=1).train()
    assert capsys.readouterr().out.count("shared memory is short") == 1
    assert_same(*(snapshot(tmp_path / name, 1)["model"] for name in ("roomy", "tight")))


def test_a_cache_that_cannot_be_shared_shrinks_until_it_can(monkeypatch):
    def share(tensor):
        if tensor.nbytes > 1000:
            raise RuntimeError("No space left on device")

    monkeypatch.setattr(torch.Tensor, "share_memory_", share)
    cache = ImageCache(dict.fromkeys(range(10), (10, 10)), 10, 3, limit_mb=1, shared=True)
    assert 0 < len(cache.pixels) <= 1000
    assert all((cache.get(n, 1, lambda n=n: np.full((10, 10, 3), n, np.uint8)) == n).all() for n in range(10))


def test_a_budget_counts_every_tile(tmp_path, monkeypatch):
    monkeypatch.setattr(Detection, "ladder", lambda _: [{}])
    keys = dotted({"TILE": [64, 64], "INPUT_SIZE": [64, 64]})
    with pytest.raises(UsageError, match="depends on its size"):
        Detection.from_config(None, keys, mode="latency", output=tmp_path, budget=10).latency()
    photo = write(tmp_path / "photo.png", np.zeros((112, 160, 3), np.uint8))  # two rows of three tiles, and the whole
    Detection.from_config(None, keys, mode="latency", output=tmp_path, source=photo).latency()
    rungs = [rung | {"ms": 2.0} for rung in read_json(tmp_path / "latency/latency.json")["rungs"]]
    assert "Nothing fits in 10 ms; the quickest takes 14.00" in format_latency_table(rungs, 10)
