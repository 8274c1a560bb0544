"""Finding defects: the data, the threshold, the answers, and `fit` for any task."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import SMALL_INSPECTOR, assert_same, dotted, from_checkpoint, read_json, results, snapshot, write
from parts import part, write_parts
from sklearn.metrics import roc_auc_score

from pipeline import Preprocess, UsageError, load, read_image
from pipeline.dataset.anomaly import PartDataset
from pipeline.decoders import Heat
from pipeline.deploy.infer import self_test
from pipeline.model.anomaly.inspector import Inspector
from pipeline.tasks import Anomaly
from pipeline.tasks.anomaly import fitting
from pipeline.tasks.anomaly.task import choose_input_size
from pipeline.tasks.anomaly.threshold import fit_threshold, threshold_for_recall


def test_it_finds_each_kind_and_its_metrics_are_scikit_learn_s(inspector):
    folder, data = results(inspector) / "eval", inspector.pipe_cfg.DATA.ROOT
    metrics, answers = read_json(folder / "metrics.json"), read_json(folder / "predictions.json")
    assert (metrics["AUROC"], metrics["red/recall"], metrics["blue/recall"]) == (1, 1, 1) and metrics[
        "false_alarms"
    ] < 0.25
    heats = [read_image(folder / answer["heat"])[..., 0] for answer in answers]
    masks = [t.mask if t.mask is not None else 0 * heats[0] for t in PartDataset(data, train=False).truths()]
    assert metrics["pixel_AUROC"] == pytest.approx(roc_auc_score(np.ravel(masks), np.ravel(heats)), abs=1e-4)
    for answer, mask in zip(answers, masks, strict=True):
        if mask.any():
            x1, y1, x2, y2 = np.round(answer["regions"][0]).astype(int)
            assert answer["labels"] == ["defect"] and mask[y1:y2, x1:x2].sum() > 0.8 * mask.sum()
    page = (results(inspector) / "report.html").read_text()
    assert all(text in page for text in ("Scores. The dotted line", "the oddest of the photos", "<h2>Tolerance</h2>"))


def test_the_answer_is_that_worked_out_by_hand():
    oddness = np.full((1, 4, 6), 2.0, "f4")
    oddness[0, 0, 0], oddness[0, 2, 3], oddness[0, 3, 4] = 8, 9, 24
    answer = Heat(8.0).decode([oddness], Preprocess((32, 48)).frame((4, 6)))
    assert (answer["labels"], answer["anomaly"], answer["regions"]) == (["defect"], 3, [[3, 2, 5, 4], [0, 0, 1, 1]])
    assert answer["heat"][[0, 1, 3], [0, 1, 4]].tolist() == [128, 51, 192]
    assert Heat(25.0).decode([oddness], Preprocess((32, 48)).frame((4, 6)))["labels"] == ["good"]


@pytest.mark.parametrize(("count", "share"), [(19, 0.05), (60, 0.05), (200, 0.01), (5, 0.05)])
def test_the_threshold_flags_about_the_share_that_was_asked_for(count, share):
    scores = np.random.default_rng(0).lognormal(2, 0.12, (400, count + 200))
    flagged = np.mean([(row[count:] >= fit_threshold(row[:count], share)).mean() for row in scores])
    assert 0.5 * share < flagged < 1.15 * share


@pytest.mark.parametrize(("count", "recall"), [(9, 0.9), (10, 0.8), (50, 0.95)])
def test_the_threshold_finds_at_least_the_share_that_was_asked_for(count, recall):
    scores = np.random.default_rng(0).lognormal(2, 0.3, (400, count + 200))
    found = np.mean([(row[count:] >= threshold_for_recall(row[:count], recall, 100)).mean() for row in scores])
    assert recall - 0.01 < found < recall + 0.03
    assert threshold_for_recall([36] * count, recall, 4) == pytest.approx(12, rel=1e-3)


@pytest.mark.parametrize(
    ("margins", "reason"),
    [((1, 1, 1), ""), ((0.9, 2, 0.5), "dark"), ((2, 0.9, 0.5), "bright"), ((2, 2, 0.9), "blurred")],
)
def test_an_unusable_picture_is_never_good(margins, reason):
    outputs = [np.full((1, 4, 6), 2.0, "f4"), np.reshape(margins, (3, 1, 1))]
    answer = Heat(8.0).decode(outputs, Preprocess((32, 48)).frame((4, 6)))
    wanted = (["defect"], 1) if reason else (["good"], 0.25)
    assert (answer["unusable"], answer["labels"], answer["anomaly"]) == (reason, *wanted)


def test_defects_among_the_held_out_photos_do_not_raise_the_threshold():
    scores = np.random.default_rng(0).normal(7, 0.5, 50).tolist()
    assert fit_threshold([*scores, 30, 40], 0.05) == fit_threshold(scores, 0.05)


def test_the_threshold_changes_with_no_refitting_and_no_data(inspector, bundle_of, tmp_path, caplog):
    image, (weights,) = part(2000, "red")[0], results(inspector).glob("snapshots/*")
    usual, keen = (load(weights, opts=dotted({"FALSE_ALARMS": share}))(image)["anomaly"] for share in (0.05, 0.4))
    assert keen > usual > 1
    from_checkpoint(inspector, tmp_path / "strict", FALSE_ALARMS=0.001).test()
    assert "too few for PREDICT.FALSE_ALARMS 0.001" in (tmp_path / "strict/log.txt").read_text()
    assert "too few" not in (results(inspector) / "log.txt").read_text()
    bundle = shutil.copytree(bundle_of("inspector"), tmp_path / "copy")
    network, post = read_json(bundle / "inspector.json")
    write(
        bundle / "inspector.json",
        json.dumps([network, post | {"score_threshold": 2 * usual * post["score_threshold"]}]),
    )
    answer = load(bundle)(image)
    assert (answer["labels"], answer["anomaly"]) == (["good"], pytest.approx(0.5, abs=1e-3)) and self_test(bundle, 1)


def fitted(data, output, **keys):
    keys = dotted(SMALL_INSPECTOR | {"AFTER_TRAIN": False} | keys)
    task = Anomaly.from_config(None, keys, data=data, output=output, task="anomaly")
    return task, task.train()


def test_a_plain_folder_with_hidden_defects_is_proven_and_they_are_listed(tmp_path):
    for number in range(70):
        write(tmp_path / f"data/{number}.png", part(number, "red" if number in (3, 41) else "")[0])
    task, metrics = fitted(tmp_path / "data", tmp_path / "run", AFTER_TRAIN=True)
    oddest = [
        entry["file"] for entry in read_json(tmp_path / "run/eval/details.json")["worst"] if "in_training" in entry
    ]
    assert set(metrics) == {"false_alarms"} and set(oddest[:2]) == {"3.png", "41.png"}
    assert task.predict(part(500, "red")[0])[0]["labels"] == ["defect"]
    assert read_json(tmp_path / "run/deploy/verification.json")["stages"][-1]["agreement"] == 1


def test_fitting_is_seeded_and_done_once(inspector, tmp_path):
    data = inspector.pipe_cfg.DATA.ROOT
    fitted(data, tmp_path, NUM_WORKERS=1)
    assert_same(snapshot(tmp_path, "1")["model"], snapshot(results(inspector), "1")["model"])
    with pytest.raises(UsageError, match="already holds snapshots"):
        fitted(data, tmp_path)
    fitted(data, tmp_path, RESUME=True)
    assert "is fitted already" in (tmp_path / "log.txt").read_text()


def test_photos_that_there_is_no_room_for_are_still_scored(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_GOOD_BYTES", 0)
    for number in range(30):
        write(tmp_path / f"data/train/good/{number}.png", part(number, "red" if number == 7 else "")[0])
    write(tmp_path / "data/test/good/0.png", part(99)[0])
    with mock.patch.object(Inspector, "fit_good", autospec=True, side_effect=Inspector.fit_good) as fit_good:
        state = fitted(tmp_path / "data", tmp_path / "run")[0].state_dict()
    assert max(len(call.args[2]) for call in fit_good.call_args_list) == fitting.MIN_PHOTOS * fitting.MOST_VIEWS
    assert len(state["held_out"]) == 30 and state["oddest"][0][1] == "train/good/7.png"


def test_a_config_of_version_0_2_trains_today_s_model_with_today_s_tolerance(tmp_path):
    old = {"MODEL": {"SCRIPT": "banks", "NAME": "PatchBanks"}, "AUGMENT": {"FLIP": 0.5, "SHIFT": 0.1, "ROTATE": 20}}
    keys = dotted(SMALL_INSPECTOR | {"AFTER_TRAIN": False, "BLUR": 0})
    task = Anomaly.from_config(
        ["anomaly.yml", {"PIPELINE": old}], keys, data=write_parts(tmp_path / "data", 6), output=tmp_path / "run"
    )
    task.train()
    assert isinstance(task.model, Inspector)
    assert "shifts of 3%, turns of 20 degrees, 25% more or less light, noise" in (tmp_path / "run/log.txt").read_text()


def test_the_input_follows_the_photos(tmp_path):
    sizes = [choose_input_size(size, 512 * 512) for size in ((480, 192), (3000, 4000), (200, 8000), (32, 32))]
    assert sizes == [[480, 192], [448, 592], [80, 3232], [192, 192]]
    keys = dotted({"MODEL__ARCH": "test_resnet", "PRETRAINED": False, "AFTER_TRAIN": False})
    task = Anomaly.from_config(None, keys, data=write_parts(tmp_path / "data", 6), output=tmp_path / "run")
    task.train()
    assert task.pipe_cfg.DATA.INPUT_SIZE == [144, 240] and "too few" in (tmp_path / "run/log.txt").read_text()


def test_any_task_can_be_fitted_without_a_loss_or_a_parameter(toy, toy_class):
    from pipeline import Pipeline

    class Centred(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(()))

        def forward(self, inputs):
            return inputs - self.mean

    class Centring(Pipeline):
        load_default_model_cfg = toy_class.load_default_model_cfg

        def build_model(self):
            return Centred()

        def fit(self, batches):
            assert not torch.is_grad_enabled()
            first, second = (torch.cat([batch[0] for batch in batches]) for _ in range(2))
            assert torch.equal(first, second) and len(first) == len(self.training_data())
            self.model.mean.copy_(first.mean())

    task = toy(kind=Centring, EVAL_INTERVAL=-1, BEST_METRIC="", AFTER_TRAIN=True)
    task.train()
    assert snapshot(results(task), "1")["model"]["mean"] == task.model.mean != 0
    assert read_json(results(task) / "deploy/verification.json")["passed"]
