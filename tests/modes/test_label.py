"""--mode label: a teacher's drafts, outlines for boxes, going on after a stop, and the mark on its labels."""

import os
import signal

import numpy as np
import pytest
from formats import write_labelled
from helpers import ODD_NAMES, config, opts, read_json, results, scenes, write
from hub_models import write_sam

from pipeline import load, main
from pipeline.dataset.instances import InstanceDataset
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.engine.model import Model
from pipeline.networks.sam import SamSegmenter, mask_to_polygons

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


def test_a_stopped_run_goes_on_and_other_settings_start_anew(detector, photos, tmp_path, monkeypatch):
    calls, answer = [], Model.__call__

    def counted(model, image):
        calls.append(image)
        if len(calls) == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return answer(model, image)

    monkeypatch.setattr(Model, "__call__", counted)
    flags = "--source", photos, "--teacher", results(detector)
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        label(tmp_path, *flags)
    listing = label(tmp_path, *flags) / "coco/annotations/instances_default.json"
    assert len(calls) == 3 + 3 and len(read_json(listing)["images"]) == 5
    label(tmp_path, *flags, CLASS_MAP={ODD_NAMES[1]: "thing", "*": None})
    assert len(calls) == 6 + 5 and [row["name"] for row in read_json(listing)["categories"]] == ["thing"]


def test_a_bundle_and_a_classifier_teach_too(detector, classifier, photos, tmp_path, capsys):
    label(tmp_path / "boxes", "--source", photos, "--teacher", results(detector) / "deploy")
    assert read_json(tmp_path / "boxes/label/coco/annotations/instances_default.json")["annotations"]
    with pytest.raises(SystemExit, match="2"):
        label(tmp_path / "classes", "--source", photos, "--teacher", results(classifier))
    assert "labelme can" in capsys.readouterr().out
    drafts = label(tmp_path / "classes", "--source", photos, "--teacher", results(classifier), DRAFTS=["labelme"])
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
    [([], "takes --source"), (["--data", "."], "give --outlines"), (["--source", "none"], "there is no none")],
)
def test_bad_usage_is_named(tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        label(tmp_path, *flags)
    assert message in capsys.readouterr().err
