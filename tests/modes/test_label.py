"""--mode label: a teacher's drafts, outlines for boxes, going on after a stop, and the mark on its labels."""

import os
import shutil
import signal
import time
from collections import Counter

import numpy as np
import pytest
from formats import write_labelled
from helpers import (
    ODD_NAMES,
    are_one_clip,
    config,
    opts,
    passing_frames,
    read_json,
    results,
    scenes,
    write,
    write_video,
)
from hub_models import write_detector, write_sam

from pipeline import load, main, read_dataset, read_image
from pipeline.data.formats import rle
from pipeline.data.formats.coco import shape_to_annotation
from pipeline.dataset.instances import InstanceDataset
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.log import logging_to
from pipeline.modes.label.picking import pick_varied
from pipeline.modes.predict.task_model import TaskModel
from pipeline.networks.sam import SamSegmenter, mask_to_polygons
from pipeline.progress import progress_bar
from pipeline.tasks.registry import TASKS

FORMATS = {"coco": BoxDataset, "yolo": BoxDataset, "labelme": BoxDataset}


@pytest.fixture
def photos(tmp_path):
    for number, (image, _) in enumerate(scenes(5, ODD_NAMES, seed=9)):
        write(tmp_path / f"photos/{number}.png", image)
    return tmp_path / "photos"


def label(output, *flags, **keys):
    main(["--mode", "label", "--output", str(output), *map(str, flags), *opts(**keys)])
    return output / "label"


def notes(dataset):
    return " ".join(problem.message for problem in dataset.survey.problems)


def test_each_draft_holds_the_teacher_s_answers_and_is_known_as_a_model_s(detector, photos, tmp_path):
    write(photos / "broken.jpg", b"not a photo")
    drafts = label(tmp_path / "out", "--source", photos, "--teacher", results(detector), DRAFTS=list(FORMATS))
    wanted = load(results(detector))(photos / "3.png")
    assert wanted["labels"]
    for name, reader in FORMATS.items():
        dataset = reader(drafts / name, train=False, split="all")
        truth = next(truth for truth in dataset.truths() if truth.file.endswith("3.png"))
        assert truth.labels == wanted["labels"] and "5 images are model-labelled" in notes(dataset)
        np.testing.assert_allclose(truth.boxes, wanted["boxes"], atol=0.01)
    write(drafts / "yolo/labels/train/3.txt", "0 0.5 0.5 0.2 0.2\n")
    assert "4 images are model-labelled" in notes(BoxDataset(drafts / "yolo"))
    with pytest.raises(SystemExit, match="2"):  # the correction must not be lost
        label(tmp_path / "out", "--source", photos, "--teacher", results(detector))


def test_a_photo_in_which_the_teacher_found_nothing_is_not_taught_as_background(detector, photos, tmp_path):
    write(photos / "blank.png", np.full((60, 100, 3), 110, np.uint8))
    draft = label(tmp_path, "--source", photos, "--teacher", results(detector), SCORE_THRESHOLD=0.3) / "coco"
    tested, trained = (
        [truth.file for truth in BoxDataset(draft, train, split="all").truths()] for train in (False, True)
    )
    assert "images/blank.png" in set(tested) - set(trained) and trained


def test_a_stopped_run_goes_on_and_another_map_or_threshold_asks_no_model(detector, photos, tmp_path, monkeypatch):
    calls, answer = [], TaskModel.raw_answer

    def counted(model, *given):
        calls.append(given)
        if len(calls) == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return answer(model, *given)

    monkeypatch.setattr(TaskModel, "raw_answer", counted)
    flags = "--source", photos, "--teacher", results(detector)
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        label(tmp_path, *flags)
    listing = label(tmp_path, *flags) / "coco/annotations/instances_default.json"
    assert len(calls) == 3 + 3 and len(read_json(listing)["images"]) == 5
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.api.load", None)
        label(tmp_path, *flags, "--pick", 2, "--threshold", 0.05, CLASS_MAP={ODD_NAMES[1]: "thing", "*": None})
        assert [row["name"] for row in read_json(listing)["categories"]] == ["thing"]
        assert len(read_json(listing)["images"]) == 2
        label(tmp_path, *flags)
    label(tmp_path, *flags, "--input-size", 96)
    assert len(calls) == 6 + 5


