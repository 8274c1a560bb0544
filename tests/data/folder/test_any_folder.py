"""The layout picks the reader; and what the newer readers and DATA.CLASS_MAP make of real exports' oddities."""

import json
import shutil

import numpy as np
import pytest
from dataset_helpers import BLANK, labels_and_boxes, open_format, problems_text, write_two_splits
from formats import UPRIGHT, write_labelled, write_masks, write_poses
from helpers import config, read_json, scenes, write, write_classes

from pipeline import UsageError, main
from pipeline.config.load import RECIPES, SHIPPED_CONFIGS
from pipeline.dataset.image_folder import ImageFolderDataset
from pipeline.run.choose_config import choose_config
from pipeline.run.options import Options


def chosen(root):
    return choose_config(Options(data=root)).cfg[0].removesuffix(".yml")


@pytest.mark.parametrize("form", UPRIGHT)
def test_every_format_is_recognised_and_gives_the_same_index(tmp_path, form, capsys):
    wanted = labels_and_boxes(open_format(write_two_splits(tmp_path / "reference", "voc"), "voc"))
    assert labels_and_boxes(open_format(write_two_splits(tmp_path / "data", form), form)) == wanted
    main(["--mode", "check", "--data", str(tmp_path / "data"), "--output", str(tmp_path / "out")])
    assert f"the config is {form}.yml" in capsys.readouterr().out
    assert read_json(tmp_path / "out/check.json")["splits"]["train"]["boxes"] == 6
    with pytest.raises(UsageError, match=f"use --cfg {form}.yml"):
        open_format(tmp_path / "data", "coco" if form != "coco" else "yolo")


def test_masks_points_and_classes_are_recognised(tmp_path):
    assert chosen(write_masks(tmp_path / "a", {"train": 2})) == "segment"
    assert chosen(write_poses(tmp_path / "b", {"train": 2})) == "pose"
    assert chosen(write_classes(tmp_path / "c", {"": 2})) == "imagefolder"
    assert {path.stem for path in SHIPPED_CONFIGS.glob("*.yml")} == set(RECIPES)


def test_two_readings_or_none_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"2 ways.*voc\.yml.*yolo\.yml"):
        chosen(write_two_splits(write_two_splits(tmp_path / "both", "voc"), "yolo"))
    with pytest.raises(UsageError, match="holds no labels"):
        chosen(write(tmp_path / "photos/a.png", BLANK).parent)


@pytest.mark.parametrize("form", UPRIGHT)
def test_the_class_map_merges_renames_and_drops(tmp_path, form):
    before = labels_and_boxes(open_format(write_two_splits(tmp_path, form), form))
    mapped = open_format(tmp_path, form, CLASS_MAP={"red": "warm", "green": None, "*": "cold"})
    names = {"red": "warm", "blue": "cold"}
    assert sorted(mapped.classes) == ["cold", "warm"]
    assert [labels for labels, _ in labels_and_boxes(mapped)] == [
        [names[n] for n in own if n in names] for own, _ in before
    ]


def one_image(root, files):
    write(root / "val/images/a.png", BLANK)
    for name, content in files.items():
        write(root / name, content if isinstance(content, str) else json.dumps(content))
    return root


def test_the_class_map_names_ids_that_the_names_file_lacks(tmp_path):
    one_image(tmp_path, {"data.yaml": "names: [ship]", "val/labels/a.txt": "0 .5 .5 .2 .2\n4 .2 .5 .2 .2"})
    with pytest.raises(UsageError, match=r"a\.txt:2: class id 4.*--classes 4=NAME"):
        open_format(tmp_path, "yolo")
    for table in ({4: "ship"}, {"*": "ship"}):
        assert labels_and_boxes(open_format(tmp_path, "yolo", CLASS_MAP=table))[0][0] == ["ship", "ship"]


BOX = [40.0, 15.0, 60.0, 45.0]
TURNED = [35.0, 20.0, 65.0, 40.0]  # by a quarter, about its centre
STUDIO = {
    "x": 40,
    "y": 25,
    "width": 20,
    "height": 50,
    "rectanglelabels": ["a"],
    "original_width": 100,
    "original_height": 60,
}
ODDITIES = {
    "a track id": ("yolo", {"val/labels/a.txt": "0 .5 .5 .2 .5 17"}, BOX),
    "keypoints": ("yolo", {"val/labels/a.txt": "0 .5 .5 .2 .5 .45 .3 .55 .7", "data.yaml": "names: [a]\nkpt_shape: [2, 2]"}, BOX),
    "keypoints with no kpt_shape": ("yolo", {"val/labels/a.txt": "0 .5 .5 .2 .5 .45 .3 2 .55 .7 2"}, BOX),
    "four corners": ("yolo", {"val/labels/a.txt": "0 .5 .25 .6 .5 .5 .75 .4 .5"}, BOX),
    "a name with spaces": ("kitti", {"val/labels/a.txt": "fire truck 0 0 0 40 15 60 45 1 1 1 1 1 1 1"}, BOX),
    "backwards": ("labelme", {"val/a.json": {"shapes": [{"label": "a", "shape_type": "rectangle", "points": [[60, 45], [40, 15]]}]}}, BOX),
    "a circle": ("labelme", {"val/a.json": {"shapes": [{"label": "a", "shape_type": "circle", "points": [[50, 30], [50, 40]]}]}}, [40, 20, 60, 40]),
    "turned": ("cvat", {"val/x.xml": '<annotations><image name="a.png"><box label="a" xtl="40" ytl="15" xbr="60" ybr="45" rotation="90"/></image></annotations>'}, TURNED),
    "Apple's keys": ("createml", {"val/x.json": [{"imagefilename": "a.png", "annotation": [{"label": "a", "coordinates": {"x": 50, "y": 30, "width": 20, "height": 30}}]}]}, BOX),
    "JSON-MIN": ("label_studio", {"val/x.json": [{"image": "/data/local-files/?d=my/a.png", "label": [STUDIO], "annotation_id": 1}]}, BOX),
    "turned about its corner": ("label_studio", {"val/x.json": [{"image": "a.png", "label": [STUDIO | {"rotation": 90}]}]}, [10, 15, 40, 35]),
    "Open Images": ("box_csv", {"val/x.csv": "ImageID,Source,LabelName,XMin,XMax,YMin,YMax\na,x,/m/0,0.4,0.6,0.25,0.75"}, BOX),
    "a spreadsheet's": ("box_csv", {"val/x.csv": "Boxes\r\nfilename;class;xmin;ymin;xmax;ymax\r\na.png;a;40,0;15;60;45\r\n"}, BOX),
}  # fmt: skip


