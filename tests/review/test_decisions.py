"""A person's decisions, and the dataset that they make, alone and among the user's own photos."""

import json
import shutil

import pytest
from formats import write_labelled, write_masks, write_poses
from helpers import ODD_NAMES, scenes, write, write_classes
from parts import write_parts
from reviews import Tab, contents, labels_in, reviewing, scene_answers, write_drafts

from pipeline import RunError, UsageError, main, read_dataset
from pipeline.data.folder.draft_digests import sha256_hex
from pipeline.data.layout import detect_config


@pytest.fixture
def drafts(tmp_path):
    return write_drafts(tmp_path / "run", scene_answers(6))


def model_labelled(folder, task=None):
    return {file.split("/")[-1][:-4] for file in read_dataset(folder, task=task).survey.model_labelled}


@pytest.mark.parametrize("form", ["coco", "labelme", "yolo"])
def test_a_class_s_crops_come_least_sure_first(tmp_path, form):
    with reviewing(write_drafts(tmp_path, scene_answers(6), form=form)) as tab:
        assert [card["score"] for card in tab.cards(name="blue")] == [0.85, 0.87, 0.88, 0.9]


def test_each_decision_is_in_the_dataset_at_once_and_only_passing_makes_a_photo_a_person_s(drafts):
    before, wanted = contents(drafts), labels_in(drafts / "coco")
    with reviewing(drafts) as tab:
        tab.decide("rename", "0.0", "3.0", label=f"  {ODD_NAMES[0]} ")
        tab.decide("delete", "0.1")
        tab.decide("move", "1.0", box=[30, 200, -5, 10.5])
        tab.decide("add", 1, label="red", box=[1, 2, 3, 4])
        tab.decide("accept", "2.0", "2.1")
        tab.decide("accept", 1, 4)
        tab.decide("delete", 5)
        wanted["p0"] = [ODD_NAMES[0]], wanted["p0"][1][:1]
        wanted["p3"][0][0], wanted["p1"][1][0] = ODD_NAMES[0], [0, 10.5, 30, 60]
        wanted["p1"][0].append("red"), wanted["p1"][1].append([1, 2, 3, 4])
        del wanted["p5"]
        assert labels_in(drafts / "reviewed") == wanted
    assert model_labelled(drafts / "reviewed") == {"p0", "p2", "p3"} and contents(drafts) == before
    photos = read_dataset(drafts / "reviewed")
    assert "unused" not in photos.classes and set(photos.splits["val"].files()) < {"images/p1.png", "images/p4.png"}


def test_undo_takes_back_each_step_to_the_very_file(drafts):
    with reviewing(drafts) as tab:
        texts = []
        for action, card, fields in [("rename", "0.0", {"label": "new"}), ("delete", 1, {}), ("accept", 0, {})]:
            texts.append(next(drafts.glob("reviewed/*.json")).read_text())
            tab.decide(action, card, **fields)
        while texts:
            assert not tab.post("undo") and next(drafts.glob("reviewed/*.json")).read_text() == texts.pop()
        assert "nothing to undo" in tab.post("undo")


def test_a_stale_tab_overrules_nothing_and_undoes_only_its_own(drafts):
    with reviewing(drafts) as one:
        other = Tab(one.client, "other")
        one.decide("delete", "0.0")
        assert "1 had been decided in another tab" in other.decide("accept", "0.0", "0.1", "1.0")
        assert "Another tab" in one.post("undo")
        one.decide("delete", "2.0")
        assert not other.post("undo")
        assert [len(labels) for labels, _ in labels_in(drafts / "reviewed").values()] == [1, 2, 1, 2, 2, 2]
        with pytest.raises(UsageError, match="another review is writing"), reviewing(drafts):
            pass
    with reviewing(drafts) as again:
        one.client = again.client
        assert "started anew" in one.decide("delete", "3.0")


