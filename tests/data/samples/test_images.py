"""Image files, augmentation and the cache."""

import io
import os

import numpy as np
import pytest
import torch
from formats import write_labelled
from helpers import COLOURS, config, scenes, write, write_classes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from pipeline import Preprocess, UsageError, read_image
from pipeline.dataset.image_folder import ImageFolderDataset
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.deploy.infer import decode
from pipeline.engine.loading import load_batches
from pipeline.engine.sampler import BatchPlan, Position, TrainSampler
from pipeline.imaging.images import read_image_size
from pipeline.run.world import World

STILL = {"FLIP": 0.0, "COLOR": 0.0, "SCALE": 0.0, "SHIFT": 0.0, "MIN_AREA": 1.0}


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "JPG"), ("P", "png"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "jpeg"), ("CMYK", "tif"), ("I;16", "png"),
     ("I;16", "tif"), ("RGB", "bmp"), ("RGB", "webp")],
)  # fmt: skip
def test_every_kind_of_image_is_read_as_rgb(tmp_path, mode, suffix):
    colour = (102, 102, 102) if mode[0] in "LI" else (204, 102, 51)
    image = Image.new(mode, (30, 20), 102 * 257) if mode == "I;16" else Image.new("RGB", (30, 20), colour).convert(mode)
    image.save(path := tmp_path / f"é.1.{suffix}")
    assert read_image(path).shape == (*read_image_size(path, 1), 3) == (20, 30, 3)
    np.testing.assert_allclose(read_image(path)[10, 15], colour, atol=4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_exif_rotation_is_applied_to_pixels_and_size(tmp_path, suffix, orientation):
    pixels, exif = np.zeros((32, 48, 3), np.uint8), Image.Exif()
    pixels[:16, :16], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(path := tmp_path / f"a.{suffix}", exif=exif)
    if suffix == "webp" and read_image(path)[0, 0, 0] > 128 and read_image(path).shape[0] == 32:  # an old OpenCV
        with pytest.raises(ValueError, match="can't apply a WebP file's rotation"):
            read_image_size(path, 1)
        return
    wanted = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert read_image_size(path, 1) == wanted.shape[:2] == ((32, 48) if orientation == 3 else (48, 32))
    assert np.abs(read_image(path).astype(int) - wanted).mean() < 2


def jpeg():
    Image.fromarray(next(scenes(1))[0]).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.HEIC", b"\0\0\0\x18ftypheic....", "convert them to JPEG"),
        ("a.jpg", b"", "empty"),
        ("a.jpg", b"not an image", "corrupt"),
        ("a.jpg", jpeg()[:-400], "corrupt"),
        ("a.png", np.zeros((300, 400, 3), np.uint8), "400x300 is over 0.1 megapixels"),
    ],
    ids=range(5),
)
def test_a_bad_image_is_refused_by_name_or_skipped(tmp_path, name, content, message):
    write(write_classes(tmp_path, {"val": 2}) / "val/red" / name, content)
    with pytest.raises(UsageError, match=f"{name}: .*{message}"):
        ImageFolderDataset(str(tmp_path), False, config(MAX_MEGAPIXELS=0.1))
    dataset = ImageFolderDataset(str(tmp_path), False, config(MAX_MEGAPIXELS=0.1, SKIP_CORRUPT=True))
    assert len(dataset) == 6 and "1 unreadable" in dataset.survey.problems[0].message


def test_a_jpeg_with_data_after_its_end_is_whole():
    assert read_image_size(jpeg() + b"a motion photo's video", 1) == (60, 100)


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    splits = {"train": [*scenes(2, size=(70, 150)), *scenes(2, size=(130, 90))], "val": scenes(1)}
    return write_labelled(tmp_path_factory.mktemp("painted"), "voc", splits)


def detection(root, train=True, **keys):
    return BoxDataset(str(root), train, config(INPUT_SIZE=[96, 128], **keys), "train")


