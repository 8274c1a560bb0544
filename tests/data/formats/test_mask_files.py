"""Masks as pictures, as users bring them."""

import numpy as np
import pytest
from dataset_helpers import BLANK, named_pixels, open_detected, problems_text
from helpers import write
from PIL import Image

from pipeline.errors import DataError

INSIDE = np.zeros((60, 100), bool)
INSIDE[20:40, 30:70] = True
WHITE = INSIDE.astype(np.uint8) * 255


def write_pairs(root, mask, photo_name="images/{}.png", mask_name="masks/{}.png"):
    for stem in ("001", "002", "003"):
        write(root / photo_name.format(stem), BLANK)
        (root / mask_name.format(stem)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(root / mask_name.format(stem))


def assert_two_classes(dataset):
    assert dataset.classes == ["background", "foreground"]
    assert ((named_pixels(dataset, 0) == "foreground") == INSIDE).all()


def test_a_few_greys_at_the_edge_make_no_classes(tmp_path):
    mask = WHITE.copy()
    mask[19, 30:35], mask[20, 40:45] = 60, 200
    write_pairs(tmp_path, mask)
    assert_two_classes(open_detected(tmp_path))


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (255, 0, 0)])
def test_a_mask_painted_in_its_alpha_channel(tmp_path, colour):
    write_pairs(tmp_path, np.dstack([np.full((60, 100, 3), colour, np.uint8), WHITE]))
    assert_two_classes(open_detected(tmp_path))


@pytest.mark.parametrize(
    "names",
    [("{}_image.png", "{}_mask.png"), ("a/{}_sat.jpg", "a/{}_mask.png"), ("img_{}.png", "mask_{}.png")],
)
def test_pairs_by_name(tmp_path, names):
    write_pairs(tmp_path, WHITE, *names)
    dataset = open_detected(tmp_path)
    assert len(dataset) == 3
    assert_two_classes(dataset)


def test_folders_of_images_and_masks_for_each_split(tmp_path):
    write_pairs(tmp_path, WHITE, "train_images/{}.png", "train_masks/{}.png")
    write_pairs(tmp_path, 255 - WHITE, "val_images/{}.png", "val_masks/{}.png")
    assert_two_classes(open_detected(tmp_path, split="train"))
    held_out = open_detected(tmp_path, split="val")
    assert len(held_out) == 3 and held_out.survey.made_split is None
    assert ((named_pixels(held_out, 0) == "background") == INSIDE).all()


def test_a_scaled_copy_is_scaled_and_another_shape_refused(tmp_path):
    write_pairs(tmp_path, WHITE[::2, ::2])
    assert_two_classes(dataset := open_detected(tmp_path))
    assert "3 masks are scaled copies" in problems_text(dataset)
    write_pairs(tmp_path, WHITE[::2])
    with pytest.raises(DataError, match="a mask of 100x30"):
        open_detected(tmp_path)


@pytest.mark.parametrize(
    "table",
    [
        "b,name,g,r\n0,sky,0,0\n3,cat,64,128",
        "name,r,g,b\nsky,0.0,0.0,0.0\ncat,128.0,64.0,3.0",
        "0,0,0,sky\n128,64,3,cat",
    ],
)
def test_a_table_of_colours_in_any_order(tmp_path, table):
    write_pairs(tmp_path, INSIDE[..., None] * np.array([128, 64, 3], np.uint8))
    write(tmp_path / "class_dict.csv", table)
    assert (named_pixels(open_detected(tmp_path), 0) == np.where(INSIDE, "cat", "sky")).all()
    write(tmp_path / "class_dict.csv", table.replace("cat", ""))
    with pytest.raises(DataError, match=r"class_dict.csv:\d: expected a class's name"):
        open_detected(tmp_path)