def test_decisions_outlast_new_drafts_and_photos_that_are_gone(tmp_path, drafts):
    with reviewing(drafts) as tab:
        tab.decide("rename", "0.0", "5.0", label="mine")
        tab.decide("delete", "0.1")
    for same in (drafts.parent, drafts / "coco"):
        with pytest.raises(UsageError, match=r"go on with `edgepipe review \S*run/label`"), reviewing(same):
            pass
    shutil.rmtree(drafts / "coco")
    write_drafts(tmp_path / "run", scene_answers(3, ["x", "y"]), classes="xy")
    with reviewing(drafts) as tab:
        assert tab.get("photos/0")["objects"][1]["verdict"] == "deleted"
    labels = {name: labels for name, (labels, _) in labels_in(drafts / "reviewed").items()}
    assert labels == {"p0": ["mine"], "p1": ["y", "x"], "p2": ["x", "y"], "p5": ["mine", "blue"]}
    assert len(list(drafts.glob("reviewed/images/*"))) == 4
    write_drafts(tmp_path / "run", scene_answers(1, seed=7), seed=7)  # another photo, under a name that was decided on
    with reviewing(drafts):
        assert labels_in(drafts / "reviewed").keys() == {"p0", "p0~2", "p5"}


def test_a_decision_that_can_t_be_saved_or_made_changes_nothing(drafts, monkeypatch):
    def full_disk(path):
        raise RunError(f"could not write {path}: No space left on device")

    with reviewing(drafts) as tab:
        assert "needs a name" in tab.decide("rename", "0.0", label=" ")
        assert "a pixel" in tab.decide("move", "0.0", box=[200, 0, 300, 10])
        for card, box in (("9.0", [0, 0, 5, 5]), ("-1.0", [0, 0, 5, 5]), ("0.0", [1, 2]), ("0.0", "text")):
            assert "faulty request" in tab.decide("move", card, box=box)
        monkeypatch.setattr("pipeline.review.folder.atomic_write", full_disk)
        assert tab.decide("delete", "0.0").startswith("Not saved")
        assert tab.progress["revision"] == 0 and len(tab.cards(name="blue")) == 4


def test_other_shapes_are_renamed_and_deleted_whole_but_never_moved(tmp_path):
    data = write_poses(tmp_path / "data", {"train": 3, "val": 2})
    before = read_dataset(data)[0]
    with reviewing(data) as tab:
        assert "can't be done" in tab.decide("move", "0.1", box=[0, 0, 9, 9])
        tab.decide("rename", "0.1", label="other")
        tab.decide("delete", "0.0")
    after = read_dataset(data / "reviewed")[0]
    assert after.labels == ["other"] and (after.keypoints == before.keypoints[1:]).all()

    rows = [
        ("cow", "polygon", [[1, 1], [9, 1], [9, 9]]),
        ("nose", "point", [[5, 3]]),
        ("cow", "polygon", [[20, 1]] * 3),
    ]
    shapes = [{"label": label, "shape_type": kind, "points": at, "group_id": 1} for label, kind, at in rows]
    write(tmp_path / "pieces/a.png", next(scenes(1))[0])
    write(tmp_path / "pieces/a.json", json.dumps({"shapes": shapes}))
    with reviewing(tmp_path / "pieces") as tab:
        (card,) = tab.cards(name="cow")
        tab.decide("rename", card, label="calf")
        assert [(card["label"], len(card["paths"])) for card in tab.get("photos/0")["objects"]] == [("calf", 3)]
    assert '"label": "nose"' in next(tmp_path.glob("pieces/reviewed/*.json")).read_text()


