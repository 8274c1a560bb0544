"""The forms that classification data comes in."""

import gzip
import pickle
import shutil
import struct
from importlib.metadata import version

import numpy as np
import pytest
import scipy.io
import torch
from formats import write_labelled
from helpers import SHARED, config, needs_real_data, scenes, write, write_classes

from pipeline import UsageError
from pipeline.dataset.image_folder import ImageFolderDataset
from pipeline.dataset.mnist import MnistDataset
from pipeline.dataset.named import NAMES, NamedDataset
from pipeline.engine.loading import load_batches
from pipeline.engine.sampler import BatchPlan


def samples(root, split="val", **keys):
    cfg = config(INPUT_SIZE=[16, 24], **keys)
    dataset = ImageFolderDataset(str(root), False, cfg, split)
    batches = list(load_batches(dataset, [BatchPlan([index]) for index in range(len(dataset))], cfg.PIPELINE))
    return [(dataset.classes[labels[0]], images.numpy().tobytes()) for images, labels, _ in batches]


def other_forms(root, scratch):
    from tfrecord import TFRecordWriter

    files = sorted(path.relative_to(root) for path in root.glob("*/*/*.*"))
    yield shutil.make_archive(scratch / "zipped", "zip", root.parent, root.name)
    rows = [f"{file.parts[0]};{root / file};{file.parts[1]}" for file in files]
    yield write(scratch / "list.csv", "\ufeffMy photos\r\nSplit;File name;Label\r\n\r\n" + "\r\n".join(rows))
    (scratch / "shards").mkdir()
    for split in ("train", "val"):
        writer = TFRecordWriter(str(scratch / f"shards/{split}-00000-of-00001.tfrecord"))
        for file in (file for file in files if file.parts[0] == split):
            image, label = (root / file).read_bytes(), file.parts[1].encode()
            writer.write({"image/encoded": (image, "byte"), "image/class/text": (label, "byte")})
        writer.close()
    yield scratch / "shards"


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=needs_real_data)])
def test_zip_csv_and_tfrecord_give_the_folder_s_samples(tmp_path, real):
    root = SHARED / "trashnet" if real else write_classes(tmp_path / "data", {"train": 3, "val": 5})
    wanted = samples(root, NUM_WORKERS=0)
    assert len(wanted) == (508 if real else 15)
    for form in other_forms(root, tmp_path):
        assert samples(form, NUM_WORKERS=2) == wanted


def test_check_finds_the_same_image_twice(tmp_path):
    write_classes(tmp_path, {"train": 2, "val": 2})
    shutil.copy(tmp_path / "train/red/0.png", tmp_path / "val/blue/copy.png")
    (problem,) = ImageFolderDataset.inspect(str(tmp_path), config(), "pixels").survey.problems
    assert problem.message == "the same image as train/red/0.png, in both train and val and under two classes"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", b"PK\x03\x04 cut short", "not a whole zip"),
        ("a.csv", "file,label\ngone.jpg,a\nb.jpg", r"(?s)a.csv:2: there is no image.*a.csv:3: expected"),
        ("a.csv", "file,width,kind\na.jpg,640,cat", "a.csv:1: .*which column"),
        ("a.csv", "cat,dog,file\n1,0,a.jpg\n0,0\n1,1", r"(?s)a.csv:3: the row names no image.*a.csv:4: the row"),
        ("a.tfrecord", struct.pack("<Q", 2**60) + bytes(99), "cut short"),
    ],
)
def test_damaged_containers_are_refused(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        samples(write(tmp_path / name, content))


def test_a_no_break_space_makes_no_second_class(tmp_path):
    listing = write(write_classes(tmp_path, {"": 2}) / "val.csv", "red/0.png,a b\nred/1.png,a\xa0b\nblue/0.png,c")
    assert [label for label, _ in samples(listing)] == ["a b", "a b", "c"]


def test_a_run_s_folder_inside_the_data_is_no_class(tmp_path):
    write_classes(tmp_path, {"": 2})
    for file in ("red/log.txt", "results/log.txt", "results/predict/a.jpg"):
        write(tmp_path / file, PICTURE if file.endswith("jpg") else "")
    assert ImageFolderDataset(str(tmp_path)).classes == ["blue", "green", "red"]


def test_archive_limits(tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "a", "zip", write_classes(tmp_path / "data", {"val": 2}))
    for limit in ("MAX_MEMBER_BYTES", "MAX_MEMBERS"):
        monkeypatch.setattr(f"pipeline.data.folder.stores.{limit}", 5)
        with pytest.raises(UsageError, match=r"over the limit|more than 5 members"):
            samples(archive)


def test_detection_data_is_refused_with_the_config_that_fits(tmp_path):
    with pytest.raises(UsageError, match=r"use --cfg yolo\.yml"):
        samples(write_labelled(tmp_path, "yolo", {"train": scenes(2), "val": scenes(2)}))


def test_idx_files_gzipped_or_not(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 4, 6), np.uint8)
    files = {"images-idx3-ubyte": struct.pack(">4I", 0x803, 3, 4, 6) + images.tobytes()}
    files["labels-idx1-ubyte"] = struct.pack(">2I", 0x801, 3) + bytes([10, 2, 10])
    for name, data in files.items():
        write(tmp_path / f"train-{name}", data), write(tmp_path / f"t10k-{name}.gz", gzip.compress(data))
    dataset = MnistDataset(str(tmp_path), False, config(INPUT_SIZE=[4, 6]))
    assert (dataset.classes, dataset.targets.tolist(), dataset.truth(0).file) == (["2", "10"], [1, 0, 1], "test/0")
    torch.testing.assert_close(dataset[1][0], torch.from_numpy(images[1] / 255).float().expand(3, 4, 6))
    write(tmp_path / "train-images-idx3-ubyte", files["images-idx3-ubyte"][:-5])
    with pytest.raises(UsageError, match="not a whole IDX"):
        MnistDataset(str(tmp_path))


