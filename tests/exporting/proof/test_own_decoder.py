"""The proof judges a user's decoder as the bundle makes it again, not as it lies in memory."""

import importlib
import json
import sys

import numpy as np
import pytest
import torch
from helpers import read_json, write

from pipeline import Preprocess, RunError, UsageError, export, load
from pipeline.deploy.infer import self_test

DECODERS = """
import os
from pathlib import Path

class Named:
    def __init__(self, names, scale=1.0):
        self.names, self._scale = names, scale
    def decode(self, outputs, frame):
        return {"label": self.names[int(outputs[0].argmax())], "mm": float(outputs[0][0]) * self._scale}

class WithSettings(Named):
    def __init__(self, names, scale=1.0):
        super().__init__({int(number): name for number, name in names.items()}, scale)
    def settings(self):
        return {"names": self.names, "scale": self._scale}

class Renamed:
    def __init__(self, scale=1.0):
        self.factor = scale
    def decode(self, outputs, frame):
        return {"mm": float(outputs[0][0]) * self.factor}

class FileBeside:
    def __init__(self):
        self.names = Path(__file__).with_name("names.txt").read_text().split()
    def decode(self, outputs, frame):
        return {"label": self.names[int(outputs[0].argmax())]}

class FileHere:
    def decode(self, outputs, frame):
        return {"label": Path("names.txt").read_text() if os.path.exists("names.txt") else "unknown"}
"""
PREPROCESS = Preprocess((8, 12))


@pytest.fixture
def mine(tmp_path, monkeypatch):
    write(tmp_path / "my_decoders.py", DECODERS), write(tmp_path / "names.txt", "cat dog")
    monkeypatch.chdir(tmp_path), monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("pipeline.exporting.torch_reference.TorchReference.routes", ["onnx"])
    yield importlib.import_module("my_decoders")
    del sys.modules["my_decoders"]


def exported(decoder, preprocess=PREPROCESS):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    export(model, torch.rand(4, 3, 8, 12), "bundle", preprocess=preprocess, decoder=decoder)
    return model


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("Named", [{0: "cat", 1: "dog"}], UsageError, r"names = \{'0': 'cat'"),
        ("Named", [["cat", "dog"], 25.4], UsageError, r"_scale = 1\.0, not 25\.4"),
        ("Renamed", [25.4], RunError, "other answers for sample 1"),
        ("FileBeside", [], RunError, r"FileBeside can't be made from decoder\.py.*names\.txt"),
        ("FileHere", [], RunError, "'unknown'.*against.*cat dog"),
    ],
)
def test_a_decoder_that_the_bundle_cannot_make_again_is_refused(mine, tmp_path, name, arguments, error, message):
    with pytest.raises(error, match=message):
        exported(getattr(mine, name)(*arguments))
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("preprocess", [PREPROCESS, None])
def test_one_with_settings_gives_its_own_answers_and_has_a_self_test(mine, tmp_path, preprocess):
    decoder, image = mine.WithSettings({0: "cat", 1: "dog"}, 25.4), np.full((8, 12, 3), 99, np.uint8)
    model = exported(decoder, preprocess)
    if preprocess:
        expected = decoder.decode([model(preprocess(image)[None])[0].detach().numpy()], None)
        assert load("bundle")(image) == expected | {"mm": pytest.approx(expected["mm"], rel=1e-4)}
    assert self_test("bundle")
    network, post = read_json("bundle/model.json")
    post["settings"]["scale"] = 1.0
    write(tmp_path / "bundle/model.json", json.dumps([network, post]))
    assert not self_test("bundle")
