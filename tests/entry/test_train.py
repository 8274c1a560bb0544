"""edgepipe.train, in a program and in a notebook."""

import base64
import inspect
import io
import os

import nbformat
import pytest
from formats import write_labelled
from helpers import REPOSITORY, SMALL_CLASSIFIER, dotted, read_json, scenes, write, write_classes
from nbclient import NotebookClient
from PIL import Image

from edgepipe import UsageError, load, main, train
from pipeline.cli.commands import COMMANDS

NO_BUNDLE = {"DEPLOY.AFTER_TRAIN": False}
CELLS = [
    "import edgepipe",
    'model = edgepipe.train("my_export", epochs=2, input_size=64, opts={"DEPLOY.AFTER_TRAIN": False}); model',
    'model.test()["AP"]',
    'model("photo.jpg")',
    'model.deploy(target="onnxruntime")',
]


def test_train_has_a_keyword_for_each_flag_of_the_command():
    flags = {flag.removeprefix("--").replace("-", "_") for flag in COMMANDS["train"].flags}
    assert flags == set(inspect.signature(train).parameters)


def test_train_gives_the_command_s_weights_and_never_trains_over_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, keys = write_classes(tmp_path / "data", {"train": 4, "val": 2}), dotted(SMALL_CLASSIFIER) | NO_BUNDLE
    words = [f"{key}={value}" for key, value in keys.items() if "AMP" not in key]
    flags = "--epochs 1 --batch-size 4 --input-size 16x32 --classes red=warm --output command --opts"
    main(["train", str(data), *flags.split(), *words])
    keywords = {"batch_size": 4, "input_size": (16, 32), "classes": {"red": "warm"}, "opts": words}
    model = train(data, task="classes", epochs=1, **keywords)
    assert (model.task, model.classes) == ("classes", ["blue", "green", "warm"])
    photo = data / "val/red/0.png"
    assert model(photo) == load("command")(photo) and model.metrics["top1"] == load("command").metrics["top1"]

    with pytest.raises(UsageError, match=r"(?s)already holds.*In Python: resume=True, output="):
        train(data, epochs=1, **keywords)
    assert train(data, epochs=1, resume=True, **keywords)(photo) == model(photo)
    assert train(epochs=2, resume=True)(photo) != model(photo)


def test_a_task_of_one_s_own_in_folds(toy, toy_class, tmp_path):
    model = train(task=toy_class, cfg="toy.yml", epochs=1, output=tmp_path, opts={"TRAIN.KFOLD": 2})
    assert model.task == "custom" and model.metrics == read_json(tmp_path / "kfold.json")["folds"][0]
    with pytest.raises(UsageError, match="a model for each fold"):
        load(tmp_path, task=toy_class)
    assert model.test(output=tmp_path / "tested") == read_json(tmp_path / "tested/eval/metrics.json")


def test_several_processes_fail_with_an_exception(toy_class, tmp_path):
    with pytest.raises(UsageError):
        train(task=toy_class, cfg="toy.yml", nproc=0, output=tmp_path)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"task": "box"}, "did you mean boxes"),
        ({"task": dict}, "subclass of Pipeline"),
        ({"task": "boxes", "cfg": "voc.yml"}, "either it or cfg"),
        ({}, "nowhere"),
    ],
)
def test_a_mistake_is_a_usage_error(tmp_path, monkeypatch, keywords, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        train("nowhere", **keywords)


def test_four_lines_in_a_notebook_show_progress_and_a_picture(tmp_path):
    write_labelled(tmp_path / "my_export", "yolo", {"train": scenes(4), "val": scenes(2, seed=1)})
    write(tmp_path / "photo.jpg", next(scenes(1))[0])
    updates = []

    class Client(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            if msg["msg_type"] == "update_display_data":
                updates.append(msg["content"]["data"]["text/plain"])
            return super().process_message(msg, cell, cell_index)

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    env = os.environ | {
        "PYTHONPATH": str(REPOSITORY),
        "IPYTHONDIR": str(tmp_path / "ipy"),
    }
    Client(notebook, kernel_name="python3", timeout=300).execute(cwd=str(tmp_path), env=env)
    _, model, metric, answer, bundle = (cell.outputs and cell.outputs[-1]["data"] for cell in notebook.cells)
    assert "boxes; blue, green, red; AP" in model["text/plain"]
    assert float(metric["text/plain"]) == read_json(tmp_path / "results/eval/metrics.json")["AP"]
    assert Image.open(io.BytesIO(base64.b64decode(answer["image/png"]))).size == (100, 60)
    assert "results/deploy_onnxruntime" in bundle["text/plain"]
    # A bar is one line that changes in place, and is gone at the end.
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    assert any("░" in line for line in updates)
    assert not any(output["data"]["text/plain"] for output in outputs if output["output_type"] == "display_data")
    streams = [output for output in outputs if output["output_type"] == "stream"]
    assert {output["name"] for output in streams} == {"stdout"}, streams
    assert not {"\r", "\x1b", "░"} & set("".join(output["text"] for output in streams))
