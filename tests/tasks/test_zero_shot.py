"""A tiny real open_clip model, trained here on captioned digits."""

import json

import cv2
import numpy as np
import open_clip
import pytest
import torch
from helpers import REPOSITORY, dotted, opts, python, read_json, write
from PIL import Image
from sklearn.datasets import load_digits

from pipeline import UsageError
from pipeline.tasks import ZeroShot

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEMPLATES = ["a {}", "the digit {}"]
TINY = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 16, "layers": 1, "width": 32, "head_width": 16, "patch_size": 4},
    "text_cfg": {"context_length": 8, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """The settings for it, and its accuracy on each test folder by open_clip's own calculation."""
    root = tmp_path_factory.mktemp("clip")
    open_clip.add_model_config(write(root / "tiny.json", json.dumps(TINY)))
    torch.manual_seed(0)
    (model, _, transform), tokenizer = open_clip.create_model_and_transforms("tiny"), open_clip.get_tokenizer("tiny")
    digits = load_digits()
    pixels = [np.dstack([cv2.resize(image * 15, (16, 16)).astype(np.uint8)] * 3) for image in digits.images]
    images, labels = torch.stack([transform(Image.fromarray(image)) for image in pixels]), torch.tensor(digits.target)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    for step in range(450):
        batch, captions = torch.randint(1500, (64,)), tokenizer([TEMPLATES[step % 2].format(word) for word in WORDS])
        logits = 10 * model.encode_image(images[batch], True) @ model.encode_text(captions, True).T
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels[batch]).backward()
        optimizer.step()
    torch.save({"state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}}, root / "tiny.pt")
    wanted = {}
    for name, count, rows in (("all", 10, range(1500, 1650)), ("low", 4, range(1650, 1797))):
        rows = [row for row in rows if labels[row] < count]
        for row in rows:
            write(root / name / WORDS[labels[row]] / f"{row}.png", pixels[row])
        head = open_clip.build_zero_shot_classifier(model.eval(), tokenizer, WORDS[:count], TEMPLATES)
        wanted[name] = ((model.encode_image(images[rows]) @ head).argmax(1) == labels[rows]).double().mean().item()
    keys = {"MODEL__ARCH": str(root / "tiny.json"), "MODEL__WEIGHTS": str(root / "tiny.pt"), "ROOT": str(root)}
    return keys | {"MODEL__TEMPLATES": TEMPLATES, "NUM_WORKERS": 0}, wanted


def test_several_sets_on_two_processes_match_open_clip(clip, tmp_path):
    keys, wanted = clip
    flags = ["--cfg", "zero_shot.yml", "--mode", "test", "--output", tmp_path, "--nproc", 2]
    python(REPOSITORY / "run.py", *flags, *opts(SETS="all+low", **keys), check=0)
    found = read_json(tmp_path / "eval/metrics.json")
    assert {name: found[f"{name}/top1"] for name in wanted} == pytest.approx(wanted)
    assert found["all/top5"] > found["all/top1"] > 0.6 and "low/top5" not in found


def test_it_deploys_as_an_ordinary_classifier_and_predicts(clip, tmp_path):
    keys, wanted = clip
    task = ZeroShot.from_config("zero_shot.yml", dotted(keys), data=f"{keys['ROOT']}/all", output=tmp_path)
    assert task.deploy()["metric"]["ncnn"] == pytest.approx(wanted["all"])
    assert (tmp_path / "deploy/zero_shot.bin").stat().st_size < 200_000  # without the text tower's 3 MB
    task = ZeroShot.from_config("zero_shot.yml", dotted(keys | {"CLASSES": ["zero", "six"]}), output=tmp_path)
    assert {answer["labels"][0] for answer in task.predict(f"{keys['ROOT']}/low/zero")} == {"zero"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"MODEL__WEIGHTS": ""}, "could not load"),
        ({"SETS": "cifar11"}, "did you mean cifar1"),
        ({"MODEL__TEMPLATES": ["a"]}, "needs {}"),
    ],
)
def test_mistakes_are_refused(clip, tmp_path, change, message):
    with pytest.raises(UsageError, match=message):
        ZeroShot.from_config("zero_shot.yml", dotted(clip[0] | change), output=tmp_path).test()


@pytest.mark.parametrize(("tag", "quick"), [("openai", True), ("laion2b_s34b_b79k", False)])
def test_the_activation_follows_the_weights(monkeypatch, tag, quick):
    def report(*_, force_quick_gelu, **__):
        raise RuntimeError(f"quick: {force_quick_gelu}")

    monkeypatch.setattr(open_clip, "create_model", report)
    with pytest.raises(UsageError, match=f"quick: {quick}"):
        _ = ZeroShot.from_config("zero_shot.yml", {"MODEL.WEIGHTS": tag}).model
