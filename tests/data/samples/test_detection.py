"""The targets of boxes."""

import numpy as np
import pytest
from formats import write_labelled
from helpers import config, scenes, write

from pipeline.data.samples.detection import IGNORED_ID
from pipeline.dataset.kitti_object import KittiObjectDataset
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.tasks import Detection

KITTI_ROW = "0 0 0 10 10 30 40 1 1 1 1 1 1 1"


@pytest.mark.parametrize(
    ("loader", "label_format"), [(BoxDataset, ""), (BoxDataset, "kitti"), (KittiObjectDataset, "")]
)
def test_kitti_s_dont_care_is_an_ignored_region_and_no_class(tmp_path, loader, label_format):
    for stem in ("000000", "000001"):
        write(tmp_path / f"training/label_2/{stem}.txt", f"Car {KITTI_ROW}\nDontCare {KITTI_ROW}")
        write(tmp_path / f"training/image_2/{stem}.png", np.zeros((60, 100, 3), np.uint8))
    cfg = config(RESULTS_ROOT=tmp_path / "nowhere", DATA__FORMAT=label_format)
    dataset = loader(str(tmp_path), False, cfg, "all")
    assert dataset.classes == ["Car"]
    assert dataset[0][1][:, 0].tolist() == [0, IGNORED_ID]


def test_dont_care_is_an_ordinary_class_in_other_formats(tmp_path):
    splits = {"train": scenes(3, ["DontCare"]), "val": scenes(1, ["DontCare"])}
    assert BoxDataset(str(write_labelled(tmp_path, "voc", splits)), False, config()).classes == ["DontCare"]


@pytest.mark.parametrize("form", ["kitti", "yolo", "coco"])
def test_the_detector_s_own_config_reads_the_format_that_the_folder_holds(tmp_path, form):
    data = write_labelled(tmp_path / "data", form, {"train": scenes(3), "val": scenes(2, seed=1)})
    splits = Detection.from_config("detection.yml", data=data, output=tmp_path / "out").check()["splits"]
    assert [splits[name]["images"] for name in ("train", "val")] == [3, 2]
