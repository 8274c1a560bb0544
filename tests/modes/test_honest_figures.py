"""No reported figure rests on photos that chose the weights or the thresholds, or that leak, without saying so."""

import shlex
import shutil

import numpy as np
import pytest
import torch
from footage import unrelated
from helpers import SMALL_CLASSIFIER, dotted, from_checkpoint, read_json, results, snapshot, write, write_classes

from pipeline import main, read_dataset
from pipeline.engine.leaks import find_leaks
from pipeline.modes import audit
from pipeline.tasks import Classification

QUICK = SMALL_CLASSIFIER | {"AFTER_TRAIN": False}


class Scripted(Classification):
    """Scores best in its second validation."""

    def eval(self):
        super().eval()
        self.add_metric("luck", float(self.global_step == 2))


def train(tmp_path, counts, kind=Scripted, **keys):
    data = write_classes(tmp_path / "data", counts)
    keys = QUICK | {"BATCH_SIZE": 32, "END_EPOCH": 4} | ({"BEST_METRIC": "luck"} if kind is Scripted else {}) | keys
    task = kind.from_config(None, dotted(keys), data=data, output=tmp_path / "run")
    task.train()
    return task


def verdict(folder):
    return read_json(folder / "eval/verdict.json")


@pytest.mark.parametrize(
    ("counts", "epoch"),
    [({"train": 8, "val": 4}, 4), ({"train": 8, "test": 4}, 4), ({"": 12}, 4), ({"train": 8, "val": 4, "test": 4}, 2)],
)
def test_only_a_split_that_is_not_the_test_picks_the_weights(tmp_path, counts, epoch):
    train(tmp_path, counts)
    assert snapshot(tmp_path / "run", "best")["epoch"] == epoch and not verdict(tmp_path / "run")["notes"]


def test_a_fold_does_not_pick_its_own_weights(tmp_path):
    train(tmp_path, {"train": 8, "val": 2}, KFOLD=2)
    assert [snapshot(tmp_path / f"run/fold_{fold}", "best")["epoch"] for fold in (1, 2)] == [4, 4]


def test_early_stopping_takes_half_of_the_one_split_and_the_test_the_other(tmp_path):
    task = train(tmp_path, {"train": 8, "val": 4}, EARLY_STOP_PATIENCE=5)
    assert snapshot(tmp_path / "run", "best")["epoch"] == 2 and not verdict(tmp_path / "run")["notes"]
    assert read_json(tmp_path / "run/eval/run.json")["samples"] == 6
    from_checkpoint(task, tmp_path / "whole", EARLY_STOP_PATIENCE=-1).test()
    assert "also chose the weights" in verdict(tmp_path / "whole")["notes"][0]


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(("split", "note"), [("val", "also chose the weights"), ("train", "was trained on photos")])
def test_testing_on_photos_that_made_the_model_is_said(classifier, tmp_path, split, note, is_old):
    state = snapshot(results(classifier), "best")
    torch.save({key: state[key] for key in state if key != "provenance" or not is_old}, tmp_path / "a.pth")
    keys = dotted({"TEST_SPLIT": split})
    Classification.from_config(None, keys, weights=tmp_path / "a.pth", output=tmp_path / "out", mode="test").test()
    assert note in (tmp_path / "out/report.html").read_text()


def test_a_task_of_one_s_own_still_picks_its_best_and_is_told_what_that_means(toy, tmp_path, capsys):
    toy("two", EVAL_INTERVAL=1, BEST_METRIC="accuracy").train()
    assert "also chose the weights" not in capsys.readouterr().out
    toy("one", EVAL_INTERVAL=1, BEST_METRIC="accuracy", VAL_SPLIT="test").train()
    assert "also chose the weights" in capsys.readouterr().out


def random_answers(task, truth, answer):
    """Answers that know nothing of the photo. A threshold can still be fitted to their luck."""
    random = np.random.default_rng(list(truth.file.encode()))
    if "all_scores" in answer and isinstance(answer["all_scores"], dict):
        scores = dict(zip(task.classes, random.random(len(task.classes)).tolist(), strict=True))
        thresholds = dict(zip(task.classes, task.decoder().thresholds, strict=True))
        tags = [tag for tag in scores if scores[tag] >= thresholds[tag]]
        return truth, {"labels": tags, "scores": [scores[tag] for tag in tags], "all_scores": scores}
    boxes = truth.boxes + 500 * (random.random((len(truth.labels), 1)) < 0.7)
    return truth, {"labels": truth.labels, "scores": random.random(len(boxes)).tolist(), "boxes": boxes.tolist()}