@given(seed=st.integers(0, 10**6), index=st.integers(0, 3), train=st.booleans())
def test_a_box_follows_its_rectangle_through_every_augmentation(painted, seed, index, train):
    dataset = detection(painted, train, MOSAIC=0.5, FLIP_VERTICAL=0.5, SCALE=0.6, SHIFT=0.3, COLOR=0.1, JPEG=0.0)
    np.random.seed(seed)
    image, targets = dataset[index][:2]
    pixels = dataset.preprocess.denormalize(image).astype(int)
    colours, covered = pixels.max(2) - pixels.min(2) > 100, np.zeros((96, 128), bool)
    for label, x1, y1, x2, y2 in targets.round().int().tolist():
        covered[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
        inner = np.s_[y1 + 1 : max(y2 - 1, 0), x1 + 1 : max(x2 - 1, 0)]
        assert colours[inner].all()
        assert label < 0 or (pixels[inner].argmax(2) == np.argmax(COLOURS[dataset.classes[label]])).all()
    assert (colours & ~covered).sum() <= 96  # a sliver under a pixel wide has no box


@given(
    height=st.integers(40, 3000), width=st.integers(40, 3000), resize=st.sampled_from(["letterbox", "crop", "stretch"])
)
def test_a_box_comes_back_through_letterboxing(height, width, resize):
    preprocess, box = Preprocess((64, 96), resize), np.array([0.2 * width, 0.3 * height, 0.9 * width, 0.6 * height])
    level = np.full((5, 8, 12), -20.0)
    level[:, 2, 3] = [*((preprocess.to_input(box, (height, width)) / 8 - [3.5, 2.5] * 2) * [-1, -1, 1, 1]), 0]
    post = {"task": "detection", "classes": ["a"], "strides": [8], "score_threshold": 0.1, "nms_iou": 0.5}
    answer = decode([level], (height, width), preprocess.spec, post | {"max_candidates": 9, "max_detections": 9})
    np.testing.assert_allclose(answer["boxes"], [box], atol=1e-6)
    np.testing.assert_allclose(preprocess.from_input(preprocess.to_input(box, (height, width)), (height, width)), box)


@pytest.mark.parametrize("key", ["FLIP", "FLIP_VERTICAL", "COLOR", "SCALE", "SHIFT", "MOSAIC", "BLUR", "JPEG"])
def test_each_augmentation_changes_the_sample(tmp_path, key):
    write_labelled(tmp_path, "voc", {"train": scenes(2, size=(96, 128)), "val": scenes(1)})
    plain = detection(tmp_path, False)[0][0]
    np.random.seed(0)
    assert torch.equal(detection(tmp_path, **STILL)[0][0], plain)
    dataset = detection(tmp_path, **STILL | {key: 0.5 if key in ("COLOR", "SCALE", "SHIFT") else 1.0}, CALM_FINISH=0.3)
    assert not torch.equal(dataset[0][0], plain)
    dataset.set_progress(0.7)
    assert torch.equal(dataset[0][0], plain) == (key == "MOSAIC")


@pytest.mark.parametrize("key", ["MIXUP", "CUTMIX"])
def test_mixed_targets_are_the_shares_of_the_mixed_pixels(tmp_path, key):
    dataset = ImageFolderDataset(str(write_classes(tmp_path, {"train": 1, "val": 1})), True, config(**{key: 4.0}))
    np.random.seed(0)
    images, targets = dataset.collate_fn([(torch.full((3, 10, 20), float(label)), label) for label in (0, 1, 2)])
    torch.testing.assert_close(images.mean((1, 2, 3)), targets @ torch.tensor([0.0, 1, 2]))
    assert targets.max() < 1


def test_crop_keys(tmp_path):
    def sample(train, **keys):
        np.random.seed(0)
        return ImageFolderDataset(str(tmp_path), train, config(INPUT_SIZE=[12, 18], **STILL | keys), "train")[0][0]

    write_classes(tmp_path, {"train": 1, "val": 1})
    assert torch.equal(sample(True), sample(False))
    assert not torch.equal(sample(True, MIN_AREA=0.2), sample(False))
    original = torch.from_numpy(read_image(tmp_path / "train/blue/0.png")).permute(2, 0, 1) / 255
    torch.testing.assert_close(sample(False, CROP=0.5), original[:, 6:18, 9:27])
    assert torch.equal(sample(False, CROP=0.5, RESIZE="stretch"), sample(False))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_cache_is_shared_limited_and_never_stale(tmp_path, monkeypatch, method):
    write_labelled(tmp_path, "voc", {"train": scenes(3), "val": scenes(1)})
    cfg = config(INPUT_SIZE=[320, 480], CACHE_MB=1, WORKER_START=method)
    dataset, reads = BoxDataset(str(tmp_path), False, cfg, "train"), []
    dataset.cache(range(3))
    (batch,) = load_batches(dataset, [BatchPlan([0, 1, 2])], cfg.PIPELINE)
    monkeypatch.setattr(dataset.store, "read", lambda name, read=dataset.store.read: reads.append(name) or read(name))
    assert all(torch.equal(dataset[index][0], batch[0][index]) for index in range(3))
    assert reads == ["train/images/train002.png"]  # a worker filled it, and two images fit
    path = tmp_path / "train/images/train000.png"
    before = path.stat()
    os.utime(write(path, np.zeros((60, 100, 3), np.uint8)), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert dataset[0][0][:, 160].max() == 0


def test_with_a_cache_of_its_own_part_a_process_keeps_to_it():
    pipe, seen = config(CACHE="part", BATCH_SIZE=3, END_EPOCH=2).PIPELINE, []
    for rank in range(2):
        plan = TrainSampler(23, pipe, World(rank, 2))
        seen.append(sorted(index for step in plan.steps(Position()) for each in step.batches for index in each.indices))
        assert set(seen[-1]) == set(plan.shard(rank))
    assert sorted(seen[0] + seen[1]) == sorted([*range(23)] * 2)


@pytest.mark.parametrize("header", [b"", b"Exif\0\0"])
def test_a_rotated_webp_is_upright_or_refused(tmp_path, header):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.webp", exif=header + exif.tobytes())
    try:
        assert read_image_size(tmp_path / "a.webp", 1) == read_image(tmp_path / "a.webp").shape[:2] == (8, 4)
    except ValueError as error:
        assert "rotation" in str(error) and read_image(tmp_path / "a.webp").shape[:2] == (4, 8)
