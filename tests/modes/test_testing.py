"""--mode test and --mode predict for a user's own task, and the script loader."""

import shutil

import numpy as np
import pytest
import torch
from helpers import PROJECT, REPOSITORY, read_json, results, write

from pipeline import Pipeline, UsageError
from pipeline.cli import main
from pipeline.engine import loading
from pipeline.engine.sampler import BatchPlan


def test_any_batch_size_gives_the_same_metrics(toy):
    wanted = toy().train()
    for size in (1, 100):
        task = toy(TEST__BATCH_SIZE=size)
        assert task.test() == pytest.approx(wanted)
    assert list(read_json(results(task) / "eval/run.json")["ms_per_sample"]) == ["data", "network", "post-processing"]


def test_several_test_sets(toy):
    metrics = toy(SETS=["other", "./7"]).train()
    assert [toy(SETS=["./a/5", "./b/5"]).test()[f"{name}_5/rows"] for name in "ab"] == [5, 5]
    assert (metrics["rows"], metrics["other/rows"], metrics["7/rows"]) == (23, 23, 7)
    assert metrics["other/ce"] == toy(TEST_SPLIT="other").test()["ce"] != metrics["ce"]


def test_the_split_keys_choose_the_data(toy):
    base = toy("base", EVAL_INTERVAL=2).train()
    assert toy("train", TRAIN_SPLIT="other").train() != base
    task = toy("val", VAL_SPLIT="test", EVAL_INTERVAL=2)
    task.train()
    assert str(base["ce"]) in (results(task) / "summary.csv").read_text()


def test_a_missing_hook_or_checkpoint_is_refused_before_any_work(toy, toy_class, tmp_path):
    class Bare(Pipeline):
        load_default_model_cfg, eval_stpe = toy_class.load_default_model_cfg, toy_class.eval_step

    for mode, hook in (("train", "loss"), ("test", "eval_step.*is eval_stpe a misspelling")):
        with pytest.raises(UsageError, match=f"needs Bare.{hook}"):
            getattr(toy(kind=Bare), mode)()
    assert not (tmp_path / "run").exists()
    with pytest.raises(UsageError, match="run `train` first"):
        toy().test()


@pytest.fixture
def project(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "project"))
    return tmp_path / "project"


def test_the_default_eval_calls_the_configured_function(toy, toy_class, project):
    class Default(toy_class):
        eval = Pipeline.eval

        def visualize(self, folder):
            (folder / "drawn").touch()

    write(project / "eval.py", "def count(table, cfg):\n    return {'count': len(table) + cfg.MODEL.WIDTH}\n")
    task = toy(kind=Default, EVAL_SCRIPT="eval", EVAL_FUNCTION="count", VIS=True)
    assert task.train() == {"count": 27}
    assert (results(task) / "eval/vis/drawn").exists()


def test_a_missing_script_lists_what_exists_and_a_broken_one_keeps_its_error(toy, project):
    with pytest.raises(UsageError, match=r"(?s)did you mean toy.*searched: .*project.*found there: .*kitti_object"):
        toy(DATA__SCRIPT="toys").train()
    write(project / "dataset/voc.py", "import a_package_that_is_missing")
    with pytest.raises(ModuleNotFoundError, match="a_package_that_is_missing"):
        toy(DATA__SCRIPT="voc").train()


def test_lists_of_inputs_and_meta_reach_the_model_and_the_bundle(toy, project):
    write(
        project / "dataset/pairs.py",
        "from .toy import Toy\n\nclass Pairs(Toy):\n    def __getitem__(self, index):\n"
        "        image, label, meta = super().__getitem__(index)\n"
        "        return [image, image.flip(2)], label, meta | {'gain': image.mean((1, 2)), 'name': 'text'}\n",
    )
    write(
        project / "model/toy/pairs.py",
        "from .net import Net\n\nclass Pairs(Net):\n    def forward(self, inputs, meta):\n"
        "        return super().forward(inputs[0] + 2 * inputs[1]) * meta['gain']\n",
    )
    keys = {"DATA__SCRIPT": "pairs", "LOADER": "Pairs", "MODEL__SCRIPT": "pairs", "MODEL__NAME": "Pairs"}
    task = toy(AFTER_TRAIN=True, BEST_METRIC="accuracy", **keys)
    task.train()
    inputs = read_json(results(task) / "deploy/toy.json")[0]["inputs"]
    assert [entry["dims"] for entry in inputs] == [[3, 6, 10], [3, 6, 10], [3]]
    metric = read_json(results(task) / "deploy/verification.json")["metric"]
    assert metric["ncnn"] == metric["pytorch"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_started_afresh_give_the_same_run(toy, method):
    assert (
        toy("a", MAX_STEPS=2, NUM_WORKERS=1, WORKER_START=method, WRITE_CACHE=False).train() == toy(MAX_STEPS=2).train()
    )


@pytest.mark.parametrize("pinned", [True, False])
def test_batches_for_a_gpu_are_pinned(toy, monkeypatch, pinned):
    def loader(*arguments, pin_memory, **keywords):
        asked.append(pin_memory)
        return torch.utils.data.DataLoader(*arguments, **keywords)

    task, asked = toy(PIN_MEMORY=pinned, NUM_WORKERS=1), []
    monkeypatch.setattr(loading, "DataLoader", loader)
    assert len(list(loading.load_batches(task.open_test_set(""), [BatchPlan([0])], task.pipe_cfg, pin=True))) == 1
    assert asked == [pinned]


def test_predict_saves_raw_outputs_or_asks_the_hook(toy, toy_class, tmp_path, capsys):
    class Answering(toy_class):
        def predict_step(self, image, output):
            return {"width": torch.tensor(image.shape[1])}

    task = toy(INPUT_SIZE=[6, 10], MEAN=[0.2] * 3, STD=[0.5] * 3)
    task.train()
    image = write(tmp_path / "white.png", np.full((12, 30, 3), 255, np.uint8))
    assert task.predict(image) == [{"file": "white.png", "outputs": "white.png.npz"}]
    wanted = task.model.eval()(torch.full((1, 3, 6, 10), 1.6))[0].detach()
    np.testing.assert_allclose(np.load(results(task) / "predict/white.png.npz")["out0"], wanted, atol=1e-5)
    assert toy(kind=Answering).predict(image) == [{"file": "white.png", "width": 30}]
    assert "DATA.MEAN is [], but the model was trained with [0.2, 0.2, 0.2]" in capsys.readouterr().out
    task.deploy()  # the toy's tensors are no 8-bit images
    assert read_json(results(task) / "deploy/toy.json")[0]["inputs"][0]["assumed"]


def test_a_test_with_no_labels_is_refused_and_gives_no_figure(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["test", "--weights", str(REPOSITORY / "model/detection/small.safetensors"), "--output", str(tmp_path)])
    assert "no labels to test on" in capsys.readouterr().err and not (tmp_path / "eval/metrics.json").exists()
