"""Learning from unlabelled photos, and keeping model-labelled ones out of the scores."""

import json
import shutil
import signal

import numpy as np
import pytest
import torch
from formats import write_labelled, write_masks, write_poses
from helpers import (
    ODD_NAMES,
    REPOSITORY,
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    assert_same,
    config,
    dotted,
    from_checkpoint,
    opts,
    python,
    quick_or_matrix,
    read_json,
    results,
    scenes,
    snapshot,
    write,
    write_classes,
)
from rods import write_rods

from pipeline import Preprocess, Truth, UsageError, read_image
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.engine.tta import choose_zooms
from pipeline.errors import Stopped
from pipeline.geometry import box_iou
from pipeline.results.checkpoint import find_best_snapshot
from pipeline.tasks import Classification, Detection, Instances, Keypoints, RotatedBoxes, Segmentation
from pipeline.tasks.boxes import pseudo_labels
from pipeline.tasks.classes import audit as classes

QUIET = {"AFTER_TRAIN": False, "EVAL_INTERVAL": -1}


def write_photos(folder, items):
    for number, (image, _) in enumerate(items):
        write(folder / f"new{number}.png", image)
    return folder


def test_the_teacher_s_labels_are_right_and_copies_are_left_out(tmp_path, capsys):
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(6), "val": scenes(2, seed=1)})
    unseen = list(scenes(16, seed=2))
    photos = write_photos(tmp_path / "photos", unseen)
    shutil.copy(data / "val/images/val000.png", photos / "held_out.png")
    write(photos / "broken.jpg", "not a photo")
    keys = dotted(SMALL_DETECTOR | QUIET)
    Detection.from_config(None, keys, data=data, unlabelled=photos, output=tmp_path / "run", epochs=30).train()
    said = capsys.readouterr().out
    assert "1 of the unlabelled photos are copies" in said and "1 unlabelled photos can't be read" in said
    assert "from 16 unlabelled" in said
    assert (tmp_path / "run/log.txt").read_text().count("of 16 unlabelled photos are now model-labelled") == 2
    assert [answer["file"][:3] for answer in read_json(tmp_path / "run/eval/predictions.json")] == ["val"] * 2
    lessons = json.loads(snapshot(tmp_path / "run", 30)["feed"]["lessons"])
    right = [
        any(name == label and box_iou(np.array(true), np.array(box)) > 0.6 for name, true in unseen[int(file[3:-4])][1])
        for file, lesson in lessons.items()
        for label, box in zip(lesson["sure"]["labels"], lesson["sure"]["boxes"], strict=True)
    ]
    assert len(right) >= 15 and np.mean(right) > 0.9


def test_another_model_teaches_from_the_first_step_under_the_data_s_names(detector, tmp_path):
    names = [*ODD_NAMES[:2], "other"]
    data = write_labelled(tmp_path / "data", "voc", {"train": scenes(3, names), "val": scenes(2, names, seed=1)})
    unseen = list(scenes(6, names, seed=2))
    teacher = shutil.copytree(results(detector), tmp_path / "teacher")
    flags = {"data": data, "unlabelled": write_photos(tmp_path / "photos", unseen), "teacher": teacher}
    keys = dotted(SMALL_DETECTOR | QUIET | {"INPUT_SIZE": [32, 32]})  # which the teacher doesn't take over
    with pytest.raises(UsageError, match="has no class other"):
        Detection.from_config(None, keys, output=tmp_path / "refused", epochs=1, **flags).train()
    flags |= {"classes": {name: name for name in names} | {"*": "other"}, "output": tmp_path / "run"}
    Detection.from_config(None, keys, epochs=1, **flags).train()
    lessons = json.loads(snapshot(tmp_path / "run", 1)["feed"]["lessons"])
    right = [
        any(name == label and box_iou(np.array(true), np.array(box)) > 0.6 for name, true in unseen[int(file[3:-4])][1])
        for file, lesson in lessons.items()
        for label, box in zip(lesson["sure"]["labels"], lesson["sure"]["boxes"], strict=True)
    ]
    assert len(right) >= 10 and all(right)
    shutil.rmtree(teacher)  # its labels are in the snapshot
    Detection.from_config(output=tmp_path / "run", epochs=2, resume=True).train()


def test_a_teacher_needs_photos_and_the_same_task(classifier, tmp_path):
    data = write_labelled(tmp_path / "data", "voc", {"train": scenes(3), "val": scenes(2, seed=1)})
    flags = {"data": data, "teacher": results(classifier), "output": tmp_path / "run"}
    with pytest.raises(UsageError, match="give --unlabelled DIR"):
        Detection.from_config(**flags)
    with pytest.raises(UsageError, match=r"can't be the teacher of this task: it is a classification model$"):
        Detection.from_config(unlabelled=write_photos(tmp_path / "photos", scenes(2, seed=2)), **flags).train()