def test_a_class_passes_its_photo_but_a_tag_does_not(tmp_path):
    answers = [{"labels": ["blue", "red"], "scores": [0.9, 0.6]}] * 5
    with reviewing(write_drafts(tmp_path / "classes", answers, "classes", "labelme")) as tab:
        tab.decide("accept", "0.0"), tab.decide("rename", 1, label="red"), tab.decide("delete", "2.0", "3.0")
        tab.decide("accept", "3.0")
    reviewed = tmp_path / "classes/label/reviewed"
    assert [photo.labels for photo in read_dataset(reviewed)] == [["blue"], ["red"], ["blue"], ["blue"]]
    assert model_labelled(reviewed) == {"p4"}
    with reviewing(write_drafts(tmp_path / "tags", answers, "tags", "labelme")) as tab:
        tab.decide("delete", "0.0"), tab.decide("add", 0, 1, label="green"), tab.decide("accept", 1)
    reviewed = tmp_path / "tags/label/reviewed"
    assert [photo.labels for photo in read_dataset(reviewed)][:2] == [["red", "green"], ["blue", "red", "green"]]
    assert model_labelled(reviewed) == {"p0", "p2", "p3", "p4"}
    assert "--task classes" not in detect_config(reviewed, "").note  # which refuses a photo with several tags


@pytest.mark.parametrize("form", ["yolo", "voc", "kitti", "coco"])
def test_a_review_inside_a_dataset_adds_its_photos_to_training(tmp_path, drafts, form):
    data = write_labelled(tmp_path / "data", form, {"train": scenes(4, seed=1), "val": scenes(3, seed=2)})
    own = labels_in(data)
    with reviewing(drafts) as tab:
        tab.decide("rename", "0.0", label="new"), tab.decide("accept", 0, 1), tab.decide("delete", 2)
    shutil.copytree(drafts / "reviewed", data / "june")
    photos = read_dataset(data, task="boxes")
    assert labels_in(data, "boxes") == own | labels_in(drafts / "reviewed") and "new" in photos.classes
    assert [len(split) for split in photos.splits.values()] == [4 + 5, 3] and model_labelled(data) == {"p3", "p4", "p5"}
    main(["check", str(data), "--output", str(tmp_path / "checked")])


def test_it_replaces_the_labels_of_the_same_photos_only_where_a_person_decided(tmp_path):
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(4), "val": scenes(3, seed=2)})
    with reviewing(data) as tab:
        tab.decide("delete", "0.0", "4.0"), tab.decide("delete", 1), tab.decide("accept", "2.0", 2)
    write(data / "train/labels/train002.txt", "")  # the user's own later work
    (data / "train/images/train003.png").unlink()
    photos = read_dataset(data)
    counts = {photo.file: len(photo.labels) for photo in photos}
    assert len(counts) == 5 and counts["train/images/train000.png"] == counts["val/images/val000.png"] == 1
    assert counts["train/images/train002.png"] == 0 and len(photos.splits["val"]) == 3


def test_only_a_passed_draft_overrules_a_person_s_labels_and_any_decision_a_draft(tmp_path, drafts):
    data = write_labelled(tmp_path / "data", "voc", {"": scenes(6)})
    for number in range(6):
        shutil.copy(drafts / f"coco/images/p{number}.png", data / f"images/{number:03}.png")
    with reviewing(drafts) as tab:
        tab.decide("delete", "0.0", "1.0"), tab.decide("accept", 1), tab.decide("delete", 2)
    for folder, counts in ((data, [1, 2, 2, 2, 2, 2]), (drafts / "coco", [1, 1, 2, 2, 2])):
        shutil.copytree(drafts / "reviewed", folder / "june")
        assert sorted(len(photo.labels) for photo in read_dataset(folder)) == counts


def test_a_class_keeps_its_key_and_its_spelling(drafts):
    with reviewing(drafts) as tab:
        names = [each["name"] for each in tab.progress["classes"]]
        tab.decide("rename", *tab.cards(name=names[0]), label=names[2].upper())
    with reviewing(drafts) as tab:
        assert [(each["name"], each["all"]) for each in tab.progress["classes"]] == [
            *zip(names, (0, 4, 8, 0), strict=True)
        ]


