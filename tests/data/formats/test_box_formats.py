"""Label files as users bring them."""

import json
import shutil

import numpy as np
import pytest
from dataset_helpers import BLANK, BOX_FORMATS, labels_and_boxes, open_format, problems_text, write_two_splits
from formats import write_labelled
from helpers import SHARED, needs_real_data, read_json, write
from hypothesis import given
from hypothesis import strategies as st

from pipeline import MissingSplitError, UsageError


def label_file(root):
    return sorted(path for path in (root / "train").rglob("*.*") if path.suffix != ".png")[0]


@st.composite
def boxes(draw):
    x, y = draw(st.floats(0, 90)), draw(st.floats(0, 50))
    return draw(st.sampled_from("abc")), [x, y, draw(st.floats(x + 1, 100)), draw(st.floats(y + 1, 60))]


@pytest.mark.parametrize("form", BOX_FORMATS)
@given(images=st.lists(st.lists(boxes(), max_size=3), max_size=2))
def test_boxes_are_read_back(tmp_path_factory, form, images):
    images = [[("a", [1, 2, 30, 40])], *images]
    root = write_labelled(tmp_path_factory.mktemp(form), form, {"val": [(BLANK, objects) for objects in images]})
    for truth, objects in zip(open_format(root, form).truths(), images, strict=True):
        assert (truth.labels, truth.size) == ([name for name, _ in objects], (60, 100))
        np.testing.assert_allclose(truth.boxes, np.reshape([box for _, box in objects], (-1, 4)), atol=1e-6)


@pytest.mark.parametrize("form", BOX_FORMATS)
@given(
    at=st.floats(0, 1), cut=st.integers(0, 9), junk=st.binary(max_size=4) | st.sampled_from([b"null", b"[]", b"1e999"])
)
def test_a_damaged_file_never_gives_a_traceback(tmp_path_factory, form, at, cut, junk):
    path = label_file(root := write_two_splits(tmp_path_factory.mktemp(form), form))
    data = path.read_bytes()
    path.write_bytes(data[: int(at * len(data))] + junk + data[int(at * len(data)) + cut :])
    try:
        assert all(np.isfinite(truth.boxes).all() for truth in open_format(root, form).truths())
    except UsageError as error:
        assert str(root) in str(error)


@pytest.mark.parametrize("form", BOX_FORMATS)
def test_files_as_people_save_them_read_as_clean_ones(tmp_path, form):
    wanted = labels_and_boxes(open_format(write_two_splits(tmp_path, form), form))
    for path in [path for path in tmp_path.rglob("*.*") if path.suffix != ".png"]:
        text = path.read_text().replace(" ", "\t" if path.suffix == ".txt" else " ")
        write(path, "\ufeff" + text.rstrip().replace("\n", "  \r\n\r\n"))
    for junk in (".DS_Store", "._train000.png", "._train000.txt", "Thumbs.db", ".ipynb_checkpoints/train000.xml"):
        for folder in ("images", "labels"):
            write(tmp_path / "train" / folder / junk, b"\0junk")
    write(tmp_path / "train/labels/classes.txt", "blue\ngreen\nred\n")
    dataset = open_format(tmp_path, form)
    assert (labels_and_boxes(dataset), problems_text(dataset)) == (wanted, "")
    assert [len(dataset.view(split, False)) for split in ("train", "val")] == [3, 2]


@pytest.mark.parametrize("form", BOX_FORMATS)
def test_background_stays_flat_boxes_go_and_long_ones_are_clipped(tmp_path, form):
    objects = [("a", [5, 5, 5, 20]), ("a", [-10, 30, 50, 70])]
    dataset = open_format(write_labelled(tmp_path, form, {"val": [(BLANK, objects), (BLANK, [])]}), form)
    assert labels_and_boxes(dataset) == [(["a"], [[0, 30, 50, 60]]), ([], [])]
    assert "no area" in problems_text(dataset) and "clipped" in problems_text(dataset)
    assert dataset.collate_fn([dataset[1]])[1].shape[::2] == (1, 5)


