"""The val split that is made where a dataset has none."""

import json

from dataset_helpers import open_format, write_two_splits
from formats import write_labelled
from helpers import config, scenes, write, write_classes

from pipeline.dataset.image_folder import ImageFolderDataset


def test_a_made_split_is_seeded_and_holds_when_images_are_added(tmp_path):
    def sides(count, **keys):
        root = write_labelled(tmp_path / str(count), "voc", {"": scenes(count)})
        return open_format(root, "voc", **keys).survey.made_split

    few, many = sides(31), sides(53)
    assert not set(many["train"]) & set(many["val"]) and len(many["train"] + many["val"]) == 53
    assert all(set(few[side]) < set(many[side]) for side in ("train", "val"))
    assert sides(53, SEED=1) != many and len(sides(53, VAL_FRACTION=0.6)["val"]) > 2 * len(many["val"])


def test_a_validation_split_that_is_the_training_split_is_replaced(tmp_path):
    write(write_two_splits(tmp_path, "yolo") / "data.yaml", "names: [a, b, c]\ntrain: train/images\nval: train/images")
    dataset = open_format(tmp_path, "yolo", "val")
    assert len(dataset) + len(dataset.view("train", False)) == 3


def test_a_made_split_is_stratified_and_the_saved_one_holds(tmp_path):
    def survey():
        return ImageFolderDataset(str(tmp_path / "data"), True, config(RESULTS_ROOT=tmp_path)).survey

    (write_classes(tmp_path / "data", {"": 10}) / "purple").mkdir()
    first = survey()
    assert first.splits["val"]["classes"] == {"blue": 2, "green": 2, "red": 2}
    assert "purple: this class folder is empty" in str(first.problems[0])
    write(tmp_path / "split.json", json.dumps(first.made_split))
    write_classes(tmp_path / "data", {"": 15})
    assert all(set(first.made_split[side]) < set(survey().made_split[side]) for side in ("train", "val"))
    assert survey().splits["val"]["images"] == 9