def test_reviews_are_added_to_class_folders_and_to_each_other_and_named_where_they_can_t_be(tmp_path, drafts):
    classes = write_drafts(tmp_path / "classes", [{"labels": ["red"], "scores": [0.5]}] * 2, "classes", "labelme")
    with reviewing(classes) as tab, reviewing(drafts), reviewing(write_drafts(tmp_path, scene_answers(2), seed=5)):
        tab.decide("rename", "0.0", label="pink")
    data = write_classes(tmp_path / "data", {"train": 2, "val": 2})
    (data / "more").symlink_to(classes / "reviewed")
    assert read_dataset(data, "train").label_counts() == {"blue": 2, "green": 2, "pink": 1, "red": 3}
    for name, folder in (("may", drafts), ("june", tmp_path / "label")):
        shutil.copytree(folder / "reviewed", tmp_path / "both" / name)
    assert len(read_dataset(tmp_path / "both")) == 8
    masks = write_masks(tmp_path / "masks", {"train": 2, "val": 2})
    shutil.copytree(drafts / "reviewed", masks / "more")
    photos = read_dataset(masks)
    assert len(photos) == 4 and any("review is not used" in problem.message for problem in photos.survey.problems)


def test_an_inspector_s_kept_frames_are_sorted_and_never_tested_on_before(tmp_path):
    kept, digests = tmp_path / "state/kept", []
    for number, (image, _) in enumerate(scenes(12)):
        write(kept / f"{'defect' if number < 3 else 'good'}/{number:02}.png", image)
        digests.append(sha256_hex((text := json.dumps({"shapes": [], "doubt": 0.5 + number / 100})).encode()))
        write(kept / f"{'defect' if number < 3 else 'good'}/{number:02}.json", text)
    write(kept / "model-labelled-kept.sha256", "\n".join(digests))
    assert len(model_labelled(kept, "anomaly")) == 12
    with reviewing(tmp_path / "state") as tab:
        assert "good or defect" in tab.decide("rename", "0.0", label="scratch")
        least_sure = tab.cards(name="good")[0]
        tab.decide("rename", least_sure, label="defect"), tab.decide("accept", *tab.cards(name="good"))
    photos = read_dataset(tmp_path / "state/reviewed")
    assert least_sure["file"] == "good/11.png" and photos.label_counts() == {"defect": 4, "good": 8}
    assert not photos.survey.model_labelled & set(photos.splits["test"].files())
    data = write_parts(tmp_path / "parts", good=6)
    own = read_dataset(data, "train", task="anomaly").label_counts()["good"]
    shutil.copytree(tmp_path / "state/reviewed", data / "line")
    assert read_dataset(data, "train", task="anomaly").label_counts() == {"good": own + 8}


def test_what_can_t_be_reviewed_or_read_is_named(tmp_path, drafts):
    def refuse(folder, message):
        with pytest.raises(UsageError, match=message), reviewing(folder):
            pass

    refuse(tmp_path / "none", "there is no")
    refuse(write(tmp_path / "photos/a.png", next(scenes(1))[0]).parent, "edgepipe label")
    for name in ("b", "c", "d", "e", "may/f", "june/g"):
        write(tmp_path / f"photos/{name}.png", next(scenes(1))[0])
    refuse(tmp_path / "photos", "most photos .* have no label")
    refuse(write(tmp_path / "old/audit/faults.json", "[]").parents[1], "run `edgepipe audit` again")
    write(drafts.parent / "audit/faults.json", "[]")
    refuse(drafts.parent, "2 things to review, so choose one")
    write(drafts / "coco/reviewed/mine.txt", "mine")
    refuse(drafts / "coco", "move it away")
    shutil.rmtree(drafts / "coco/reviewed")
    with reviewing(drafts):
        pass
    refuse(drafts / "reviewed", "give the folder that holds it")
    (drafts / "reviewed/images/p1.png").unlink()
    with pytest.raises(UsageError, match="1 of its photos are missing"):
        read_dataset(drafts / "reviewed")
    file = drafts / "reviewed/boxes.reviewed.json"
    for old, new, message in (('"version": 1', '"version": 2', "upgrade"), ("images/p0", "../p0", "outside")):
        text = file.read_text()
        write(file, text.replace(old, new))
        refuse(drafts, message)
        write(file, text)