@pytest.mark.parametrize("name", ["detector", "tagger"])
def test_thresholds_are_judged_on_photos_that_did_not_set_them(request, name, tmp_path, monkeypatch):
    trained = request.getfixturevalue(name)
    original = type(trained).eval_answer
    monkeypatch.setattr(type(trained), "eval_answer", lambda self, *row: original(self, *random_answers(self, *row)))

    def f1(folder):
        task = from_checkpoint(
            trained, folder, TRAIN_SPLIT="test", VAL_SPLIT="train", TEST_SPLIT="train", FIT_TARGET=0.8
        )
        return task.test().get("f1") or read_json(folder / "eval/details.json")["f1"]

    honest = f1(tmp_path / "honest")
    monkeypatch.setattr("pipeline.modes.test.cross_fit_thresholds", lambda *_: None)
    assert honest < f1(tmp_path / "flattered")
    assert "cross-fitted" in verdict(tmp_path / "honest")["notes"][0]
    assert read_json(tmp_path / "honest/eval/predictions.json") == read_json(
        tmp_path / "flattered/eval/predictions.json"
    )


def test_a_binary_threshold_is_cross_fitted_on_val_and_never_fitted_on_a_test_split(tmp_path):
    for split in ("val", "test"):
        data = write_classes(tmp_path / split, {"train": 8, split: 6}, names=("a", "b"))
        Classification.from_config("binary.yml", dotted(QUICK), data=data, output=data / "run").train()
        is_fitted = "best_threshold" in snapshot(data / "run", "best")["validation"]
        assert is_fitted == (split == "val") == ("cross-fitted" in str(verdict(data / "run")["notes"]))


def test_leaked_splits_are_kept_and_the_figure_without_the_leaks_stands_beside(tmp_path, monkeypatch):
    for number, photo in enumerate(unrelated(40)):
        split, name = ("train", f"x{number}") if number < 28 else ("val", f"x{number}")
        name = {0: "clip_1", 2: "clip_2", 28: "clip_3", 30: "clip_4"}.get(number, name)
        write(tmp_path / "data" / split / "ab"[number % 2] / f"{name}.png", photo)
    original = Classification.eval_answer

    def knows_only_the_clip(self, truth, answer):
        said = truth.labels if "clip" in truth.file else [{"a": "b", "b": "a"}[truth.labels[0]]]
        original(self, truth, answer | {"labels": said, "scores": [1.0]})

    monkeypatch.setattr(Classification, "eval_answer", knows_only_the_clip)
    Classification.from_config(None, dotted(QUICK), data=tmp_path / "data", output=tmp_path / "run", epochs=1).train()
    found = verdict(tmp_path / "run")
    assert (found["value"], found["leaked"], found["unleaked_value"], found["groups"]) == (2 / 12, 2, 0, 11)
    assert "On the other 10, top1 is 0.000" in (tmp_path / "run/report.html").read_text()


def test_recordings_that_share_a_name_but_lie_far_apart_in_its_numbers_are_no_leak(tmp_path):
    numbers = {"train": range(100, 106), "val": range(106, 108), "test": range(5000, 5003)}
    photos = iter(unrelated(11))
    for split, frames in numbers.items():
        for number in frames:
            write(tmp_path / split / "images" / f"clip_{number}.png", next(photos))
            write(tmp_path / split / "labels" / f"clip_{number}.txt", "0 0.5 0.5 0.5 0.5")
    whole = read_dataset(tmp_path)
    assert len(whole.grouping().links) == 10  # one chain, by the names
    assert [leak["split"] for leak in find_leaks(whole, whole.splits)] == ["val"]


def test_a_new_folder_with_no_splits_is_tested_whole(classifier, tmp_path):
    for number, photo in enumerate(unrelated(10)):
        write(tmp_path / "new" / ("red", "blue")[number % 2] / f"x{number}.png", photo)
    from_checkpoint(classifier, tmp_path / "out", data=tmp_path / "new").test()
    assert read_json(tmp_path / "out/eval/run.json")["samples"] == 10


