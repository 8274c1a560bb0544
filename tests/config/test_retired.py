"""Configs that earlier releases wrote, with keys and scripts that are no more."""

import pytest
from helpers import write, written_config

from pipeline import UsageError
from pipeline.config.retired import RETIRED_LOADERS
from pipeline.run.options import Options
from pipeline.tasks import Detection


@pytest.mark.parametrize(
    ("predict", "drafts"),
    [
        ("{YOLO_LABELS: false}", []),
        ("{YOLO_LABELS: true}", ["yolo"]),
        ("{YOLO_LABELS: true, DRAFTS: [coco]}", ["coco", "yolo"]),
        ("{YOLO_LABELS: true, DRAFTS: [yolo]}", ["yolo"]),
    ],
)
def test_yolo_labels_in_a_file_becomes_a_yolo_draft(tmp_path, predict, drafts):
    settings = written_config(
        Options(write(tmp_path / "old.yml", f"PIPELINE: {{PREDICT: {predict}}}"))
    ).PIPELINE.PREDICT
    assert drafts == settings.DRAFTS and "YOLO_LABELS" not in settings


def test_a_flag_still_switches_those_drafts_off(tmp_path):
    old = write(tmp_path / "old.yml", "PIPELINE: {PREDICT: {YOLO_LABELS: true}}")
    assert written_config(Options(old, opts={"PIPELINE.PREDICT.DRAFTS": []})).PIPELINE.PREDICT.DRAFTS == []


def test_a_retired_key_in_a_flag_is_refused_with_its_replacement():
    with pytest.raises(UsageError, match=r"YOLO_LABELS is retired; set PIPELINE.PREDICT.DRAFTS \[yolo\]"):
        written_config(Options({}, opts=["PIPELINE.PREDICT.YOLO_LABELS", "true"]))


@pytest.mark.parametrize(("script", "loader"), RETIRED_LOADERS.items())
def test_a_retired_script_reads_as_the_shipped_config_of_its_name(script, loader):
    old = written_config(Options({"PIPELINE": {"DATA": {"SCRIPT": script, "LOADER": loader}}})).PIPELINE.DATA
    shipped = written_config(Options(f"{script}.yml")).PIPELINE.DATA
    assert [(data.SCRIPT, data.LOADER, data.FORMAT) for data in (old, shipped)] == [
        ("upright_boxes", "BoxDataset", script)
    ] * 2


def test_a_user_s_script_of_a_retired_name_is_still_the_one_that_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "dataset/voc.py", "").parents[1])
    data = written_config(Options({"PIPELINE": {"DATA": {"SCRIPT": "voc", "LOADER": "VocDataset"}}})).PIPELINE.DATA
    assert (data.SCRIPT, data.LOADER) == ("voc", "VocDataset")


def test_a_retired_script_needs_no_loader_of_its_own(tmp_path):
    old = write(tmp_path / "old.yml", "BASE: voc.yml\nPIPELINE: {DATA: {SCRIPT: coco}}")
    data = written_config(Options(old)).PIPELINE.DATA
    assert (data.SCRIPT, data.FORMAT) == ("upright_boxes", "coco")


def test_a_flag_chooses_another_format_than_a_retired_script_s():
    old = {"PIPELINE": {"DATA": {"SCRIPT": "yolo", "LOADER": "YoloDataset"}}}
    assert written_config(Options(old, opts={"PIPELINE.DATA.FORMAT": "voc"})).PIPELINE.DATA.FORMAT == "voc"


def test_the_large_model_opens_from_a_file_and_is_refused_as_a_flag(tmp_path):
    old = write(tmp_path / "old.yml", "BASE: voc.yml\nPIPELINE: {DATA: {CLASSES: [a]}}\nMODEL: {SIZE: large}")
    task = Detection.from_config(old, mode="test")
    assert task.model.width == 96 and not task.pipe_cfg.TRAIN.PRETRAINED
    with pytest.raises(UsageError, match=r"MODEL.SIZE large is retired; .* --weights yolox_nano.onnx"):
        Detection.from_config("voc.yml", {"MODEL.SIZE": "large"})