@pytest.mark.parametrize(
    ("teacher", "classes", "threshold"),
    [
        ("detector", {ODD_NAMES[0]: "one", ODD_NAMES[1]: "one", ODD_NAMES[2]: None}, 0.3),
        ("detr", {"red": "one", "blue": "one", "green": "green", "*": None}, 0.2),
        ("classifier", {"red": "one", "green": "one", "blue": None}, None),
        ("tagger", {"red": "one", "green": "one"}, None),
        ("segmenter", {"red": "one", "green": "one"}, None),
    ],
)
def test_kept_answers_give_what_the_model_gives_under_that_map(request, photos, tmp_path, teacher, classes, threshold):
    weights = f"hf://{write_detector(tmp_path / 'detr', 'detr')}" if teacher == "detr" else None
    weights = weights or results(request.getfixturevalue(teacher))
    flags = ["--source", photos, "--teacher", weights, *(["--threshold", threshold] if threshold else [])]
    drafts = label(tmp_path / "out", *flags, CLASS_MAP=classes, DRAFTS=["labelme"]) / "labelme"
    model, seen = load(weights, opts={"DATA.CLASS_MAP": classes}), set()
    for photo in read_dataset(drafts, task=model.task):
        wanted = model(photos / photo.file, threshold=threshold)
        seen.update(photo.labels)
        if model.task == "boxes":
            np.testing.assert_allclose(photo.boxes, wanted.boxes, atol=0.01)
        labels = wanted["labels"][:1] if teacher == "classifier" else wanted["labels"]
        assert {*photo.labels, "background"} == {*labels, "background"}
    assert "one" in seen


