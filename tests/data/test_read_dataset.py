"""read_dataset gives a user's own task what the built-in ones read."""

import json
import pickle
import shutil

import cv2
import numpy as np
import pytest
import torch
from formats import UPRIGHT, mask_of, write_labelled, write_masks, write_poses
from helpers import COLOURS, config, read_json, scenes, write, write_classes
from parts import write_parts
from PIL import Image
from rods import rods, write_rods

from pipeline import MissingSplitError, Pipeline, UsageError, read_dataset
from pipeline.dataset.upright_boxes import BoxDataset


@pytest.mark.parametrize("form", [*UPRIGHT, "dota"])
def test_every_format_gives_the_boxes_that_were_written_and_its_folder_stays_as_it_is(tmp_path, form):
    root = write_labelled(tmp_path, form, {"train": scenes(3), "val": scenes(2, seed=1)})
    before = sorted(root.rglob("*"))
    photos = read_dataset(root, "valid")
    assert sorted(photos.classes) == list(COLOURS)
    assert {name: len(split) for name, split in photos.splits.items()} == {"train": 3, "val": 2}
    for photo, (image, objects) in zip(photos, scenes(2, seed=1), strict=True):
        assert [photos.classes[n] for n in photo.class_ids] == photo.labels == [name for name, _ in objects]
        assert photo.boxes == pytest.approx(np.array([box for _, box in objects]), abs=0.01)
        assert np.array_equal(photo.read(), image) and photo.size == (60, 100)
        assert np.array_equal(photo.object_masks.any(0), mask_of(image, objects) > 0)
        assert [len(polygons) for polygons in photo.polygons] == [form == "dota"] * 2
    assert pickle.loads(pickle.dumps(photos)).files() == photos.files()  # as a spawned loader worker gets them
    assert len(read_dataset(root)) == 5 and photos[1:].files() == [photos[-1].file]
    assert sorted(root.rglob("*")) == before


def test_rotated_boxes_stay_as_drawn_until_a_task_converts_them(tmp_path):
    root = write_rods(tmp_path, {"train": 3, "val": 1})
    ((_, objects),) = rods(1, seed=3)
    (photo,), drawn = read_dataset(root, "val"), np.array([corners for _, corners in objects])
    assert photo.corners == pytest.approx(drawn, abs=0.01)
    assert np.array(photo.polygons)[:, 0] == pytest.approx(drawn, abs=0.01)
    assert read_dataset(root, "val", task="boxes")[0].polygons == [[], []]
    assert np.array_equal(read_dataset(root, "val", task="masks")[0].mask > 0, photo.object_masks.any(0))


def test_one_object_keeps_its_polygon_and_its_keypoints_and_a_painted_mask_is_traced(tmp_path):
    painted = {"size": [60, 100], "counts": [605, 10, 50, 10, 5325]}  # columns 10 and 11, rows 5 to 14
    rows = [
        {"bbox": [1, 2, 30, 20], "segmentation": [[1, 2, 31, 2, 1, 22]], "keypoints": [5, 6, 2, 0, 0, 0]},
        {"bbox": [10, 5, 2, 10], "segmentation": painted},
    ]
    for split in ("train", "val"):
        write(tmp_path / split / "a.png", np.zeros((60, 100, 3), np.uint8))
        tables = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": 1, "name": "fish", "keypoints": ["eye", "tail"]}],
            "annotations": [row | {"id": n, "image_id": 1, "category_id": 1} for n, row in enumerate(rows)],
        }
        write(tmp_path / split / "_annotations.coco.json", json.dumps(tables))
    (photo,) = photos = read_dataset(tmp_path, "val")
    assert photos.keypoint_names == ["eye", "tail"] and photo.keypoints[0].tolist() == [[5, 6, 2], [0, 0, 0]]
    assert photo.polygons[0][0].tolist() == [[1, 2], [31, 2], [1, 22]]
    assert photo.object_masks[1].sum() == photo.object_masks[1, 5:15, 10:12].sum() == 20
    assert cv2.contourArea(photo.polygons[1][0].astype(np.float32)) == 20


def test_shares_become_the_pixels_of_the_upright_photo(tmp_path):
    root = write_poses(tmp_path, {"train": 2, "val": 1})
    ((image, objects),) = scenes(1, seed=1)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(root / "val/images/val000.png", exif=exif)
    (photo,) = read_dataset(root, "val")
    assert np.array_equal(photo.read(), image)
    assert photo.keypoints[:, 0, :2] == pytest.approx(np.array([box[:2] for _, box in objects]), abs=0.01)


def test_masks_classes_and_parts(tmp_path):
    (photo,) = read_dataset(write_masks(tmp_path / "masks", {"train": 2, "val": 1}), "val")
    assert np.array_equal(photo.mask[1:], mask_of(*next(scenes(1, seed=1)))[1:]) and photo.boxes.shape == (0, 4)
    classes = write_classes(tmp_path / "classes", {"train": 2, "val": 1})
    for root in (classes, shutil.make_archive(classes, "zip", classes)):
        photos = read_dataset(root, "val")
        assert [photo.labels for photo in photos] == [[name] for name in COLOURS]
        assert np.array_equal(photos[0].read(), cv2.imread(str(classes / "val/blue/0.png"))[..., ::-1])
    parts = read_dataset(write_parts(tmp_path / "parts", good=5), "test")
    assert {(photo.labels[0], photo.mask is not None) for photo in parts} == {("good", False), ("defect", True)}