CASES = {
    "classifier": (Classification, lambda root: write_classes(root, {"train": 4, "val": 1})),
    "detector": (Detection, None),
    "poser": (Keypoints, lambda root: write_poses(root, {"train": 6, "val": 2})),
    "turner": (RotatedBoxes, lambda root: write_rods(root, {"train": 6, "val": 2})),
    "outliner": (Instances, lambda root: write_rods(root, {"train": 6, "val": 2})),
}


@pytest.mark.parametrize("name", quick_or_matrix(CASES, ["classifier", "outliner"]))
def test_a_run_that_is_stopped_inside_a_round_resumes_to_the_same_bits(name, request, tmp_path):
    """It starts from a trained model, so that the teacher has something to say from the first."""
    teacher, (kind, write_data) = request.getfixturevalue(name), CASES[name]
    data = write_data(tmp_path / "data") if write_data else teacher.pipe_cfg.DATA.ROOT
    photos = tmp_path / "photos"
    for number in range(8):
        photo = read_image(teacher.open_test_set("").source(number % 6))
        write(photos / f"{number}.png", np.roll(photo, photo.shape[1] // 2 + number, 1))  # too far for a copy

    class Stopping(kind):
        def prepare_batch(self, data):
            if self.global_step == 12 and self.model.training:
                signal.raise_signal(signal.SIGTERM)
            return data

    def train(kind, folder, **more):
        keys = dotted(QUIET | {"MAX_STEPS": 20, "BATCH_SIZE": 4, "EMA_RAMP": 2} | more)
        keys |= dotted({"ON_DEVICE": name == "outliner"})
        flags = {"data": data, "unlabelled": photos, "output": tmp_path / folder, "resume": True}
        task = kind.from_config(None, keys, weights=find_best_snapshot(results(teacher)), **flags)
        task.train()
        return max(map(torch.load, (tmp_path / folder).glob("snapshots/*.pth")), key=lambda state: state["step"])

    whole = train(kind, "whole")
    with pytest.raises(Stopped):
        train(Stopping, "parts")
    parts = train(kind, "parts", NUM_WORKERS=1)
    assert json.loads(whole["feed"]["lessons"]) and parts["feed"] == whole["feed"]
    assert_same(parts["model"], whole["model"])
    assert_same(parts["ema"], whole["ema"])


@pytest.mark.parametrize(("ramp", "share"), [(2, 0.5), (10, 0)])
def test_the_burn_in_stays_half_of_a_long_average(ramp, share, tmp_path):
    class Marked(Classification):
        """Its marker is 1 during the first 10 steps and 0 after, so its average is those steps' share."""

        def setup(self):
            super().setup()
            self.model.register_buffer("marker", torch.ones(()))

        def prepare_batch(self, data):
            self.model.marker.fill_(self.global_step < 10)
            return super().prepare_batch(data)

    data = write_classes(tmp_path / "data", {"train": 4, "val": 1})
    photos = write_photos(tmp_path / "photos", scenes(4))
    keys = dotted(SMALL_CLASSIFIER | QUIET | {"MAX_STEPS": 40, "EMA_RAMP": ramp})
    Marked.from_config(None, keys, data=data, unlabelled=photos, output=tmp_path / "run").train()
    last = torch.load(find_best_snapshot(tmp_path / "run"))
    assert (last["step"], last["model"]["marker"]) == (40, 0)
    assert last["ema"]["marker"].item() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize(
    ("photo", "side", "zooms"),
    [
        (400, 40, (2**0.5, 2)),
        (150, 15, (1.5**0.5, 1.5)),  # no closer than the photo's own pixels
        (400, 120, (1.6**0.5, 1.6)),  # and no closer than the objects need
        (100, 10, (0.8, 1.25)),
        (400, 300, (0.8, 1.25)),
    ],
)
def test_the_teacher_looks_closer_only_at_small_objects_in_large_photos(photo, side, zooms):
    truths = [Truth("", ["red"], np.array([[0.0, 0, side, side]]), (photo, photo)), Truth("", [], size=(photo, photo))]
    assert choose_zooms(truths, Preprocess.from_config(config(INPUT_SIZE=[100, 100]))) == pytest.approx(zooms)


@pytest.mark.matrix
def test_two_processes_share_one_teacher(tmp_path):
    data = write_classes(tmp_path / "data", {"train": 6, "val": 1})
    photos = write_photos(tmp_path / "photos", scenes(9))
    flags = "--mode", "train", "--data", data, "--unlabelled", photos, "--nproc", 2, "--output", tmp_path / "run"
    done = python(REPOSITORY / "run.py", *flags, "--verbose", *opts(**SMALL_CLASSIFIER | QUIET), cwd=tmp_path, check=0)
    assert done.stdout.count("are now model-labelled") == 1


def test_sure_boxes_fill_a_share_of_the_expected_and_the_next_are_ignored(tmp_path):
    places = [[20.0 * n, 0, 20 * n + 15, 30] for n in range(5)]
    answer = {"labels": ["red"] * 6, "scores": [0.9, 0.8, 0.7, 0.6, 0.5, 0.05], "boxes": [places[0], *places]}
    nothing = {"labels": ["red", "unknown"], "scores": [0.04, 0.9], "boxes": places[:2]}
    lesson, none = pseudo_labels.select_pseudo_labels([answer, nothing], [Truth("", ["red"] * 2)], 0.7)
    assert (lesson["sure"]["boxes"], lesson["unsure"]["boxes"], none) == (places[:2], places[2:4], None)
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(3), "val": scenes(1)})
    labelled = BoxDataset(data, True, config(INPUT_SIZE=[60, 100]))
    taught = labelled.unlabelled(write_photos(tmp_path / "photos", scenes(1))).make_dataset(
        {"new0.png": lesson}, labelled
    )
    assert taught.load_with_targets(0)[1].tolist() == [
        [label, *box] for label, box in zip([2, 2, -2, -2], places, strict=False)
    ]
    harder = labelled.unlabelled(tmp_path / "photos").with_strong_augmentation(labelled)
    assert harder.augment_settings.COLOR > labelled.augment_settings.COLOR and len(harder) == len(labelled) == 3


