"""Files that releases wrote open in every later one. Never regenerate tests/v1's files."""

import csv
import shutil

import cv2
import numpy as np
import pytest
from easydict import EasyDict
from helpers import REPOSITORY, read_json, write

from pipeline import load, main, read_dataset, read_image
from pipeline.deploy.infer import self_test
from pipeline.model.anomaly.banks import PatchBanks
from pipeline.model.classification.small import SmallNet
from pipeline.model.detection.detector import Detector
from pipeline.model.instances.instances import InstanceSegmenter
from pipeline.model.rotated.rotated import RotatedDetector

V1 = REPOSITORY / "tests/v1"
PHOTO, VOC, YOLO = V1 / "photo.png", V1 / "data/voc", V1 / "data/yolo"
KINDS = ("classes", "tags", "rotated", "instances", "anomaly", "queries")
RUNTIMES = {"onnxruntime": "onnxruntime", "openvino": "openvino", "litert": "ai_edge_litert", "web": "onnxruntime"}
THEIRS = ("notes.txt", "snapshots/notes.txt", "eval/worst/mine.jpg", "predict/images/mine.jpg", "deploy/mine.py")


@pytest.fixture(autouse=True)
def beside_the_scripts(monkeypatch):
    monkeypatch.chdir(V1 / "scripts")


def edgepipe(mode, *words):
    main(["--mode", mode, *map(str, words)])


def assert_stored_answer(model, sample):
    answer, wanted = dict(load(model)(PHOTO)), read_json(sample / "answer.json")
    if (sample / "heat.png").exists():
        np.testing.assert_allclose(answer.pop("heat").astype(int), read_image(sample / "heat.png")[..., 0], atol=1)
    assert answer.keys() == wanted.keys()
    for field, value in wanted.items():
        if field == "labels":
            assert answer[field] == value
        elif field == "all_scores":
            assert answer[field] == pytest.approx(value, abs=2e-3)
        elif field == "masks":
            decode = pytest.importorskip("pycocotools.mask").decode
            assert np.mean(decode(answer[field]) == decode(value)) > 0.999
        else:
            np.testing.assert_allclose(answer[field], value, atol=3 if field == "areas" else 2e-3, err_msg=field)


def assert_replays(bundle, capsys):
    assert self_test(bundle)
    assert "test vectors: every step gives the proven result" in capsys.readouterr().out


@pytest.mark.parametrize("name", [*KINDS, "yolo_labels", "from_yolox", "from_yolov5", "from_yolo11"])
def test_a_stored_checkpoint_gives_its_answer(name):
    if name == "queries":
        pytest.importorskip("transformers")
    assert_stored_answer(V1 / name / "checkpoint.pth", V1 / name)


@pytest.mark.parametrize("name", KINDS)
def test_a_stored_bundle_gives_its_answer_and_replays_its_vectors(name, capsys):
    assert_replays(V1 / name / "bundle", capsys)
    assert_stored_answer(V1 / name / "bundle", V1 / name)


@pytest.mark.parametrize("target", RUNTIMES)
def test_each_target_s_stored_bundle_gives_its_answer_and_replays_its_vectors(target, capsys):
    pytest.importorskip(RUNTIMES[target])
    sample = V1 / "targets" / target
    assert_stored_answer(sample / "bundle", sample)
    assert_replays(sample / "bundle", capsys)


def test_the_built_in_models_keep_the_layers_that_their_checkpoints_hold():
    cfg = EasyDict(SIZE="small", BACKBONE="", NUM_CLASSES=3, ARCH="resnet18.a1_in1k", INPUT_SIZE=[64, 96], DROPOUT=0.0)
    layers = [
        f"{model.__name__} {name} {list(tensor.shape)}"
        for model in (Detector, RotatedDetector, InstanceSegmenter, PatchBanks, SmallNet)
        for name, tensor in model(cfg).state_dict().items()
    ]
    assert layers == (V1 / "more_layers.txt").read_text().splitlines()


@pytest.mark.parametrize("cfg", [[], ["--cfg", V1 / "yolo_labels/config.yml"]], ids=["checkpoint", "config"])
def test_stored_keys_still_read_yolo_data_and_ask_for_yolo_labels(cfg, tmp_path):
    flags = [*cfg, "--weights", V1 / "yolo_labels/checkpoint.pth", "--data", YOLO, "--output", tmp_path]
    edgepipe("test", *flags)
    wanted = read_json(V1 / "yolo_labels/metrics.json")
    assert picked(read_json(tmp_path / "eval/metrics.json"), wanted) == pytest.approx(wanted, abs=1e-4)
    edgepipe("predict", *flags, "--source", PHOTO)
    (labels,) = tmp_path.glob("predict/drafts/yolo/**/photo.txt")
    rows, boxes = np.loadtxt(labels), np.array(read_json(V1 / "yolo_labels/answer.json")["boxes"])
    assert rows[:, 0].tolist() == [1, 0]
    np.testing.assert_allclose(rows[:, 1:3] * [100, 60], (boxes[:, :2] + boxes[:, 2:]) / 2, atol=0.01)


@pytest.fixture(params=["version_0_1", "version_0_2"])
def stored(request):
    """Each has a results folder of 40 epochs on VOC. That of version 0.1 has no record of its files."""
    return V1 / "runs" / request.param