def test_regions_to_ignore_are_no_objects_and_the_config_maps_the_classes(tmp_path):
    image, _ = next(scenes(1))
    objects = [("Van", [1, 2, 30, 40]), ("DontCare", [50, 5, 60, 9]), ("Tram", [60, 10, 90, 50])]
    root = write_labelled(tmp_path, "kitti", {"train": [(image, objects)], "val": [(image, objects)]})
    for keys in ({"opts": {"DATA.CLASS_MAP": {"Van": "Car"}, "DATA.CLASSES": ["Car"]}},
                 {"cfg": config(CLASS_MAP={"Van": "Car", "Tram": None})}):  # fmt: skip
        (photo,) = read_dataset(root, "val", **keys)
        assert (photo.labels, photo.boxes.tolist()) == (["Car"], [[1, 2, 30, 40]])
        assert photo.ignored_regions.tolist() == [[50, 5, 60, 9]]


def test_the_made_split_is_the_built_in_task_s_whatever_lies_in_the_working_directory(tmp_path, monkeypatch):
    root = write_labelled(tmp_path / "data", "voc", {"": scenes(20)})
    keys = {"SEED": 3, "VAL_FRACTION": 0.4, "GROUP": r"(\d\d)\d\.png|(x)"}
    for cfg in (config(), config(**keys)):
        assert read_dataset(root, "val", cfg=cfg).files() == BoxDataset(root, False, cfg, "val").files()
    assert len(set(read_dataset(root, cfg=cfg).groups)) == 2
    wanted = read_dataset(root, "val", cfg=config()).files()
    write(tmp_path / "results/split.json", "damaged")
    monkeypatch.chdir(tmp_path)
    assert read_dataset(root, "val").files() == wanted


def test_faults_and_doubts_are_refused_with_the_way_on(tmp_path):
    root = write_labelled(tmp_path, "voc", {"train": scenes(2), "val": scenes(1)})
    with pytest.raises(MissingSplitError, match="it has train, val"):
        read_dataset(root, "test")
    with pytest.raises(UsageError, match="did you mean boxes"):
        read_dataset(root, task="box")
    write_labelled(root, "coco", {"train": scenes(2), "val": scenes(1)})
    with pytest.raises(UsageError, match=r"DATA\.FORMAT=voc .*DATA\.FORMAT=coco "):
        read_dataset(root)
    write(next(root.rglob("val000.xml")), "<annotation>\n<object>")
    assert len(read_dataset(root, opts=["DATA.FORMAT=coco"])) == 3
    with pytest.raises(UsageError, match=r"val000\.xml:2"):
        read_dataset(root, opts=["DATA.FORMAT=voc"])


def test_an_error_in_a_mapped_function_does_not_end_the_photos_in_silence(tmp_path):
    photos = read_dataset(write_labelled(tmp_path, "voc", {"train": scenes(2), "val": scenes(1)}))
    assert list(photos.map(lambda photo: photo.labels).map(len)) == [2, 2, 2]
    with pytest.raises(IndexError):
        list(photos.map(lambda photo: photo.labels[2]))


LOADERS = """
import torch
from pipeline import read_dataset

def to_sample(photo):
    return torch.ones(1), photo.file

def mapped(root, train, split, cfg):
    return read_dataset(root, split, cfg=cfg).map(to_sample)

class Wrapped:
    def __init__(self, root, train, split, cfg):
        self.photos = read_dataset(root, split, cfg=cfg)
    def __len__(self):
        return len(self.photos)
    def __getitem__(self, index):
        return to_sample(self.photos[index])
"""


class Recorder(Pipeline):
    def build_model(self):
        self.trained, self.tested = set(), set()
        return torch.nn.Linear(1, 1)

    def loss(self, data, output):
        self.trained.update(data[1])
        self.add_loss("size", output.square())

    def eval_step(self, data, output):
        self.tested.update(data[1])
        self.add_eval({"files": data[1]})

    def eval(self):
        self.add_metric("batches", len(self.eval_table()))


@pytest.fixture
def recorder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "dataset/masks.py", LOADERS)  # a built-in script's name, which the reader must not mind

    def build(loader, *opts):
        keys = ["DATA.SCRIPT=masks", f"DATA.LOADER={loader}", "DATA.NUM_WORKERS=0", "DEPLOY.AFTER_TRAIN=false"]
        return Recorder.from_config({}, [*keys, "TRAIN.WRITERS=[]", *opts], data="data", epochs=1)

    return build


@pytest.mark.parametrize("loader", ["mapped", "Wrapped"])
def test_a_run_keeps_its_made_split_under_another_seed(tmp_path, recorder, loader):
    write_masks(tmp_path / "data", {"": 15})
    (first := recorder(loader, "SEED=5")).train()
    saved = read_json("results/split.json")
    assert (first.trained, first.tested) == (set(saved["train"]), set(saved["val"]))
    (later := recorder(loader)).test()
    assert later.tested == first.tested != set(read_dataset("data", "val").files())


@pytest.mark.parametrize("held_out", ["val", "test"])
def test_one_held_out_split_serves_a_run_as_both(tmp_path, recorder, held_out):
    write_labelled(tmp_path / "data", "yolo", {"train": scenes(3), held_out: scenes(1)})
    (task := recorder("mapped", "TRAIN.EVAL_INTERVAL=1")).train()
    assert task.tested == {f"{held_out}/images/{held_out}000.png"} and len(task.trained) == 3