def test_a_blend_shows_both_photos_and_keeps_the_objects_of_both(tmp_path):
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(2), "val": scenes(1)})
    photos = BoxDataset(data, True, config()).unlabelled(data)
    dark, light = ((torch.full((3, 2, 2), value, dtype=torch.uint8), torch.full((1, 5), value)) for value in (0, 200))
    image, targets = photos.mixup(dark, lambda: light)
    assert image.dtype == torch.uint8 and 80 <= image.min() <= 120 and targets[:, 0].tolist() == [0, 200]


def test_no_class_takes_over():
    answers = [
        {"labels": [label], "scores": [score]}
        for label, score in [*zip("aaaa", (0.6, 0.9, 0.99, 0.95), strict=True), ("b", 0.55), ("b", 0.4)]
    ]
    found = classes.select_pseudo_labels(answers, [Truth("", [label]) for label in "abb"], 0.7)
    assert [lesson and lesson["sure"]["labels"] for lesson in found] == [None, None, ["a"], ["a"], ["b"], None]


def test_what_can_t_be_taught_is_refused(tmp_path):
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(2), "val": scenes(1, seed=1)})
    (tmp_path / "empty").mkdir()
    for kind, labelled, photos, message in (
        (Segmentation, write_masks(tmp_path / "masks", {"train": 2, "val": 1}), data, "is for boxes"),
        (Detection, data, tmp_path / "gone", "is not a folder"),
        (Detection, data, tmp_path / "empty", "holds no photos"),
        (Detection, data, data, "among the labelled ones already"),
    ):
        with pytest.raises(UsageError, match=message):
            kind.from_config(
                None, dotted(SMALL_DETECTOR), data=labelled, unlabelled=photos, output=tmp_path / "run"
            ).train()


@pytest.mark.parametrize("split", ["", "val"])
def test_drafts_that_are_copied_in_are_never_scored_unasked(detector, tmp_path, split):
    photos = write_photos(tmp_path / "photos", scenes(12, seed=3))
    from_checkpoint(detector, tmp_path / "run", DRAFTS=["yolo"]).predict(photos)
    own = {"train": scenes(4, ODD_NAMES), "val": scenes(2, ODD_NAMES)} if split else {"": scenes(6, ODD_NAMES)}
    data = write_labelled(tmp_path / "data", "yolo", own)
    shutil.copytree(photos, data / split / "images", dirs_exist_ok=True)
    shutil.copytree(tmp_path / "run/predict/drafts/yolo/labels/train", data / split / "labels", dirs_exist_ok=True)
    with open(data / split / "labels/new0.txt", "a") as corrected:
        corrected.write("0 0.5 0.5 0.1 0.1\n")

    def scored(**keys):
        dataset = BoxDataset(data, False, config(VAL_FRACTION=0.9, **keys), "val")
        return {truth.file.rpartition("/")[2] for truth in dataset.truths()}, dataset.survey

    files, survey = scored()
    assert {file for file in files if file.startswith("new")} <= {"new0.png"} and len(files) >= 3
    assert len(survey.model_labelled) == 11 and "11 images are model-labelled" in str(survey.problems)
    assert survey.splits["train"].get("model_labelled", 0) == (0 if split else 11)
    assert len(scored(SCORE_MODEL_LABELLED=True)[0]) > 11
