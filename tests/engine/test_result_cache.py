"""TEST.EVAL_USE_CACHE hits when nothing has changed, never otherwise, and says why when it can't work."""

import os
import shutil
import sys
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from helpers import PROJECT, dotted, from_checkpoint, python, quick_or_matrix, toy_command, write

from pipeline import Truth
from pipeline.tasks import Detection

HIT = "Using the cached"
TRAINED = ["detector", "classifier", "segmenter", "poser", "turner", "outliner", "tagger", "inspector"]


@pytest.fixture
def hits(capsys):
    """Tests a task, and returns whether its rows came from the cache."""

    def run(task):
        task.pipe_cfg.TEST.EVAL_USE_CACHE = True
        capsys.readouterr()
        task.test()
        return HIT in capsys.readouterr().out

    return run


def with_rows(toy_class, make_value):
    class Holding(toy_class):
        def eval_step(self, data, output):
            self.add_eval({"value": make_value()})

        def eval(self):
            self.add_metric("rows", len(self.eval_table()))

    return Holding


def test_the_cache_is_used_only_while_it_is_fresh(toy, tmp_path, capsys):
    def cached(**keys):
        capsys.readouterr()
        metrics = toy(EVAL_USE_CACHE=True, WRITE_CACHE=False, **keys).test()
        assert metrics == toy(WRITE_CACHE=False, **keys).test()
        return HIT in capsys.readouterr().out

    toy(WRITE_CACHE=False).train()
    assert not cached()
    toy().test()
    assert cached() and cached(NUM_WORKERS=1, EVAL_FUNCTION="other")
    assert not cached(TEST_EPOCH=1) and not cached(TEST_SPLIT="other") and not cached(ROOT="22")
    (tmp_path / "run/eval/cache.pth").write_bytes(b"torn")
    assert not cached()


@pytest.mark.parametrize("keys", [{"SCORE_THRESHOLD": 0.7}, {"FALSE_ALARMS": 0.2}, {"CLIP_GRAD": 3.0}])
def test_any_key_that_a_hook_can_read_counts(toy, hits, keys):
    toy().train()
    assert hits(toy()) and not hits(toy(**keys))


@pytest.mark.parametrize("name", quick_or_matrix(TRAINED, ["detector", "classifier"]))
def test_a_built_in_task_gets_the_same_metrics_from_the_cache(name, request, tmp_path, capsys):
    trained = request.getfixturevalue(name)
    expected = from_checkpoint(trained, tmp_path).test()
    assert from_checkpoint(trained, tmp_path, EVAL_USE_CACHE=True).test() == pytest.approx(expected, nan_ok=True)
    assert HIT in capsys.readouterr().out


def test_rows_come_back_as_they_were(toy, toy_class, hits):
    def make_value():
        arrays = [np.zeros((0, 4)), np.array(["a", "bc"]), np.array(2), np.float32(0.5), np.bool_(True)]
        truth = Truth("a.png", [], source=Path("a.png"))
        return [*arrays, truth, b"", b"\xff", torch.zeros(0, 2), {1: (2, None)}, {3}, Counter("aab"), ("list", [])]

    kind = with_rows(toy_class, make_value)
    toy(kind=kind).train()
    task = toy(kind=kind)
    assert hits(task)
    assert repr(next(iter(task.eval_table()))["value"]) == repr(make_value())


def test_a_notebook_s_code_and_values_count(toy, toy_class, hits):
    notebook = {"__name__": "notebook", "Toy": toy_class}
    cell = "LIMIT = 1\ndef helper(): return LIMIT\n"
    task_cell = "class Own(Toy):\n    def eval_step(self, *given):\n        helper(), super().eval_step(*given)"
    exec(cell + task_cell, notebook)
    toy(kind=notebook["Own"]).train()
    for edit in ("LIMIT = 2", "def helper(): return -LIMIT", "Own.margin = 3"):
        assert hits(toy(kind=notebook["Own"]))
        exec(edit, notebook)
        assert not hits(toy(kind=notebook["Own"]))
    task = toy(kind=notebook["Own"])
    task.margin = 4
    assert not hits(task)


