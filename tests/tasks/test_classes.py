"""The classifier and the binary task, through each mode, and their losses."""

import numpy as np
import pytest
import torch
from easydict import EasyDict
from helpers import (
    SMALL_CLASSIFIER,
    dotted,
    from_checkpoint,
    read_json,
    results,
    snapshot,
)
from torch.nn import functional as F

from pipeline import UsageError
from pipeline.tasks import Classification
from pipeline.tasks.classes.loss import classification_loss


def test_the_classifier_learns_and_saves_scores(classifier, tmp_path):
    saved = np.load(results(classifier) / "eval/scores.npz")
    top1 = read_json(results(classifier) / "eval/metrics.json")["top1"]
    assert top1 == (saved["scores"].argmax(1) == saved["labels"]).mean() > 0.9
    data = classifier.pipe_cfg.DATA.ROOT
    scorer = Classification.from_config("imagefolder.yml", data=data, output=tmp_path)
    assert scorer.score(results(classifier) / "eval/predictions.json")["top1"] == top1
    assert scorer.check()["splits"]["train"]["classes"] == {"blue": 11, "green": 11, "red": 11}
    from_checkpoint(classifier, tmp_path, "imagefolder.yml").predict(f"{data}/test")
    np.testing.assert_allclose(np.load(tmp_path / "predict/scores.npz")["scores"], saved["scores"], atol=1e-5)


def test_the_binary_threshold_comes_from_validation_and_reaches_the_manifest(binary):
    post = read_json(results(binary) / "deploy/classifier.json")[1]
    assert (post["classes"], post["outputs"][0]["dims"]) == (["not green", "green"], [1])
    assert post["threshold"] == snapshot(results(binary), "best")["validation"]["best_threshold"] != 0.5
    assert read_json(results(binary) / "eval/metrics.json")["ROC_AUC"] > 0.9


def test_binary_sides_and_class_weights(classifier, tmp_path):
    def build(**keys):
        keys = dotted(SMALL_CLASSIFIER | {f"MODEL__{key}": value for key, value in keys.items()})
        task = Classification.from_config("binary.yml", keys, data=classifier.pipe_cfg.DATA.ROOT, output=tmp_path)
        return task.model and task

    task = build(NEGATIVE_CLASS="red", BALANCE_CLASSES=True, CLASS_WEIGHTS=[1, 2], DROPOUT=0.4)
    assert task.classes == ["red", "not red"] and task.model.features[-1].p == 0.4
    losses, logits = [], torch.tensor([[2.0], [-1.0], [0.5]])
    task.add_loss = lambda _, value: losses.append(value)
    task.loss((None, torch.arange(3)), logits)
    plain = F.binary_cross_entropy_with_logits(logits[:, 0], torch.tensor([1.0, 1, 0]), reduction="none")
    torch.testing.assert_close(losses[0], 1.5 * plain)
    for keys, message in (({}, "needs one of"), ({"POSITIVE_CLASS": "gren"}, "did you mean green")):
        with pytest.raises(UsageError, match=message):
            build(**keys)


def test_a_built_in_task_on_a_user_s_dataset(toy_class, tmp_path):
    keys = SMALL_CLASSIFIER | {"DATA__SCRIPT": "toy", "LOADER": "Toy", "INPUT_SIZE": [6, 10], "CLASSES": list("abc")}
    assert Classification.from_config({}, dotted(keys | {"LEARNING_RATE": 0.01}), output=tmp_path).train()["top1"] > 0.9
    assert read_json(tmp_path / "deploy/tinyyolo.json")[0]["inputs"][0]["assumed"]
    with pytest.raises(UsageError, match="INPUT_SIZE"):
        Classification.from_config({}, dotted(keys | {"INPUT_SIZE": [8, 8]}), output=tmp_path).deploy()


def test_losses_match_torch_s():
    logits, labels, weights = torch.randn(5, 3), torch.tensor([0, 1, 2, 1, 0]), torch.tensor([1.0, 2, 3])

    def ours(name, smoothing=0.0, weights=weights**0, binary=False):
        model = EasyDict(LOSS=name, LABEL_SMOOTHING=smoothing, BINARY=binary)
        answers = torch.tensor([0, 1, 0] if binary else [0, 1, 2])
        return classification_loss(logits[:, : 1 if binary else 3], labels, answers, weights, model)

    plain, bce = F.cross_entropy(logits, labels, reduction="none"), F.binary_cross_entropy_with_logits
    torch.testing.assert_close(ours("cross_entropy", 0.2).mean(), F.cross_entropy(logits, labels, label_smoothing=0.2))
    torch.testing.assert_close(ours("cross_entropy", weights=weights), plain * weights[labels])
    torch.testing.assert_close(ours("focal"), plain * (1 - (-plain).exp()) ** 2)
    torch.testing.assert_close(ours("bce").mean(), 3 * bce(logits, F.one_hot(labels).float()))
    torch.testing.assert_close(ours("bce", 0, torch.ones(2), True).mean(), bce(logits[:, 0], (labels == 1).float()))
