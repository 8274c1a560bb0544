"""Which faulty parts an inspector learns from, and which it is tested on."""

import json

import pytest
from helpers import config, write
from parts import part

from pipeline.dataset.anomaly import PartDataset


def open_parts(root, counts, **keys):
    for start, (folder, count) in enumerate(counts.items()):
        for number in range(count):
            write(root / folder / f"{chr(97 + number)}{start}x.png", part(100 * start + number)[0])
    return PartDataset(str(root), True, config(**keys))


def defects(dataset):
    counts = {name: split["classes"].get("defect") for name, split in dataset.survey.splits.items()}
    return {name: count for name, count in counts.items() if count}


@pytest.mark.parametrize(
    ("counts", "wanted"),
    [
        ({"good": 10, "defect": 7}, {"test": 7}),
        ({"good": 10, "defect": 11}, {"test": 6, "examples": 5}),
        ({"train/good": 5, "test/good": 2, "test/crack": 12}, {"test": 12}),
        ({"train/good": 5, "train/bad": 3, "test/good": 2, "test/crack": 2}, {"test": 2, "examples": 3}),
        ({"train/good": 5, "val/bad": 3, "test/good": 2, "test/crack": 2}, {"test": 2, "examples": 3}),
        ({"train/good": 5, "val/good": 2, "val/bad": 9}, {"val": 9}),
        ({"train/good": 5, "train/bad": 3, "val/good": 2}, {"val": 3}),
        ({"train/good": 5, "train/bad": 8, "test/good": 2}, {"test": 4, "examples": 4}),
    ],
)
def test_no_defect_is_both_learnt_from_and_tested_on(counts, wanted, tmp_path):
    dataset = open_parts(tmp_path, counts)
    assert defects(dataset) == wanted
    files = [file for name in dataset.index.splits for file in dataset.view(name, False).files()]
    assert len(files) == len(set(files)) == sum(counts.values())


def test_each_kind_is_halved_and_a_part_s_shots_stay_together(tmp_path):
    dataset = open_parts(tmp_path, {"good": 10, "crack": 4, "scratch": 12})
    assert sum("crack" in file for file in dataset.examples().files()) == 2
    shots = open_parts(tmp_path, {}, GROUP=r"(good/.|crack/.|scratch/(?=[a-f])|scratch/.)").examples().files()
    assert sum(file.startswith("scratch/") and file[8] <= "f" for file in shots) in (0, 6)


def test_a_kind_that_is_one_group_is_tested_on(tmp_path):
    dataset = open_parts(tmp_path, {"good": 10, "crack": 9, "ng": 3, "scratch": 3}, GROUP="(ng/|scratch)")
    assert {file.split("/")[0] for file in dataset.examples().files()} == {"crack"}


def test_a_stored_split_keeps_its_examples_or_its_lack_of_them(tmp_path):
    made = open_parts(tmp_path / "data", {"good": 10, "defect": 10}).survey.made_split
    keys = {"RESULTS_ROOT": str(tmp_path / "run"), "SEED": 7}
    write(tmp_path / "run/split.json", json.dumps(made))
    assert open_parts(tmp_path / "data", {"good": 10, "defect": 14}, **keys).examples().files() == made["examples"]
    write(
        tmp_path / "run/split.json",
        json.dumps({side: [f for f in made[side] if "good" in f] for side in ("train", "test")}),
    )
    assert defects(open_parts(tmp_path / "data", {}, **keys)) == {"test": 14}