def test_it_shows_what_the_teacher_found_also_of_the_classes_that_are_dropped(detector, photos, tmp_path, capsys):
    label(tmp_path, "--source", photos, "--teacher", results(detector), CLASS_MAP={ODD_NAMES[0]: "one", "*": None})
    answers = load(results(detector))(sorted(photos.iterdir()))
    counts = Counter(name for answer in answers for name in answer["labels"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[1::2] for row in rows if row[:1] == [ODD_NAMES[0]]] == [[str(counts[ODD_NAMES[0]]), "one"]]
    assert [(row[1], *row[3:]) for row in rows if row[:1] == [ODD_NAMES[1]]] == [
        (str(counts[ODD_NAMES[1]]), "left", "out")
    ]
    assert read_image(tmp_path / "label.jpg").shape[0] > 150 * len(counts)


def test_a_path_may_be_the_tail_of_another_and_a_review_s_copies_are_not_labelled(detector, photos, tmp_path):
    write(photos / "day2/0.png", next(scenes(1, ODD_NAMES))[0])
    write(photos / "reviewed/0.png", next(scenes(1))[0]), write(photos / "reviewed/boxes.reviewed.json", "{}")
    drafts = label(tmp_path / "out", "--source", photos, "--teacher", results(detector))
    assert len(files := read_dataset(drafts / "coco").files()) == 6 and {"images/0.png", "images/day2/0.png"} < {*files}


def test_picked_frames_pass_over_those_in_which_nothing_changes(tmp_path):
    still = [frame for frame, _ in scenes(1)]
    frames = still * 40 + passing_frames(10) + still * 40
    assert sum(40 <= place < 50 for place in pick_varied(frames, 8, 0)) >= 6
    assert len(set(pick_varied(still * 20, 5, 0))) == 5 and pick_varied(frames[:3], 5, 0) == [0, 1, 2]
    write_video(tmp_path / "clip.mp4", frames)
    drafts = label(tmp_path, "--source", tmp_path / "clip.mp4", "--pick", 8) / "coco/images/clip"
    places = [int(file.stem.removeprefix("frame_")) for file in drafts.iterdir()]
    assert len(places) == 8 and sum(40 <= n < 50 for n in places) >= 5


def test_a_few_frames_are_known_as_one_clip_s_and_another_source_is_said_to_replace_them(tmp_path, capsys):
    write_video(tmp_path / "one.mp4", [frame for frame, _ in scenes(12)])  # only their names can relate them
    drafts = label(tmp_path, "--source", tmp_path / "one.mp4") / "coco/images"
    assert are_one_clip(drafts.rglob("*.jpg")) and "Earlier drafts" not in capsys.readouterr().out
    label(tmp_path, "--source", shutil.copy(tmp_path / "one.mp4", tmp_path / "two.mp4"))
    assert "Earlier drafts of other photos" in capsys.readouterr().out


def test_the_time_left_counts_only_the_work_of_this_run(monkeypatch, capsys):
    now = [time.monotonic()]
    monkeypatch.setattr("pipeline.progress.time.monotonic", lambda: now[0])
    with logging_to(None), progress_bar("label", 100) as advance:
        now[0] += 20
        advance(90, was_done=True)
        now[0] += 40
        advance(2)
    assert capsys.readouterr().out.splitlines()[-1].endswith("2:40 left")


def test_an_instance_s_draft_is_made_with_no_picture_of_the_photo_s_size(monkeypatch):
    mask = np.zeros((60, 100), bool)
    mask[10:30, 40:75] = True
    answer = {"labels": ["a"], "scores": [0.5], "masks": [rle.encode(mask)], "areas": [700]}
    monkeypatch.setattr("hotcoco.mask.decode", None)
    (shape,) = TASKS["instances"].to_shapes.convert(answer, (60, 100), ["a"], ())
    assert shape_to_annotation(shape).items() > {"bbox": [40, 10, 35, 20], "area": 700, "score": 0.5}.items()


def test_a_bundle_and_a_classifier_teach_too(detector, classifier, photos, tmp_path, capsys):
    label(tmp_path / "boxes", "--source", photos, "--teacher", results(detector) / "deploy", "--classes", "*=one")
    assert read_dataset(tmp_path / "boxes/label/coco").label_counts().keys() == {"one"}
    with pytest.raises(SystemExit, match="2"):
        label(tmp_path / "classes", "--source", photos, "--teacher", results(classifier), DRAFTS=["coco"])
    assert "labelme can" in capsys.readouterr().out
    drafts = label(tmp_path / "classes", "--source", photos, "--teacher", results(classifier))
    assert sum(read_json(drafts / "labelme/0.json")["flags"].values()) == 1


def test_a_box_dataset_becomes_one_of_instances_with_its_splits(tmp_path, monkeypatch):
    data = write_labelled(tmp_path / "data", "voc", {"train": scenes(3), "val": scenes(2, seed=1)})
    sam = write_sam(tmp_path / "sam")
    assert len(SamSegmenter(str(sam), "cpu")(next(scenes(1))[0], [[5, 5, 30, 40]] * 17)) == 17

    def two_corners(_, image, boxes):
        return [[[x1, y1, x1 + 8, y1, x1, y1 + 8], [x2, y2, x2 - 8, y2, x2, y2 - 8]] for x1, y1, x2, y2 in boxes]

    monkeypatch.setattr(SamSegmenter, "__call__", two_corners)
    drafts = label(tmp_path / "out", "--data", data, "--outlines", f"hf://{sam}", DRAFTS=list(FORMATS))
    wanted = next(scenes(1, seed=1))[1]
    for name in FORMATS:
        dataset = InstanceDataset(drafts / name, False, config(), "val")
        assert {split: about["images"] for split, about in dataset.survey.splits.items()} == {"train": 3, "val": 2}
        assert dataset.truth(0).labels == [label for label, _ in wanted]
        np.testing.assert_allclose(dataset.truth(0).boxes, [box for _, box in wanted], atol=0.01)


def test_a_mask_s_pieces_keep_to_their_box():
    mask = np.zeros((60, 100), bool)
    mask[10:30, 10:20] = mask[10:20, 30:40] = mask[25, 25] = mask[50:, 80:] = True
    pieces = [np.reshape(piece, (-1, 2)) for piece in mask_to_polygons(mask, [10, 10, 40, 30])]
    np.testing.assert_allclose(
        [[*p.min(0), *p.max(0)] for p in pieces], [[10, 10, 20, 30], [30, 10, 40, 20]], atol=0.25
    )
    assert mask_to_polygons(mask, [50, 0, 60, 5]) == [[50, 0, 60, 0, 60, 5, 50, 5]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "takes --source"),
        (["--source", ".", "--pick", "0"], "--pick takes"),
        (["--data", "."], "give --outlines"),
        (["--source", "none"], "there is no none"),
    ],
)
def test_bad_usage_is_named(tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        label(tmp_path, *flags)
    assert message in capsys.readouterr().err