@pytest.mark.parametrize(
    ("form", "text", "message"),
    [
        ("kitti", "\nCar 0 0 0 1 2 3", "txt:2: .*15 or 16 columns"),
        ("kitti", "Car 0 0 0 1,5 2 30 40 1 1 1 1 1 1 1", "not a comma"),
        ("kitti", "Car 0 0 0 nan 2 30 40 1 1 1 1 1 1 1", "finite"),
        ("yolo", "0 0.5 0.5 0.1", "4 columns"),
        ("yolo", "0 50 30 20 20", "look like pixels"),
        ("yolo", "3 0.5 0.5 0.1 0.1\n0.5 0.5 0.5 0.1 0.1", r"(?s)2 problems.*txt:1: class id 3.*txt:2"),
        ("voc", "<annotation>\n<object></annotation>", "xml:2: broken XML"),
        ("voc", "<annotation>\n\n<object><name>a</name><bndbox/></object></annotation>", "xml:3: .*no xmin"),
        ("voc", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
        ("voc", "<annotation>" + " " * 10_000_000, "limit of 10 MB"),
        ("coco", '{"images": [\n}', "json:2: broken JSON"),
        ("coco", "[" * 100_000, "nested too deeply"),
    ],
    ids=range(12),
)
def test_faults_are_refused_with_file_line_and_cause(tmp_path, form, text, message):
    write(label_file(write_two_splits(tmp_path, form)), text)
    with pytest.raises(UsageError, match=message):
        open_format(tmp_path, form)


@pytest.mark.parametrize(("form", "reader"), [(a, b) for a in BOX_FORMATS for b in BOX_FORMATS if a != b])
def test_another_format_is_refused_with_the_config_that_fits(tmp_path, form, reader):
    with pytest.raises(UsageError, match=f"use --cfg {form}.yml"):
        open_format(write_two_splits(tmp_path, form), reader)


def test_kitti_s_own_layout(tmp_path):
    row = " 0.1 2 0 10 10 30 40 1 1 1 1 1 1 1"
    for stem, size in (("000000", 60), ("000001", 70)):
        write(tmp_path / f"training/label_2/{stem}.txt", f"car{row} 0.9\nDontCare{row}")
        write(tmp_path / f"training/calib/{stem}.txt", "P0: 1 2 3")
        for folder in ("training/image_2", "training/image_3", "testing/image_2"):
            write(tmp_path / folder / f"{stem}.jpg", np.zeros((size, 100, 3), np.uint8))
    write(tmp_path / "training/label_2/orphan.txt", "")
    for split, stems in (("train", "000000"), ("val", "000001"), ("test", "000000\n000001")):
        write(tmp_path / f"ImageSets/{split}.txt", stems)
    dataset = open_format(tmp_path, "kitti", "val")
    truth = dataset.truth(0)
    assert (truth.file, truth.size, dataset.classes) == ("training/image_2/000001.jpg", (70, 100), ["Car"])
    assert dataset[0][1][:, 0].tolist() == [0, -2] and truth.details["occlusion"][0] == 2
    assert "1 label files have no image" in problems_text(dataset)
    with pytest.raises(MissingSplitError):
        dataset.view("test", False)


def test_voc_oddities(tmp_path):
    box = "<bndbox><xmin>{}</xmin><ymin>0</ymin><xmax>30.5</xmax><ymax>40</ymax></bndbox>"
    write(tmp_path / "val/é.v2.JPG", BLANK)
    write(
        tmp_path / "val/é.v2.xml",
        "<annotation><filename>x.jpg</filename><size><width>9</width><height>9</height></size><object><name>a</name>"
        f"<part><name>hand</name>{box.format(9)}</part>{box.format(0)}</object>"
        f"<object><name>a</name><difficult>1</difficult>{box.format(2)}</object></annotation>",
    )
    dataset = open_format(tmp_path, "voc")
    assert labels_and_boxes(dataset) == [(["a", "a"], [[0, 0, 30.5, 40], [2, 0, 30.5, 40]])]
    assert dataset.truth(0).ignored.tolist() == [False, True] and "states 9x9" in problems_text(dataset)


def test_coco_s_own_layout_with_huge_ids_and_an_unlabelled_test_split(tmp_path):
    for split in ("train2017", "val2017", "test2017"):
        write(tmp_path / split / "a.jpg", BLANK)
        rows = [{"id": 0, "image_id": 2**40, "category_id": 2**35, "bbox": [1, 2, 3, 4], "iscrowd": 1}]
        tables = {"images": [{"id": 2**40, "file_name": "a.jpg"}], "categories": [{"id": 2**35, "name": "cat"}]}
        write(
            tmp_path / f"annotations/instances_{split}.json",
            json.dumps(tables | {"annotations": rows * ("test" not in split)}),
        )
    dataset = open_format(tmp_path, "coco", "val")
    truth = dataset.truth(0)
    assert (truth.file, truth.image_id, truth.ignored.tolist()) == ("val2017/a.jpg", 2**40, [True])
    assert list(dataset.survey.splits) == ["train", "val"]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "names: [no, 007]\ntrain: ../a/images\nval: ../b/images\ntest: ../gone/images"},
        {"data.yaml": "path: /their/machine\nnames: {1: '007', 0: 'no'}\ntrain: a/images\nvalid: [b]"},
        {
            "data.yaml": "names: [no, 007]\ntrain: t.txt\nval: v.txt",
            "t.txt": "./a/images/x.png",
            "v.txt": "b\\images\\x.png",
        },
        {"obj.names": "no\n007\n", "train.txt": "data/a/images/x.png", "valid.txt": "b/images/x.png"},
    ],
)
def test_yolo_settings(tmp_path, files):
    for name, text in {**files, "a/labels/x.txt": "1 .5 .5 1 1", "b/labels/x.txt": "0.0 .1 .5 .3 .1 .5 1"}.items():
        write(tmp_path / name, text)
    write(tmp_path / "a/images/x.png", BLANK), write(tmp_path / "b/images/x.png", BLANK)
    dataset = open_format(tmp_path, "yolo", "val")
    assert (dataset.classes, labels_and_boxes(dataset)) == (["no", "007"], [(["no"], [[10, 6, 50, 60]])])
    assert "val has classes that training lacks: no" in problems_text(dataset)


