"""Wrong models that a looser proof would pass, and right ones that a careless one would refuse."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import PROJECT, SMALL_CLASSIFIER, dotted, needs_right_pooling, write
from random_networks import export_and_check
from torch import nn
from torch.nn import functional as F

from pipeline import Preprocess, RunError, export
from pipeline.decoders import Classes
from pipeline.deploy.infer import Model
from pipeline.exporting.proof.job import MetricCheck
from pipeline.exporting.targets.ncnn import int8_calibration, model_files
from pipeline.tasks import Classification

IMAGES = torch.rand(4, 3, 9, 13, generator=torch.Generator().manual_seed(0))


class Around(nn.Module):
    """`step(x, conv)` is the whole forward pass."""

    def __init__(self, step):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.step = nn.Conv2d(3, 6, 3, bias=False), step

    def forward(self, x):
        return self.step(x, self.conv)


def branching(x, conv):
    if x.mean() < 0.3:
        x = x * 2
    return conv(x)


def through_a_view(x, conv):
    kept = torch.zeros(2)
    kept[:1].copy_(x.max())
    return conv(x) * float(kept.sum())


def checking(x, conv):
    assert x.isfinite().all()
    if x.shape[2] % 2 and conv.weight.sum().item() and int(x.new_ones(1)):
        x = x + 1
    return conv(x)


@pytest.mark.parametrize(
    ("step", "line"),
    [
        (branching, r"if x\.mean\(\) < 0\.3"),
        (lambda x, conv: conv(x / x.max().item()), r".*x\.max\(\)\.item\(\)"),
        (lambda x, conv: conv(torch.from_numpy(x.numpy())), r".*x\.numpy\(\)"),
        (through_a_view, r".*float\(kept"),
    ],
)
def test_a_value_taken_out_of_the_input_is_refused_by_its_line(tmp_path, step, line):
    with pytest.raises(RunError, match=rf"test_proof\.py:\d+: {line}"):
        export(Around(step), IMAGES[:1], tmp_path)


def test_shapes_weights_and_assertions_may_be_read(tmp_path):
    assert export(Around(checking), IMAGES, tmp_path)["passed"]


@needs_right_pooling
def test_a_blank_example_hides_no_wrong_layer(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.exporting.torch_reference.TorchReference.routes", ["onnx"])
    with pytest.raises(RunError, match=r"varied inputs.*Pooling"):
        export(Around(lambda x, conv: F.avg_pool2d(conv(x), 2, ceil_mode=True)), torch.zeros(1, 3, 9, 13), tmp_path)


def test_a_model_that_rejects_the_proof_s_own_inputs_is_not_blamed(tmp_path):
    assert 0 < export(Around(lambda x, conv: conv(x.log())), IMAGES + 0.1, tmp_path)["own_inputs"] < 5


def test_outputs_are_compared_on_every_sample(toy, toy_class, tmp_path, monkeypatch):
    class Rare(nn.Sequential):
        def forward(self, x):
            # Wrongly converted, and silent but for a sample whose first pixel is exactly -1.
            rare = F.relu(1 - 1000 * (x[:, :1, :1, :1] + 1).abs())
            return super().forward(x) + F.avg_pool2d(x[..., :5, :5] * rare, 2, ceil_mode=True).mean((2, 3))

    class Task(toy_class):
        def build_model(self):
            return Rare(super().build_model())

        def prepare_batch(self, data):
            data[0][data[2]["index"] == 39, 0, 0, 0] = -1
            return data

    monkeypatch.setattr("pipeline.exporting.torch_reference.TorchReference.routes", ["onnx"])
    toy(kind=Task, ROOT="40", MAX_STEPS=1).train()
    assert toy(kind=Task, ROOT="39").deploy()["samples"] == 39
    with pytest.raises(RunError, match="ncnn fp32: output out0 differs"):
        toy(kind=Task, ROOT="40").deploy()


def test_a_head_that_the_metric_ignores_has_a_limit(toy, toy_class, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "project"))
    write(
        tmp_path / "project/model/toy/two.py",
        "import torch\nfrom .net import Net\n\nclass Two(Net):\n    def __init__(self, cfg):\n"
        "        super().__init__(cfg)\n        self.extra = torch.nn.Conv2d(3, 7, 1, bias=False)\n\n"
        "    def forward(self, x):\n        return super().forward(x), self.extra(x)\n",
    )

    class TwoHeads(toy_class):
        def loss(self, data, output):
            super().loss(data, output[0])

        def eval_step(self, data, output):
            super().eval_step(data, output[0])

    def a_little_wrong(outputs, right=model_files.weights_to_fp16):
        def change(layer):
            arrays = [(tag, 1.03 * array) for tag, array in layer.arrays]
            return replace(layer, arrays=arrays) if layer.arrays and layer.param(0) == outputs else layer

        monkeypatch.setattr(model_files, "weights_to_fp16", lambda layers: right(list(map(change, layers))))

    keys = {"MODEL__SCRIPT": "two", "MODEL__NAME": "Two", "BEST_METRIC": "accuracy", "PRECISION": "fp16"}
    toy(kind=TwoHeads, END_EPOCH=6, **keys).train()
    a_little_wrong(3)
    assert toy(kind=TwoHeads, **keys).deploy()["stages"][-1]["outputs"]["out0"] > 0.02
    a_little_wrong(7)
    with pytest.raises(RunError, match=r"output out1 differs.*limit 0\.01"):
        toy(kind=TwoHeads, **keys).deploy()


def test_a_classifier_at_chance_is_proven_by_its_answers(classifier, tmp_path, monkeypatch):
    class Undecided(Classification):
        def prepare_model(self):
            self.model.fc.weight.data.zero_(), self.model.fc.bias.data.copy_(torch.tensor([1.0, 1.01, 1.0]))

    def changing_every_label(layers, *more, right=int8_calibration.quantise_layers):
        (*layers, last) = right(layers, *more)
        arrays = [last.arrays[0], (False, np.array([1.02, 1.01, 1.0], "f4")), *last.arrays[2:]]
        return [*layers, replace(last, arrays=arrays)]

    keys = dotted(SMALL_CLASSIFIER | {"END_EPOCH": 0, "PRECISION": "int8"})
    task = Undecided.from_config("imagefolder.yml", keys, data=classifier.pipe_cfg.DATA.ROOT, output=tmp_path)
    assert task.train()["top1"] == pytest.approx(1 / 3)
    proof = task.deploy()
    assert not proof["metric"]["proves"] and proof["stages"][-1]["agreement"] == 1
    monkeypatch.setattr(int8_calibration, "quantise_layers", changing_every_label)
    with pytest.raises(RunError, match=r"only 0\.0% of the answers"):
        task.deploy()


@pytest.mark.parametrize(
    ("higher", "reference", "allowed"),
    [(False, 0.001, 1e-5), (True, -0.001, 1e-5), (False, 30, 0.3), (True, 0.6, 0.01)],
)
def test_the_allowance_is_relative_but_for_a_share(higher, reference, allowed):
    assert MetricCheck("m", higher, reference, np.nan, 1.0, 100, None, None).allowed_loss == pytest.approx(allowed)


@pytest.mark.parametrize("step", [lambda x, conv: conv(x - x.mean(0)), lambda x, conv: conv(x).softmax(0)])
@pytest.mark.parametrize("examples", [1, 4])
def test_an_output_that_depends_on_the_rest_of_the_batch_is_refused(tmp_path, step, examples):
    with pytest.raises(RunError, match="depends on the other samples"):
        export(Around(step), IMAGES[:examples], tmp_path)


def test_with_a_decoder_export_compares_answers(tmp_path):
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(3 * 9 * 13, 2)), torch.rand(50, 3, 9, 13)
    model[1].weight.data[1] = model[1].weight.data[0] + 1e-5 * torch.randn(3 * 9 * 13)
    model[1].bias.data = 5 - model(images).mean(0).detach() + model[1].bias.data
    settings = {"precision": "int8", "calibration": [images], "preprocess": Preprocess((9, 13))}
    assert export(model, images, tmp_path / "raw", **settings)["stages"][-1]["error"] < 0.01
    with pytest.raises(RunError, match="of the answers for 100 samples agree"):
        export(model, images, tmp_path / "out", decoder=Classes(["a", "b"]), **settings)
    model[1].reset_parameters()
    export(model, images, tmp_path / "out", decoder=Classes(["a", "b"]), preprocess=settings["preprocess"])
    assert sorted(Model(tmp_path / "out")(np.zeros((20, 30, 3), np.uint8))["labels"]) == ["a", "b"]


@pytest.mark.parametrize("name", ["mean", "norm", "cancelling"])
def test_sums_that_overflow_fp16_get_a_warning(tmp_path, name):
    cancelling = nn.Conv2d(64, 1, 3, bias=False)
    cancelling.weight.data[:, :32], cancelling.weight.data[:, 32:] = 1, -1
    model = {"mean": nn.AdaptiveAvgPool2d(1), "norm": nn.GroupNorm(8, 64), "cancelling": cancelling}[name]
    inputs = torch.rand(1, 64, 20, 24, generator=torch.Generator().manual_seed(0))
    assert "warnings" not in export(model, inputs, tmp_path)
    assert "the sums inside" in export(model, 100 + 400 * inputs, tmp_path)["warnings"][0]


def test_a_model_may_change_its_input_in_place(tmp_path):
    def scaling(x, conv):
        x /= 255
        return conv(x)

    images = IMAGES * 255
    export(Around(scaling), images, tmp_path)
    assert torch.equal(images, IMAGES * 255)
    np.testing.assert_allclose(
        Model(tmp_path).forward(images[0].numpy())[0], Around(scaling).conv(IMAGES)[0].detach(), atol=1e-5
    )


def focus(x, conv):
    x = conv(x)[..., :6, :10]
    return torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)


def square_and_row(x, conv):
    x = conv(x)
    return x[..., :6].mean(2) + x.mean((2, 3))


@pytest.mark.parametrize("step", [focus, square_and_row, lambda x, conv: conv(x)[:, :, 1::3]])
def test_patterns_that_the_converter_gets_wrong_are_rewritten(tmp_path, step):
    export(Around(step), IMAGES, tmp_path)
    fresh = torch.randn(1, 3, 9, 13)
    np.testing.assert_allclose(Model(tmp_path).forward(fresh[0].numpy())[0], Around(step)(fresh)[0].detach(), atol=1e-5)


def test_no_random_network_is_published_wrong(tmp_path):
    outcomes = [export_and_check(seed, tmp_path / str(seed))[0] for seed in range(12)]
    assert "wrong" not in outcomes and outcomes.count("right") >= 6


def test_a_route_that_fails_gives_one_line_and_not_its_graph(tmp_path, capfd):
    assert export(Around(lambda x, conv: F.adaptive_avg_pool2d(conv(x), (5, 7))), IMAGES, tmp_path)["passed"]
    printed = capfd.readouterr().out
    assert "The onnx route failed" in printed and "prim::Constant" not in printed