def test_next_steps_go_by_how_the_model_was_trained_whatever_data_is_named(classifier, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr("pipeline.modes.test.summary.suggest_next_steps", lambda test: seen.append(test.epochs) or [])
    run = shutil.copytree(results(classifier), tmp_path / "run")
    Classification.from_config(mode="test", data=classifier.pipe_cfg.DATA.ROOT, output=run, epochs=77).test()
    assert seen == [classifier.pipe_cfg.TRAIN.END_EPOCH]


@pytest.mark.parametrize(
    ("mode", "is_warned"), [({}, True), ({"BEST_MODE": "max"}, False), ({"BEST_MODE": "min"}, False)]
)
def test_a_metric_that_only_falls_is_doubted_unless_its_direction_is_given(toy, capsys, mode, is_warned):
    toy(BEST_METRIC="ce", EVAL_INTERVAL=1, END_EPOCH=3, **mode).train()
    assert ("train again with --opts TRAIN.BEST_MODE=min" in capsys.readouterr().out) == is_warned


def test_in_training_counts_what_the_model_trained_on(classifier, tmp_path):
    other = write_classes(tmp_path / "other", {"val": 1, "test": 2, "train": 3})  # other photos, by their order
    shutil.copy(other / "train/red/0.png", other / "test/red/copy.png")
    from_checkpoint(classifier, tmp_path / "out", data=other).test()
    assert verdict(tmp_path / "out")["classes"]["red"]["trained"] == 11 and "leaked" not in verdict(tmp_path / "out")


def test_a_fine_tuned_run_s_audit_does_not_start_from_the_old_weights(classifier, tmp_path, monkeypatch):
    data = write_classes(tmp_path / "data", {"train": 6, "val": 2})
    shutil.copy(data / "train/red/0.png", data / "val/red/copy.png")
    (old,) = results(classifier).glob("snapshots/*_best.pth")
    Classification.from_config(None, dotted(QUICK), data=data, output=tmp_path / "run", weights=old, epochs=1).train()
    starts, train_model = [], audit.train_model
    monkeypatch.setattr(audit, "train_model", lambda run: starts.append(run.pipe.TRAIN.FINE_TUNE) or train_model(run))
    main(shlex.split(verdict(tmp_path / "run")["steps"][0]["command"])[1:])
    assert starts == [False] * 3


def test_fine_tuning_compares_by_the_task_s_own_metric(turner, tmp_path, capsys):
    (old,) = results(turner).glob("snapshots/*_best.pth")
    keys, data = dotted({"AFTER_TRAIN": False, "AMP": "off"}), turner.pipe_cfg.DATA.ROOT
    type(turner).from_config("rotated.yml", keys, data=data, output=tmp_path, weights=old, epochs=1).train()
    table = capsys.readouterr().out.partition("on the same test images")[2]
    assert "red/rotated_AP" in table and "red/AP" not in table


def test_trained_folds_keep_what_they_held_out(tmp_path):
    task = train(tmp_path, {"train": 6, "val": 2}, KFOLD=2, END_EPOCH=1)
    held_out = read_json(tmp_path / "run/fold_1/held_out.json")
    keys = dotted(QUICK | {"KFOLD": 2, "SEED": 5})
    Scripted.from_config(None, keys, data=task.pipe_cfg.DATA.ROOT, output=tmp_path / "run").test()
    assert read_json(tmp_path / "run/fold_1/held_out.json") == held_out


@pytest.mark.parametrize(("is_old", "note"), [(False, "was trained on photos"), (True, "may have been trained")])
def test_another_seed_s_split_of_the_same_photos_is_noticed(tmp_path, is_old, note):
    train(tmp_path, {"": 30}, Classification, END_EPOCH=1)
    state = snapshot(tmp_path / "run", "best")
    torch.save({key: state[key] for key in state if key != "provenance" or not is_old}, tmp_path / "a.pth")
    flags = {"weights": tmp_path / "a.pth", "data": tmp_path / "data", "output": tmp_path / "out", "mode": "test"}
    Classification.from_config(None, dotted({"SEED": 1}), **flags).test()
    assert note in verdict(tmp_path / "out")["notes"][0]


def test_training_photos_are_known_in_another_folder(classifier, tmp_path):
    shutil.copytree(f"{classifier.pipe_cfg.DATA.ROOT}/train", tmp_path / "other/test")
    from_checkpoint(classifier, tmp_path / "out", data=tmp_path / "other").test()
    assert "was trained on photos" in verdict(tmp_path / "out")["notes"][0]