def test_the_settings_in_a_library_s_object_count(toy, hits):
    def with_margins(margins):
        task = toy()
        task.settings = SimpleNamespace(margins=margins)
        return task

    with_margins([1, 2]).train()
    assert hits(with_margins([1, 2])) and not hits(with_margins([1, 3]))


def test_a_decoder_s_file_and_what_it_imports_count(toy, toy_class, tmp_path, monkeypatch, hits):
    code = (
        "class Own:\n    def decode(self, outputs, frame):\n        from own_limits import LIMIT\n        return {}\n"
    )
    files = [write(tmp_path / "code/own_decoder.py", code), write(tmp_path / "code/own_limits.py", "LIMIT = 1\n")]
    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.delitem(sys.modules, "own_decoder", raising=False)

    class Decoding(toy_class):
        def decoder(self):
            return __import__("own_decoder").Own()

    toy(kind=Decoding).train()
    for file in files:
        assert hits(toy(kind=Decoding))
        write(file, file.read_text() + "OTHER = 2\n")
        assert not hits(toy(kind=Decoding))


def test_another_process_hits_unless_the_task_s_file_has_changed(tmp_path):
    project = shutil.copytree(PROJECT, tmp_path / "project")
    python(*toy_command(tmp_path / "run"), cwd=project, check=0)
    command = toy_command(tmp_path / "run", mode="test", EVAL_USE_CACHE=True)
    assert HIT in python(*command, cwd=project, check=0, fresh=True).stdout
    write(project / "toy_task.py", (project / "toy_task.py").read_text() + "OTHER = 2\n")
    assert HIT not in python(*command, cwd=project, check=0).stdout


def test_an_onnx_file_s_external_weights_count(detector, yolo_file, tmp_path, hits):
    def task():
        flags = {"weights": tmp_path / "model.onnx", "data": detector.pipe_cfg.DATA.ROOT, "output": tmp_path / "run"}
        return Detection.from_config(None, dotted({}), mode="test", **flags)

    onnx.save(onnx.load(yolo_file), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    task().test()
    assert hits(task())
    weights = (tmp_path / "weights.bin").read_bytes()
    write(tmp_path / "weights.bin", bytes([weights[0] ^ 1]) + weights[1:])
    assert not hits(task())


@pytest.mark.parametrize(("make_value", "name"), [(object, "object"), (lambda: np.array([None]), "ndarray")])
def test_rows_that_could_not_be_loaded_are_not_written(toy, toy_class, tmp_path, capsys, make_value, name):
    toy(kind=with_rows(toy_class, make_value)).train()
    assert f"can't be cached: a row holds a {name}" in capsys.readouterr().out
    assert not (tmp_path / "run/eval/cache.pth").exists()


def test_a_batch_that_can_t_be_compared_is_named(toy, toy_class, tmp_path, capsys):
    class Locking(toy_class):
        def prepare_batch(self, data):
            return data[0], data[1], data[2] | {"lock": threading.Lock()}

    toy(kind=Locking).train()
    assert "can't be compared: cannot pickle '_thread.lock'" in capsys.readouterr().out
    assert not (tmp_path / "run/eval/cache.pth").exists()


def test_a_cache_that_can_t_be_loaded_says_why_and_runs_no_code(toy, tmp_path, capsys):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    expected, path = toy().train(), tmp_path / "run/eval/cache.pth"
    torch.save(torch.load(path) | {"rows": Payload()}, path)
    assert toy(EVAL_USE_CACHE=True).test() == expected
    assert "holds Python objects, which are never loaded" in capsys.readouterr().out
    assert not (tmp_path / "made").exists()
    path.write_bytes(path.read_bytes()[:100])
    assert toy(EVAL_USE_CACHE=True).test() == expected
    assert "cache.pth is unreadable" in capsys.readouterr().out