def mat(**arrays):
    return lambda path: scipy.io.savemat(path, arrays)


def cifar(**labels):
    return pickle.dumps({"data": np.zeros((1, 3072), np.uint8), **labels})


PICTURE = np.zeros((8, 12, 3), np.uint8)
CARS = np.array([("1.jpg", 2), ("2.jpg", 1)], [("fname", "O"), ("class", "O")])
# For each dataset: its files, and the readable name of its first sample's class.
MINIATURES = {
    "imagenet": ({"imagenet/val/n01443537/a.JPEG": PICTURE}, "goldfish"),
    "dtd": ({"dtd/dtd/labels/test1.txt": "dotted/a.jpg\n", "dtd/dtd/images/dotted/a.jpg": PICTURE}, "dotted"),
    "flowers": (
        {"flowers-102/setid.mat": mat(tstid=[1, 2]), "flowers-102/imagelabels.mat": mat(labels=[1, 2])}
        | {f"flowers-102/jpg/image_0000{n}.jpg": PICTURE for n in (1, 2)},
        "pink primrose",
    ),
    "cifar10": (
        {"cifar-10-batches-py/test_batch": cifar(labels=[1])}
        | {"cifar-10-batches-py/batches.meta": pickle.dumps({"label_names": ["airplane", "automobile"]})},
        "automobile",
    ),
    "cifar100": (
        {"cifar-100-python/test": cifar(fine_labels=[1])}
        | {"cifar-100-python/meta": pickle.dumps({"fine_label_names": ["apple", "aquarium_fish"]})},
        "aquarium fish",
    ),
    "car": (
        {"stanford_cars/devkit/cars_meta.mat": mat(class_names=np.array(["Audi TT", "BMW M3"], "O"))}
        | {"stanford_cars/cars_test_annos_withlabels.mat": mat(annotations=CARS)}
        | {f"stanford_cars/cars_test/{n}.jpg": PICTURE for n in (1, 2)},
        "BMW M3",
    ),
    "pet": (
        {
            "oxford-iiit-pet/annotations/test.txt": "shiba_inu_1 1 2 1\n",
            "oxford-iiit-pet/images/shiba_inu_1.jpg": PICTURE,
        },
        "Shiba Inu",
    ),
    "caltech": (
        {
            f"caltech101/101_ObjectCategories/{name}/image_0001.jpg": PICTURE
            for name in ("BACKGROUND_Google", "sea_horse")
        },
        "sea horse",
    ),
    "aircraft": (
        {"fgvc-aircraft-2013b/data/variants.txt": "A300\nDC 10\n", "fgvc-aircraft-2013b/data/images/1.jpg": PICTURE}
        | {"fgvc-aircraft-2013b/data/images_variant_test.txt": "1 DC 10\n"},
        "DC 10",
    ),
    "food": (
        {"food-101/meta/test.json": '{"apple_pie": ["apple_pie/1"]}', "food-101/images/apple_pie/1.jpg": PICTURE},
        "apple pie",
    ),
    "sun": (
        {"SUN397/ClassName.txt": "/c/church/indoor\n", "SUN397/c/church/indoor/sun_a.jpg": PICTURE},
        "indoor church",
    ),
    "sat": ({"eurosat/2750/AnnualCrop/a.jpg": PICTURE}, "annual crop"),
}


@pytest.mark.parametrize("name", NAMES)
def test_each_named_dataset_in_its_real_layout(tmp_path, monkeypatch, name):
    with pytest.raises(UsageError, match="is not under"):
        NamedDataset(str(tmp_path), False, config(), name)
    assert not list(tmp_path.iterdir())
    for module in ("cifar", "flowers102"):  # a miniature can't have the real files' checksums
        monkeypatch.setattr(f"torchvision.datasets.{module}.check_integrity", lambda *_: True)
    files, label = MINIATURES[name]
    for file, content in files.items():
        content(write(tmp_path / file, b"")) if callable(content) else write(tmp_path / file, content)
    if name == "flowers" and version("torchvision").startswith("0.21."):
        with pytest.raises(UsageError, match="doesn't name the classes of flowers; upgrade"):
            NamedDataset(str(tmp_path), False, config(), name)
        return
    dataset = NamedDataset(str(tmp_path), False, config(INPUT_SIZE=[8, 8]), name)
    image, number, _ = dataset[0]
    assert (image.shape, dataset.classes[number]) == ((3, 8, 8), label)
    assert len(set(dataset.classes)) == len(dataset.classes)