@pytest.mark.parametrize(("form", "files", "box"), ODDITIES.values(), ids=ODDITIES)
def test_a_tool_s_own_ways_give_the_right_box(tmp_path, form, files, box):
    (truth,) = open_format(one_image(tmp_path, files), form).truths()
    np.testing.assert_allclose(truth.boxes, [box], atol=1e-6)


def test_a_point_that_may_mark_thousands_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"x\.csv:2: .*may mark thousands"):
        open_format(
            one_image(tmp_path, {"val/x.csv": "filename;class;xmin;ymin;xmax;ymax\na.png;a;4,5;1;1.100;9"}), "box_csv"
        )


def test_long_rows_that_could_be_either_are_refused(tmp_path):
    with pytest.raises(UsageError, match="polygons, or boxes with keypoints"):
        open_format(one_image(tmp_path, {"val/labels/a.txt": "0 .5 .5 .2 .5 .42 .3 .58 .7 .5 .6"}), "yolo")


def test_each_folder_s_names_file_is_its_own(tmp_path):
    for split, names in (("train", "cat\ndog"), ("val", "dog\ncat")):
        write(tmp_path / split / "a.png", BLANK), write(tmp_path / split / "a.txt", "0 .5 .5 .2 .2")
        write(tmp_path / split / "classes.txt", names)
    assert [labels for labels, _ in labels_and_boxes(open_format(tmp_path, "yolo"))] == [["cat"], ["dog"]]


def test_names_that_differ_in_case_crowds_and_jfif(tmp_path):
    objects = [("Cat", [1, 1, 9, 9]), ("cat ", [1, 1, 9, 9]), *[("cat", [2, 2, 9, 9])] * 99]
    write_labelled(tmp_path, "voc", {"val": [(BLANK, objects)]})
    (tmp_path / "val/images/val000.png").unlink()
    write(tmp_path / "val/images/a.jpg", BLANK).rename(tmp_path / "val/images/val000.jfif")
    dataset = open_format(tmp_path, "voc")
    assert dataset.classes == ["Cat", "cat"] and len(dataset) == 1
    assert "--classes cat=Cat " in problems_text(dataset) and "more than 100 objects" in problems_text(dataset)


def test_a_coco_image_is_never_borrowed_from_another_split(tmp_path):
    write_two_splits(tmp_path, "coco")
    shutil.move(tmp_path / "valid/images/valid000.png", tmp_path / "train/images")
    with pytest.raises(UsageError, match=r"valid000\.png is missing from val"):
        open_format(tmp_path, "coco")


def test_an_earlier_run_inside_the_data_is_never_data(tmp_path):
    wanted = labels_and_boxes(open_format(write_labelled(tmp_path, "yolo", {"": scenes(4)}), "yolo"))
    main(["--mode", "check", "--data", str(tmp_path), "--output", str(tmp_path / "results")])
    assert (tmp_path / "results/check.jpg").exists() and labels_and_boxes(open_format(tmp_path, "yolo")) == wanted


LISTS = {
    "labels.csv": "My labels\nfile,category,label\nimages/0.png,x,cat\nimages/1.png,y,dog",
    "_classes.csv": "filename, cat, dog\nimages/0.png, 1, 0\nimages/1.png, 0, 1",
    "val.txt": "images/0.png cat\nimages/1.png dog",
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_of_classes(tmp_path, name):
    (
        write(tmp_path / "images/0.png", BLANK),
        write(tmp_path / "images/1.png", BLANK),
        write(tmp_path / name, LISTS[name]),
    )
    assert chosen(tmp_path) == "imagefolder"
    dataset = ImageFolderDataset(str(tmp_path), False, config(RESULTS_ROOT=tmp_path / "none"), "all")
    assert [truth.labels for truth in dataset.truths()] == [["cat"], ["dog"]]


def test_a_stray_list_loses_to_class_folders_and_train_may_be_a_class(tmp_path):
    write(write_classes(tmp_path, {"": 2}, ("car", "ship", "train")) / "notes.csv", "car/0.png,blurry\ncar/1.png,dark")
    dataset = ImageFolderDataset(str(tmp_path))
    assert dataset.classes == ["car", "ship", "train"] and "lists are not used" in problems_text(dataset)


@pytest.mark.parametrize("form", ["labelme", "cvat", "createml", "label_studio", "box_csv"])
def test_a_file_past_the_limit_is_refused_unread(tmp_path, form):
    path = min(path for path in write_two_splits(tmp_path, form).glob("train/**/*.*") if path.suffix != ".png")
    with path.open("ab") as file:
        file.write(b" " * 70_000)
        file.truncate(1_100_000_000)  # a hole, which takes no room
    with pytest.raises(UsageError, match="over the limit"):
        open_format(tmp_path, form)
