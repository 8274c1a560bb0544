"""Code that was written for the original Pipeline class, and other systems' ways."""

import importlib
import pathlib
import sys
from unittest import mock

import pytest
import torch
from helpers import PROJECT, hook, read_json, snapshot, write
from torch import nn
from torch.nn import functional as F

import pipeline
from pipeline import Logger, Pipeline, RunError, Table, UsageError, export
from pipeline.run.world import World, join_process_group


class Original(Pipeline):
    def load_default_model_cfg(self):
        return {"WIDTH": 4, "NORM": True, "DROPOUT": 0.0}

    def setup(self):
        self.rates, self._eval_table = [], Table(["right"])

    def loss(self, data, output):
        self.logger.add_loss("ce", F.cross_entropy(output, data[1]))
        self.logger.add_loss("small", 0.01 * output.square())
        assert self.logger.total_loss > F.cross_entropy(output, data[1])
        assert self.lr == self.optimizer.param_groups[0]["lr"] and len(self.train_data_loader) == 6
        self.rates.append(self.lr)

    def eval_step(self, data, output):
        self.add_eval([int((output.argmax(1) == data[1]).sum())])

    def eval(self):
        self.logger.add_metric(
            "accuracy", sum(row["right"] for row in self._eval_table) / len(self.test_data_loader.dataset)
        )


def test_a_task_uses_every_member(toy, tmp_path):
    task = toy(kind=Original, END_EPOCH=4, WARMUP_STEPS=4, WARMUP_START_LR=0.004)
    assert task.train()["accuracy"] > 0.9 and isinstance(task.logger, Logger)
    assert task.rates[:5] == pytest.approx([0.008, 0.012, 0.016, 0.02, 0.02])
    assert {"loss/ce", "loss/small"} <= snapshot(tmp_path / "run", 4)["record"]["history"][0].keys()
    task.lr, task.logger, task._eval_table = "my", "own", "values"
    assert (task.lr, task.logger, task._eval_table) == ("my", "own", "values") and len(task.eval_table()) == 5


def test_args_are_parsed_on_first_access(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["task.py", "--mode", "test", "--cfg", "a.yml", "--local_rank=1"])
    assert "args" not in vars(importlib.import_module("pipeline"))
    from pipeline import args

    assert (args.mode, args.cfg, args.local_rank) == ("test", ["a.yml"], 1) and vars(pipeline).pop("args") is args


def test_its_snapshots_resume_with_their_moments(toy, tmp_path):
    model = toy().model
    theirs = torch.optim.Adam([{"params": [parameter], "lr": 0.1} for parameter in model.parameters()])
    model(torch.rand(2, 3, 6, 10)).square().sum().backward(), theirs.step()
    state = {"epoch": 2, "model": model.state_dict(), "optimizer": theirs.state_dict()}
    torch.save(state, write(tmp_path / "run/snapshots/toy_2.pth", b""))
    (task := toy(resume=True)).train()
    for ours, parameter in zip(task.model.parameters(), model.parameters(), strict=True):
        assert torch.equal(task.optimizer.state[ours]["exp_avg"], theirs.state[parameter]["exp_avg"])
    toy(resume=True, END_EPOCH=3).train()
    assert snapshot(tmp_path / "run", 3)["step"] == 18


def test_test_images_may_differ_in_size(toy, toy_class, monkeypatch):
    kind = type(toy().training_data()).__base__
    whole = kind.__getitem__

    def cropped(self, index):
        image, *rest = whole(self, index)
        return image[..., : 10 - (not self.train) * (index % 4 == 0)], *rest

    monkeypatch.setattr(kind, "__getitem__", cropped)
    task = toy(TEST__BATCH_SIZE=1)
    assert task.train()["rows"] == 23 and task.deploy()["samples"] == 17


def test_a_missing_converter_is_found_before_training_and_a_failing_one_leaves_the_onnx_file(toy, tmp_path):
    with pytest.raises(UsageError, match="ONNX2NCNN"):
        (task := toy(AFTER_TRAIN=True, ONNX2NCNN="/no/such/onnx2ncnn")).train()
    assert task.global_step == 0
    with pytest.raises(RunError, match="false failed"):
        toy(AFTER_TRAIN=True, ONNX2NCNN="false").train()
    assert (tmp_path / "run/toy.onnx").stat().st_size and not (tmp_path / "run/deploy").exists()


def test_a_summary_that_is_held_open_never_stops_training(toy, tmp_path, monkeypatch, capsys):
    replace, task = pathlib.Path.replace, toy(END_EPOCH=3, HOOKS=[hook("Counter")])

    def held(path, target):
        if target.name == "summary.csv" and task.global_step == 12:
            raise PermissionError(13, "The process cannot access the file")
        return replace(path, target)

    monkeypatch.setattr(pathlib.Path, "replace", held)
    task.train()
    assert "held open" in capsys.readouterr().out and len((tmp_path / "run/summary.csv").read_text().splitlines()) == 4


def test_gloo_serves_where_there_is_no_nccl(tmp_path, monkeypatch):
    monkeypatch.setattr(World, "device", lambda *_: None), monkeypatch.setenv("WORLD_SIZE", "1")
    with (
        mock.patch("torch.distributed.is_nccl_available", return_value=False),
        join_process_group(True, str(tmp_path / "store")),
    ):
        assert torch.distributed.get_backend() == "gloo"


def test_every_example_script_has_a_main_guard():
    scripts = [
        *(PROJECT.parent.parent / "examples").glob("*/*.py"),
        PROJECT.parent.parent / "pipeline/modes/init/starter/task.py",
    ]
    assert all('\nif __name__ == "__main__":' in script.read_text() for script in scripts)


class Two(nn.Module):
    def forward(self, used, unused):
        return used.relu() * 2


@pytest.mark.parametrize("gone", ["the older exporter", "TorchScript"])
def test_deploying_needs_neither_deprecated_part_of_torch(tmp_path, monkeypatch, gone):
    def newer_only(*given, dynamo, right=torch.onnx.export, **options):
        assert dynamo
        return right(*given, dynamo=True, **options)

    monkeypatch.setattr(torch.onnx, "export", newer_only)  # the older one traces, so it goes with TorchScript too
    if gone == "TorchScript":
        monkeypatch.delattr(torch.jit, "trace")
    assert export(Two(), [torch.randn(2, 3, 4, 6)] * 2, tmp_path)["route"] == "onnx-dynamo"
    assert len(read_json(tmp_path / "model.json")[0]["inputs"]) == 1
