"""--mode audit, and near-duplicates."""

import hashlib
import json
import shutil
import signal

import numpy as np
import pytest
import torch
from browser import needs_chromium, opened
from formats import write_labelled, write_masks, write_poses
from helpers import (
    ODD_NAMES,
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    assert_same,
    dotted,
    read_json,
    scenes,
    write,
    write_classes,
    written_config,
)
from reviews import assert_same_labels, contents, labels_in, page_of, press, reviewing, serve_review
from rods import write_rods

from pipeline import Prediction, Truth, UsageError, read_dataset
from pipeline.errors import Stopped
from pipeline.geometry import box_iou
from pipeline.run.options import Options
from pipeline.tasks import Classification, Detection, Instances, Keypoints, RotatedBoxes, Segmentation
from pipeline.tasks.boxes import fusion
from pipeline.tasks.tags import audit as tags


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The first four training photos each have a fault, and the last is in the test split too, a little darker."""
    root = tmp_path_factory.mktemp("audited")
    train, test = list(scenes(30, ODD_NAMES)), list(scenes(6, ODD_NAMES, seed=1))
    right = [list(objects) for _, objects in train]
    train[0][1].pop()
    train[1][1][0] = ODD_NAMES[0], train[1][1][0][1]
    name, (x1, y1, x2, y2) = train[2][1][0]
    train[2][1][0] = name, [x1, y1, x2, y1 + 0.4 * (y2 - y1)]
    train[3][0][:, 50:] = 110
    right[3].pop()
    test[0] = train[-1][0] - 5, train[-1][1]
    data = write_labelled(root / "data", "voc", {"train": train, "test": test})
    before, trained_on = contents(data), []

    class Watched(Detection):
        def prepare_model(self):
            trained_on.append({truth.file for truth in self.training_data().truths()})
            return super().prepare_model()

    keys = dotted(SMALL_DETECTOR)
    faults = Watched.from_config("voc.yml", keys, data=data, output=root / "run", epochs=30).audit()
    assert contents(data) == before
    return root / "run/audit", faults, trained_on, right


def test_the_audit_finds_each_kind(audited):
    folder, faults, trained_on, right = audited
    assert faults == read_json(folder / "faults.json") == sorted(faults, key=lambda fault: -fault["score"])
    first = {(fault["file"], fault["kind"]): fault for fault in faults[:6]}
    for number, kind in enumerate(("missing", "wrong_class", "bad_box", "spurious")):
        assert (f"train/images/train{number:03}.png", kind) in first
    assert box_iou(np.array(first["train/images/train000.png", "missing"]["box"]), np.array(right[0][1][1])) > 0.6
    photos = [answer["file"] for answer in read_json(folder / "predictions.json")]
    assert len(photos) == 36 and all(sum(photo not in fold for fold in trained_on) == 1 for photo in photos)
    twin = {"twin": "train/images/train029.png", "twin_split": "train"}
    assert read_json(folder / "duplicates.json") == [{"file": "test/images/test000.png", "split": "test"} | twin]
    assert not list(folder.glob("fold_*")) and read_json(folder / "audited.json")["confirmed"] > 0.6


def test_only_the_suggestions_that_a_person_takes_change_labels(audited, tmp_path):
    folder, _, _, right = shutil.copytree(audited[0], tmp_path / "audit"), *audited[1:]
    data = audited[0].parents[1] / "data"
    with reviewing(folder) as tab:
        assert_same_labels(data, folder / "reviewed")
        doubts = tab.cards("doubts")
        planted = [
            doubt for doubt in doubts[:6] if doubt["file"] < "train/images/train004" and "train" in doubt["splits"]
        ]
        tab.decide("accept", *planted)
        tab.decide("keep", *tab.cards("doubts"))
    before, after = labels_in(data), labels_in(folder / "reviewed")
    for number, objects in enumerate(right[:4]):
        labels, boxes = after.pop(f"train{number:03}")
        assert labels == [name for name, _ in objects]
        assert box_iou(np.array(boxes), np.array([box for _, box in objects])).min() > 0.6
    assert after.items() <= before.items() and len(after) == 32
    with reviewing(folder) as tab:
        assert tab.progress["doubts"]["open"] == 0


@needs_chromium
def test_the_pages_show_where_each_doubt_lies_and_its_file_with_names_as_text(audited, tmp_path):
    from playwright.sync_api import expect

    folder, faults = shutil.copytree(audited[0], tmp_path / "audit"), audited[1]
    with opened(folder) as page:
        assert f"{len(faults)} doubts" in page.inner_text("body") and "train029.png" in page.inner_text("details")
    with serve_review(folder) as service, page_of(service) as page:
        card = page.locator(".card", has_text="train001.png").first
        expect(card).to_contain_text(f"Rename {ODD_NAMES[0]} to {ODD_NAMES[1]}?")
        expect(card).to_contain_text("train001.xml:")
        expect(card.locator(".locator .where")).to_be_visible()
        card.click(), press(page, "y")
        expect(page.locator("#groups .count").first).to_have_text(str(len(faults) - 1))
    assert labels_in(folder / "reviewed")["train001"][0][0] == ODD_NAMES[1]


def test_a_doubt_names_merged_classes_and_a_box_never_replaces_an_outline(tmp_path):
    data = write_rods(tmp_path / "data", {"train": 3, "val": 2})
    photo = read_dataset(data)[0]
    doubt = {
        "file": photo.file,
        "box": photo.boxes[0].round(2).tolist(),
        "score": 0.9,
        "label": photo.labels[0].upper(),
    }
    other = next(name for name in ("red", "blue") if name != photo.labels[0])
    faults = [
        doubt | {"kind": "bad_box", "suggestion": doubt["label"], "suggested_box": [0, 0, 9, 9]},
        doubt | {"kind": "wrong_class", "suggestion": other.upper(), "suggested_box": doubt["box"]},
        doubt | {"kind": "spurious", "suggestion": None, "box": [0, 0, 2, 2]},  # a label that is gone since
    ]
    labels = {
        "root": str(data),
        "task": "boxes",
        "class_map": {name: name.upper() for name in ("red", "green", "blue")},
    }
    write(tmp_path / "audit/faults.json", json.dumps(faults))
    write(tmp_path / "audit/audited.json", json.dumps({"labels": labels, "confirmed": 0.1, "version": 1}))
    with reviewing(tmp_path) as tab:
        misfit, misnamed = tab.cards("doubts")
        assert "too weak" in tab.progress["audit"] and "can't be done" in tab.decide("accept", misfit)
        tab.decide("accept", misnamed)
    after = read_dataset(tmp_path / "reviewed")[0]
    assert after.labels[0] == other and (after.polygons[0][0] == photo.polygons[0][0]).all()


def test_a_wrong_class_comes_first_and_a_stopped_audit_goes_on(tmp_path):
    class Stopping(Classification):
        steps = 0

        def loss(self, data, output):
            Stopping.steps += 1
            if Stopping.steps == 30:
                signal.raise_signal(signal.SIGTERM)
            super().loss(data, output)

    def audit(kind, folder):
        keys = dotted(SMALL_CLASSIFIER | {"END_EPOCH": 10})
        return kind.from_config("imagefolder.yml", keys, data=data, output=tmp_path / folder, resume=True).audit()

    data = write_classes(tmp_path / "data", {"train": 11, "val": 3})
    (data / "train/red/0.png").rename(data / "train/blue/odd.png")
    whole = audit(Classification, "whole")
    wanted = {"file": "train/blue/odd.png", "kind": "wrong_class", "box": None, "label": "blue", "suggestion": "red"}
    assert whole[0].items() > wanted.items()
    with reviewing(tmp_path / "whole") as tab:
        tab.decide("accept", tab.cards("doubts")[0])
    assert labels_in(tmp_path / "whole/reviewed")["odd"][0] == ["red"]
    with pytest.raises(Stopped):
        audit(Stopping, "parts")
    assert audit(Stopping, "parts") == whole and Stopping.steps == 3 * 8 * 3  # folds, epochs and batches


def test_a_fold_judges_with_its_moving_average(tmp_path, monkeypatch):
    def compare(run, *_):
        (path,) = run.results.root.glob("snapshots/*.pth")
        assert_same(run.task.model.state_dict(), torch.load(path)["ema"])
        raise InterruptedError

    monkeypatch.setattr("pipeline.modes.audit.TtaPredictor", compare)
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(12), "val": scenes(2, seed=1)})
    with pytest.raises(InterruptedError):
        Detection.from_config("yolo.yml", dotted(SMALL_DETECTOR), data=data, output=tmp_path / "run", epochs=2).audit()


def test_tags_are_doubted_both_ways():
    answer = Prediction("a", [], np.zeros(0), per_image={"all_scores": {"x": 0.2, "y": 0.95, "z": 0.9, "w": 0.1}})
    row = {"truth": Truth("a", ["x", "z"]), "prediction": answer}
    faults = tags.find_faults([row], "xyzw", 0)
    assert [(f["kind"], f["label"], f["suggestion"]) for f in faults] == [
        ("missing", None, "y"),
        ("spurious", "x", None),
    ]


def test_views_are_unmirrored_and_averaged():
    plain = {"labels": ["a", "b"], "scores": [0.8, 0.4], "boxes": [[10, 0, 30, 20], [50, 0, 60, 20]], "areas": [1, 2]}
    mirrored = {"labels": ["a"], "scores": [0.8], "boxes": [[68, 0, 88, 20]], "areas": [3]}
    found = fusion.fuse_boxes([(plain, False), (mirrored, True)], (20, 100))
    assert found == plain | {"scores": [0.8, 0.2], "boxes": [[11, 0, 31, 20], [50, 0, 60, 20]]}


def test_polygons_are_audited_as_boxes(tmp_path):
    for path in write_labelled(tmp_path, "yolo", {"train": scenes(2)}).glob("*/labels/*.txt"):
        write(path, "0 0.1 0.1 0.5 0.1 0.6 0.5 0.3 0.9 0.1 0.5\n")
    tasks = [
        written_config(Options(data=tmp_path, mode=mode), check=False).PIPELINE.MODEL.TASK
        for mode in ("train", "audit")
    ]
    assert tasks == ["segmentation", "detection"]


def test_what_can_t_be_audited_is_refused(tmp_path):
    few = write_labelled(tmp_path / "few", "yolo", {"train": scenes(5), "val": scenes(2, seed=1)})
    masks = write_masks(tmp_path / "masks", {"train": 2, "val": 1})
    for kind, cfg, flags, message in (
        (Detection, "yolo.yml", {"data": few}, "at least 12 labelled photos"),
        (Detection, "yolo.yml", {"data": few, "weights": write(tmp_path / "w.pth", "")}, "trains its own models"),
        (Segmentation, "segment.yml", {"data": masks}, "is for boxes"),
    ):
        with pytest.raises(UsageError, match=message):
            kind.from_config(cfg, output=tmp_path / "run", **flags).audit()


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("kind", "cfg", "write_data", "keys"),
    [
        (Instances, "instances.yml", write_rods, {}),
        (RotatedBoxes, "rotated.yml", write_rods, {}),
        (Keypoints, "pose.yml", write_poses, {}),
        (Detection, "yolo.yml", write_poses, {"TILE": [40, 64]}),
    ],
)
def test_a_missing_object_is_suggested_in_its_task_s_shape(tmp_path, kind, cfg, write_data, keys):
    data, keys = write_data(tmp_path / "data", {"train": 24, "val": 4}), dotted(SMALL_DETECTOR | keys)
    for file in sorted(data.glob("train/labels/*.txt"))[:2] or sorted(data.glob("labels/train/*.txt"))[:2]:
        write(file, "\n".join(file.read_text().splitlines()[1:]))
    kind.from_config(cfg, keys, data=data, output=tmp_path / "run", epochs=30).audit()
    with reviewing(tmp_path / "run") as tab:
        assert_same_labels(data, tmp_path / "run/reviewed", kind.spec.name)
        doubt = next(doubt for doubt in tab.cards("doubts") if doubt["kind"] == "missing")
        tab.decide("accept", doubt)
    old, new = (read_dataset(folder)[doubt["photo"]] for folder in (data, tmp_path / "run/reviewed"))
    assert new.labels == [*old.labels, doubt["suggestion"]]
    assert bool(new.polygons[-1]) == (kind in (Instances, RotatedBoxes)) and new.keypoints[-1].any() == (
        kind is Keypoints
    )


def test_an_empty_draft_is_left_out_without_shifting_the_folds(tmp_path):
    data = write_labelled(tmp_path / "data", "yolo", {"train": scenes(12), "val": scenes(2, seed=1)})
    write(data / "train/labels/train000.txt", "")
    write(data / "train/labels/model-labelled-0123abcd.sha256", hashlib.sha256(b"").hexdigest())
    trained_on = []

    class Watched(Detection):
        def prepare_model(self):
            trained_on.append({truth.file for truth in self.training_data().truths()})
            return super().prepare_model()

    flags = {"data": data, "output": tmp_path / "run", "epochs": 1, "classes": "red=pink"}
    Watched.from_config("yolo.yml", dotted(SMALL_DETECTOR), **flags).audit()
    assert read_json(tmp_path / "run/audit/audited.json")["labels"]["class_map"] == {"red": "pink"}
    judged = {answer["file"] for answer in read_json(tmp_path / "run/audit/predictions.json")}
    assert len(judged) == 13 and judged == set.union(*trained_on)
    assert all(sum(photo not in fold for fold in trained_on) == 1 for photo in judged)