def test_yolo_images_without_labels(tmp_path):
    label_file(write_two_splits(tmp_path, "yolo")).unlink()
    dataset = open_format(tmp_path, "yolo")
    assert labels_and_boxes(dataset)[0] == ([], []) and "1 images have no label file" in problems_text(dataset)
    for folder in tmp_path.glob("*/labels"):
        shutil.rmtree(folder)
    with pytest.raises(UsageError, match=r"no image in .* has a YOLO label"):
        open_format(tmp_path, "yolo")


@needs_real_data
def test_the_forms_of_voc100_agree(tmp_path):
    def ordered(dataset):
        return {t.file[-15:]: sorted(zip(t.labels, t.boxes.tolist(), strict=True)) for t in dataset.truths()}

    root = SHARED / "voc100"
    wanted = ordered(open_format(root, "voc"))
    assert sum(map(len, wanted.values())) == 273
    for form, keys in (("yolo", {}), ("coco", {"TRAIN_SPLIT": "default"}), ("coco", {"TRAIN_SPLIT": "v2"})):
        found = ordered(open_format(root, form, **keys))
        assert found.keys() == wanted.keys()
        for file, objects in wanted.items():
            assert [name for name, _ in found[file]] == [name for name, _ in objects]
            np.testing.assert_allclose([box for _, box in found[file]], [box for _, box in objects], atol=1.01)


@needs_real_data
def test_check_on_bccd(tmp_path):
    from pipeline.tasks import Detection

    Detection.from_config("voc.yml", data=SHARED / "bccd", output=tmp_path).check()
    found = read_json(tmp_path / "check.json")
    assert [found["splits"][name]["images"] for name in ("train", "val", "test")] == [205, 87, 72]
    assert sum(split["boxes"] for split in found["splits"].values()) == 4886
    assert len([problem for problem in found["problems"] if "no area" in problem["message"] and problem["line"]]) == 2
