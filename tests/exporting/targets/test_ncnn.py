"""Conversion to ncnn and its proof, for any model."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from helpers import needs_right_pooling, python, read_json, write
from torch import nn
from torch.nn import functional as F

from pipeline import Preprocess, RunError, UsageError, export
from pipeline.deploy.infer import BundleError, Model

IMAGES = torch.rand(4, 3, 9, 13, generator=torch.Generator().manual_seed(0))


class Then(nn.Module):
    def __init__(self, step):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.step = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, padding=1, groups=8), step

    def forward(self, x):
        return self.step(self.last(self.first(x).relu()))


def test_several_inputs_and_dict_outputs(tmp_path):
    class Two(Then):
        def forward(self, image, vector):
            return {"map": super().forward(image), "more": {"sum": image.mean((2, 3)) + vector}}

    model, vector = Two(torch.sigmoid), torch.rand(4, 3)
    proof = export(model, (IMAGES, vector), tmp_path, name="my-model")
    assert proof == read_json(tmp_path / "verification.json")
    assert list(proof["stages"][-1]["outputs"]) == ["map", "more.sum"]
    onnx.checker.check_model(tmp_path / "my-model.onnx")
    network = read_json(tmp_path / "my-model.json")[0]
    assert (network["inputs"][0]["shape"], network["outputs"]) == ([9, 13, 3], ["out0", "out1"])
    actual = Model(tmp_path).forward(IMAGES[1].numpy().astype(float), vector[1].numpy())
    np.testing.assert_allclose(actual[0], model(IMAGES, vector)["map"][1].detach(), atol=1e-5)
    assert model.training  # the caller's model is left as it was


@pytest.mark.parametrize("color", ["BGR", "GRAY"])
def test_the_manifest_s_preprocessing_is_ncnn_s_convention(tmp_path, color):
    import ncnn

    channels = 3 if color == "BGR" else 1
    preprocess = Preprocess((9, 13), mean=(0.1, 0.2, 0.3), std=(0.5, 0.6, 0.7), color=color)
    export(nn.ReLU(), IMAGES[:, :channels], tmp_path, preprocess=preprocess, output_names=["same"])
    spec, pixels = (
        read_json(tmp_path / "model.json")[0]["inputs"][0],
        np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8),
    )
    mat = ncnn.Mat.from_pixels(pixels, getattr(ncnn.Mat.PixelType, f"PIXEL_RGB2{color}"), 13, 9)
    mat.substract_mean_normalize(spec["mean"], spec["scale"])
    np.testing.assert_allclose(Model(tmp_path)(pixels)["outputs"]["same"], np.array(mat).clip(0), atol=0.02)


@needs_right_pooling
def test_a_wrong_conversion_is_refused_and_the_earlier_bundle_stays(tmp_path):
    export(Then(torch.relu), IMAGES, tmp_path / "out")
    write(tmp_path / "out/notes.txt", "the user's")
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*.*")}
    with pytest.raises(RunError, match=r"(?s)output out0 differs.*first part at the layer .*Pooling.*ceil_mode"):
        export(Then(lambda x: F.avg_pool2d(x, 2, ceil_mode=True)), IMAGES, tmp_path / "out")
    assert {path: path.read_bytes() for path in tmp_path.glob("out/*.*")} == before
    failed = read_json(tmp_path / "out_failed/verification.json")
    assert not failed["passed"] and [route["passed"] for route in failed["routes"]] == [False] * 3
    assert (tmp_path / "out_failed/model.onnx").exists()
    export(Then(torch.relu), IMAGES, tmp_path / "out")
    assert (tmp_path / "out/notes.txt").exists() and not (tmp_path / "out_failed").exists()


def test_the_first_route_that_passes_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.exporting.targets.ncnn.target.rewrite_patterns", lambda _: None)
    assert export(Then(lambda x: x.sum(1)), IMAGES, tmp_path)["route"] == "torchscript"


def test_an_operation_that_ncnn_lacks_gets_its_remedy(tmp_path):
    with pytest.raises(RunError, match="after the network"):
        export(Then(lambda x: x.argmax(1)), IMAGES, tmp_path)


def test_nan_weights_are_refused(tmp_path):
    model = Then(torch.tanh)
    model.last.weight.data[0] = torch.nan
    with pytest.raises(RunError, match="PyTorch: output out0 is not finite"):
        export(model, IMAGES, tmp_path)


def test_fp16_warns_near_its_limit_and_refuses_past_it(tmp_path):
    model = Then(lambda x: x)
    model.first.weight.data[0, 0, 0, 0] = 4e4
    assert "weights of" in export(model, IMAGES, tmp_path, precision="fp16")["warnings"][0]
    model.first.weight.data[0, 0, 0, 0] = 1e5
    with pytest.raises(RunError, match="ncnn fp16"):
        export(model, IMAGES, tmp_path, precision="fp16")


def test_int8_keeps_the_sensitive_layer_in_floating_point(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8))
    model.extend([nn.Flatten(), nn.Linear(8 * 5 * 9, 5)])
    with pytest.raises(UsageError, match="calibration"):
        export(model, IMAGES, tmp_path, precision="int8")
    assert export(model, IMAGES, tmp_path, precision="int8", calibration=[IMAGES])["float_layers"] == []
    table = (tmp_path / "model.table").read_text().splitlines()
    assert [len(line.split()) for line in table] == [9, 9, 9, 6, 2, 2, 2, 2]
    assert not read_json(tmp_path / "model.json")[0]["options"]["use_winograd_convolution"]
    model[0].bias.data[0], model[2].weight.data[:, 0] = 1e4, 0  # one huge, unused channel hides the others
    proof = export(model, IMAGES, tmp_path, precision="int8", calibration=[IMAGES])
    convolutions = [
        line.split()[1] for line in (tmp_path / "model.param").read_text().splitlines() if "Convolution " in line
    ]
    assert proof["float_layers"] == convolutions[1:]


def test_weights_of_an_unknown_layout_are_never_rewritten(tmp_path):
    class Recurrent(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0]

    with pytest.raises(RunError, match=r"layout that is not known here: .*GRU"):
        export(Recurrent(4, 4, batch_first=True), torch.rand(1, 3, 4), tmp_path, precision="fp16")


def test_the_older_converter_is_called_when_it_is_named(toy, tmp_path):
    pnnx = Path(find_spec("pnnx").origin).with_name("pnnx")
    converter = write(
        tmp_path / "onnx2ncnn $x",
        f"#!{sys.executable}\nimport os, sys\nsource, param, weights = sys.argv[1:]\n"
        f"os.execl({str(pnnx)!r}, 'pnnx', source, 'fp16=0', 'ncnnparam=' + param, 'ncnnbin=' + weights)\n",
    )
    converter.chmod(0o755)
    toy().train()
    assert toy(ONNX2NCNN=converter).deploy()["converter"] == "onnx2ncnn"
    write(converter, "#!/bin/sh\nexit 0")
    with pytest.raises(RunError, match="conversion"):
        toy(ONNX2NCNN=converter).deploy()
    with pytest.raises(UsageError, match="not a program"):
        toy(ONNX2NCNN="/nowhere").deploy()


@pytest.mark.parametrize("file", ["model.bin", "model.param", "model.json", "self_test.f32"])
def test_a_cut_file_gets_a_message(tmp_path, file):
    export(Then(torch.relu), IMAGES, tmp_path)
    assert python(tmp_path / "infer.py", "--self-test", check=0).stdout.count("ok") == 2
    write(tmp_path / file, (tmp_path / file).read_bytes()[:-9])
    done = python(tmp_path / "infer.py", "--self-test", check=2)
    assert file in done.stderr and "Traceback" not in done.stderr


def test_inputs_of_another_shape_are_refused_before_ncnn_sees_them(tmp_path):
    export(Then(torch.relu), IMAGES, tmp_path)
    with pytest.raises(BundleError, match=r"\[\[3, 9, 13\]\]"):
        Model(tmp_path).forward(np.zeros((3, 13, 9)))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet_gn", "attention"])
def test_every_kind_of_layer_survives_rewriting(tmp_path, name, precision):
    torch.manual_seed(0)
    if name == "attention":
        layers = nn.ConvTranspose2d(3, 4, 2), nn.PReLU(4), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 2, 11), nn.Flatten(2)
        model = nn.Sequential(*layers, nn.TransformerEncoderLayer(9, 3, 8, batch_first=True))
    else:
        model = timm.create_model(name, num_classes=5, **{"img_size": 32} if name == "test_vit" else {})
    images = torch.randn(4, 3, 32, 32)
    assert export(model, images, tmp_path, precision=precision, calibration=[images])["precision"] == precision