@pytest.fixture
def folder(stored, tmp_path):
    """A copy of that results folder, with some files of the user's."""
    copy = shutil.copytree(stored / "run", tmp_path / "run")
    for name in THEIRS:
        write(copy / name, f"my own {name}")
    return copy


def run_in(folder, mode, *words, data=VOC):
    edgepipe(mode, "--cfg", folder / "config.yml", "--data", data, "--output", folder, *words)
    assert [(folder / name).read_text() for name in THEIRS] == [f"my own {name}" for name in THEIRS]
    assert not list(folder.rglob("*.new*")), "files of ours were taken for the user's"


def picked(figures, names):
    return {name: float(figures[name]) for name in names}


def epochs_of(folder):
    return list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))


def sides_of(folder):
    return {file: side for side, files in read_json(folder / "split.json").items() for file in files}


def augments_as_the_samples_did():
    """Their model has no dropout, so torch draws nothing; numpy orders the photos, and OpenCV warps them."""
    warped = cv2.warpAffine(read_image(PHOTO), np.array([[0.83, 0, 1.3], [0, 0.83, 2.7]]), (48, 32))
    return np.random.default_rng(0).permutation(8).tolist() == [2, 4, 3, 6, 5, 0, 1, 7] and warped.sum() == 344871


def test_a_stored_folder_and_its_bundle_give_their_answer(stored):
    assert_stored_answer(stored / "run", stored)
    assert_stored_answer(stored / "run/deploy", stored)
    assert self_test(stored / "run/deploy")


def test_a_stored_folder_resumes_to_the_stored_metrics(stored, folder):
    run_in(folder, "train", "--resume", "--epochs", 50)
    wanted, before, after = read_json(stored / "resumed.json"), epochs_of(stored / "run"), epochs_of(folder)
    assert sides_of(folder) == sides_of(stored / "run")
    assert [picked(row, ["epoch", "loss/box"]) for row in after[:40]] == [
        picked(row, ["epoch", "loss/box"]) for row in before
    ]
    last, schedule = wanted["last_epoch"], ["epoch", "step", "lr"]
    assert len(after) == 50 and picked(after[-1], schedule) == pytest.approx(picked(last, schedule))
    assert [path.name for path in folder.glob("snapshots/detector_[0-9]*.pth")] == ["detector_50.pth"]
    assert self_test(folder / "deploy")
    if not augments_as_the_samples_did():
        assert float(after[-1]["loss/box"]) == pytest.approx(last["loss/box"], rel=0.25)
        pytest.skip("this numpy or OpenCV gives other batches than those that made the sample, so the metrics differ")
    assert picked(after[-1], last) == pytest.approx(last, abs=1e-3)
    tested = wanted["tested"]
    assert picked(read_json(folder / "eval/metrics.json"), tested) == pytest.approx(tested, abs=1e-3)


def test_a_stored_split_keeps_its_sides_with_another_seed_and_more_photos(stored, folder, tmp_path):
    data = shutil.copytree(VOC, tmp_path / "data")
    shutil.copyfile(PHOTO, data / "images/added.png")
    shutil.copyfile(data / "annotations/view00.xml", data / "annotations/added.xml")
    keys = ["PIPELINE.SEED", 1, "PIPELINE.DEPLOY.AFTER_TRAIN", "false"]
    run_in(folder, "train", "--resume", "--epochs", 41, "--opts", *keys, data=data)
    sides = sides_of(folder)
    assert sides.pop("images/added.png") and sides == sides_of(stored / "run")


def test_testing_predicting_and_deploying_replace_a_stored_folder_s_own_files(stored, folder):
    def is_new(name):
        return (folder / name).read_bytes() != (stored / "run" / name).read_bytes()

    run_in(folder, "test")
    wanted = read_json(stored / "run/eval/metrics.json")
    assert picked(read_json(folder / "eval/metrics.json"), wanted) == pytest.approx(wanted, abs=1e-4)
    assert is_new("eval/run.json") and is_new("report.html")

    run_in(folder, "predict", "--source", VOC / "images")
    assert len(read_json(folder / "predict/predictions.json")) == 20
    assert not (folder / "predict/least_sure.csv").exists()  # version 0.2's ranking goes with its predictions
    assert list(stored.glob("run/predict/**/new?.*")) and not list(folder.glob("predict/**/new?.*"))

    run_in(folder, "deploy")
    assert is_new("deploy/verification.json") and read_json(folder / "deploy/verification.json")["passed"]
    assert_stored_answer(folder / "deploy", stored)


def test_a_review_s_file(tmp_path):
    shutil.copy(V1 / "boxes.reviewed.json", tmp_path)
    for number in range(3):
        shutil.copy(PHOTO, tmp_path / f"{number}.png")
    photos = read_dataset(tmp_path, opts={"DATA.GROUP": "(.*)"})
    assert [photo.labels for photo in photos] == [["b"], ["a", "c"], ["a", "b"]]
    assert photos[1].boxes.tolist() == [[1, 2, 11.5, 12], [1, 1, 9, 9]] and photos[1].polygons[1][0].shape == (3, 2)
