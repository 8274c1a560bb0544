"""A figure that is shown, or acted on, is the figure of today's data and settings."""

import csv
import re
import shlex
import shutil

import pytest
from helpers import (
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    dotted,
    from_checkpoint,
    read_json,
    results,
    snapshot,
    snapshot_names,
    write,
    write_classes,
)

from pipeline import main
from pipeline.tasks import Classification, Detection


def test_after_the_labels_change_the_old_best_is_scored_again(tmp_path, capsys):
    def train(epochs):
        keys = dotted(SMALL_CLASSIFIER | {"AFTER_TRAIN": False, "END_EPOCH": epochs, "LEARNING_RATE": 0.01})
        return Classification.from_config(
            "imagefolder.yml", keys, data=data, output=tmp_path / "run", resume=True
        ).train()

    data = write_classes(tmp_path / "data", {"train": 11, "val": 4})
    assert train(5)["top1"] == 1
    train(5)
    assert "changed" not in capsys.readouterr().out
    for split in ("train", "val"):
        for old, new in (("red", "x"), ("blue", "red"), ("x", "blue")):
            (data / split / old).rename(data / split / new)
    assert train(15)["top1"] > 0.9
    said = capsys.readouterr().out
    assert "labels or classes have changed" in said
    assert "had top1 1.0000, and now scores top1 0.3333" in said


def test_a_finished_run_s_last_weights_compete_with_its_old_best(toy, tmp_path):
    keys = {"END_EPOCH": 4, "EVAL_INTERVAL": 1, "BEST_METRIC": "ce"}
    toy(BEST_MODE="max", **keys).train()
    assert snapshot(tmp_path / "run", "best")["epoch"] == 1
    toy(BEST_MODE="min", resume=True, **keys).train()
    assert snapshot(tmp_path / "run", "best")["epoch"] == 4


def test_training_on_without_validation_leaves_no_old_best_to_be_tested(toy, tmp_path):
    toy(EVAL_INTERVAL=1, BEST_METRIC="accuracy").train()
    toy(END_EPOCH=3, resume=True).train()
    assert snapshot_names(tmp_path / "run") == ["1", "2", "3"]


def test_fine_tuning_inherits_the_size_and_an_old_model_is_scored_with_its_own(detector, tmp_path, capsys):
    def fine_tune(name, cfg="voc.yml", epochs=0, **flags):
        flags |= {"data": detector.pipe_cfg.DATA.ROOT, "output": tmp_path / name, "epochs": epochs}
        task = Detection.from_config(cfg, dotted({"AFTER_TRAIN": False}), **flags)
        task.train()
        return task.pipe_cfg.DATA.INPUT_SIZE, re.findall(r"\n =1\+1/AP +(\S+) +(\S+) *\n", capsys.readouterr().out)[-1]

    (best,), size = results(detector).glob("snapshots/*_best.pth"), SMALL_DETECTOR["INPUT_SIZE"]
    own = f"{read_json(results(detector) / 'eval/metrics.json')['=1+1/AP']:.4f}"
    assert fine_tune("same", weights=best) == (size, (own, own))
    assert fine_tune("same", epochs=1, resume=True)[0] == size
    larger = write(tmp_path / "larger.yml", "BASE: voc.yml\nPIPELINE: {DATA: {INPUT_SIZE: [320, 320]}}")
    found, (old, new) = fine_tune("larger", larger, weights=best)
    assert found == [320, 320] and old == own != new


def test_fine_tuning_inherits_the_model_but_not_what_belongs_to_the_run(toy, classifier, tmp_path):
    toy("wide", MODEL__WIDTH=7).train()
    task = toy(weights=tmp_path / "wide/snapshots/toy_2.pth", FINE_TUNE_STRICT=True)
    assert task.train() == toy().test() and task.model_cfg.WIDTH == 7
    (best,) = results(classifier).glob("snapshots/*_best.pth")
    keys = dotted({"MODEL__POSITIVE_CLASS": "red", "AFTER_TRAIN": False, "END_EPOCH": 0})
    task = Classification.from_config(
        "binary.yml", keys, weights=best, data=classifier.pipe_cfg.DATA.ROOT, output=tmp_path
    )
    assert "ROC_AUC" in task.train() and task.pipe_cfg.MODEL.NAME == "SmallNet"


def test_a_second_deploy_says_what_changes_and_how_to_have_the_first_again(detector, tmp_path, capsys):
    from_checkpoint(detector, tmp_path, PRECISION="fp16", SCORE_THRESHOLD=0.35).deploy()
    first = read_json(tmp_path / "deploy/detector.json")
    assert read_json(tmp_path / "deploy/verification.json")["settings"]["PIPELINE.PREDICT.SCORE_THRESHOLD"] == 0.35
    from_checkpoint(detector, tmp_path).deploy()
    said = capsys.readouterr().out
    assert "precision: fp16 -> fp32" in said and "score_threshold: 0.35 -> 0." in said
    (best,), again = results(detector).glob("snapshots/*_best.pth"), shlex.split(re.search("add (--opts .*)", said)[1])
    main(["--weights", str(best), "--mode", "deploy", "--output", str(tmp_path), *again])
    assert read_json(tmp_path / "deploy/detector.json") == first


def test_an_epoch_s_line_shows_the_epoch_s_mean(toy, tmp_path, capsys):
    toy(verbose=True).train()
    shown = re.findall(r"epoch \d  step \d+  train  ce (\S+)", capsys.readouterr().out)
    rows = csv.DictReader((tmp_path / "run/summary.csv").read_text().splitlines())
    assert list(map(float, shown)) == pytest.approx([float(row["loss/ce"]) for row in rows], rel=1e-3)


def test_a_second_test_leaves_nothing_of_the_first(detector, tmp_path):
    other = shutil.copytree(detector.pipe_cfg.DATA.ROOT, tmp_path / "other")
    from_checkpoint(detector, tmp_path / "out", VIS=True, FORMATS=["coco"], SETS=[str(other)], WRITE_CACHE=False).test()
    from_checkpoint(detector, tmp_path / "out").test()
    assert not {"vis", "coco_results.json", "other"} & {path.name for path in (tmp_path / "out/eval").iterdir()}
