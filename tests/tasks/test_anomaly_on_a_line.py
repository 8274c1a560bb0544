"""An inspector under a line's changes: tolerance, unusable pictures, a region, and examples of defects."""

import cv2
import numpy as np
import pytest
import torch
from helpers import SMALL_INSPECTOR, dotted, read_json, write
from parts import stained_washer, washer
from PIL import Image

from pipeline import Preprocess, UsageError, load
from pipeline.networks.inspection.memory_bank import MemoryBank
from pipeline.tasks import Anomaly
from pipeline.tasks.anomaly import fitting
from pipeline.tasks.anomaly.changes import TOLERANCE, Change
from pipeline.tasks.anomaly.region import region_in_input
from pipeline.tasks.anomaly.tolerance import CHANGES

RIGID = dict.fromkeys(TOLERANCE, 0)


def fit(folder, photos=None, **keys):
    """Fit on good washers, or on those photos."""
    tested = {"test/good/0.png": washer(500), "test/dent/0.png": washer(501, dent=True)}
    for name, photo in (tested | (photos or {f"train/good/{n}.png": washer(n) for n in range(24)})).items():
        write(folder / "data" / name, photo)
    keys = SMALL_INSPECTOR | {"AFTER_TRAIN": False, "TOLERANCE_PHOTOS": 0, "GROUP": "(.*)"} | keys
    Anomaly.from_config("anomaly.yml", dotted(keys), data=folder / "data", output=folder / "run").train()
    return load(folder / "run")


def flagged(model, change, **flaws):
    rng = np.random.default_rng(0)
    return sum(model(change.apply(washer(100 + n, **flaws), rng))["labels"] == ["defect"] for n in range(8))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    fit(folder, TOLERANCE_PHOTOS=1)
    return folder


def test_by_default_it_tolerates_what_a_rigid_one_flags(folder, tmp_path):
    tolerant, rigid = load(folder / "run"), fit(tmp_path, **RIGID)
    assert flagged(rigid, Change()) <= 1
    for change in (Change((0.03, -0.03)), Change(gain=0.75), Change(blur=1), Change(noise=3), Change(quality=80)):
        assert flagged(tolerant, change) <= 1 and flagged(tolerant, change, speck=True) == 8, change
        assert flagged(rigid, change) == 8, change


def test_a_picture_that_can_t_be_judged_says_why(folder):
    model, rng = load(folder / "run"), np.random.default_rng(0)
    changes = Change(gain=0.6), Change(gain=0.3), Change(gain=0), Change(gain=2.5), Change(blur=4, noise=3)
    answers = [model(change.apply(washer(100), rng)) for change in changes]
    assert [answer["unusable"] for answer in answers] == ["", "dark", "dark", "bright", "blurred"]
    assert [answer["labels"] for answer in answers] == [["good"], *[["defect"]] * 4]
    assert model(washer(100, speck=True))["unusable"] == ""


def test_a_sharp_photo_of_a_broken_or_dull_part_is_a_defect_and_a_smeared_one_is_not_judged(folder):
    model, photo = load(folder / "run"), washer(100)
    broken, dull = photo.copy(), (70 + 0.4 * (photo - 70.0)).astype(np.uint8)
    broken[:, 48:] = 70
    for answer in map(model, (broken, dull)):
        assert (answer["labels"], answer["unusable"]) == (["defect"], "")
    assert model(cv2.blur(photo, (1, 15)))["unusable"] == "blurred"


def test_noise_is_not_taken_for_the_detail_that_a_blur_has_removed(tmp_path):
    rng, faint = np.random.default_rng(0), lambda seed: 100 + washer(seed) // 8
    model = fit(tmp_path, {f"train/good/{n}.png": faint(n) for n in range(12)})
    for blur, reason in ((0, ""), (5, "blurred")):
        grey_noise = rng.normal(0, 3, (64, 96, 1))
        assert model((Change(blur=blur).apply(faint(100), rng) + grey_noise).astype(np.uint8))["unusable"] == reason


def test_no_patch_is_so_odd_that_its_distance_overflows_half_precision():
    bank = MemoryBank(16, 8)
    with torch.no_grad():
        bank.fit(1 + 0.01 * torch.randn(200, 16, generator=torch.Generator().manual_seed(0)))
        assert 10 < bank.half()(torch.full((1, 16, 1, 1), 50, dtype=torch.half)) < 200


def test_a_pale_part_is_not_washed_out_in_training_so_that_blank_would_pass(tmp_path):
    pale = {f"train/good/{n}.png": (190 + washer(n) // 6).astype(np.uint8) for n in range(12)}
    model = fit(tmp_path, pale)
    assert [model(np.full((64, 96, 3), level, np.uint8))["unusable"] for level in (255, 200)] == ["bright", "blurred"]


def test_the_report_counts_what_the_model_says_of_changed_photos(folder):
    assert "At the threshold, 0% of the good parts are flagged and" in (folder / "run/report.html").read_text()
    tolerance = read_json(folder / "run/eval/details.json")["tolerance"]
    rows = {row.pop("change"): row for row in tolerance["changes"]}
    assert list(rows) == list(CHANGES) and (tolerance["good"], tolerance["faulty"]) == (1, 1)
    assert rows["25% darker"]["false_alarms"] == rows["25% darker"]["unusable"] == 0
    assert rows["blurred by 2 pixels"] == {"false_alarms": 1, "found": 1, "unusable": 2}


def test_nothing_outside_the_region_counts(tmp_path):
    mask = np.zeros((64, 96), np.uint8)
    mask[:, 20:76] = 255
    model = fit(tmp_path, MODEL__REGION=str(write(tmp_path / "data/region.png", mask)))
    (tmp_path / "data/region.png").unlink()
    photo, cluttered = washer(100), washer(100)
    cluttered[:, :20], cluttered[:, 76:] = 255, np.random.default_rng(0).integers(0, 255, (64, 20, 3))
    answer = model(cluttered)
    assert answer["anomaly"] == model(photo)["anomaly"] < 1 and not answer["heat"][:, :12].any()
    assert flagged(model, Change(), speck=True) == 8
    with pytest.raises(UsageError, match="needs training again"):
        load(tmp_path / "run", opts={"MODEL.REGION": [0, 0, 50, 50]})


def test_each_way_to_write_a_region_gives_the_same(tmp_path):
    wanted = np.zeros((50, 100), bool)
    wanted[10:31, 20:61] = True
    painted_black = np.zeros((50, 100, 4), np.uint8)
    painted_black[wanted, 3] = 255
    Image.fromarray(painted_black).save(tmp_path / "clear.png")
    files = [tmp_path / "clear.png", write(tmp_path / "ones.png", wanted.astype(np.uint8))]
    files.append(write(tmp_path / "large.jpg", np.kron(wanted, np.full((4, 4), 255, np.uint8))))
    nearly_opaque = np.dstack([wanted * np.uint8(255), np.full((50, 100), 255, np.uint8)])
    nearly_opaque[0, 0, 1] = 0
    Image.fromarray(nearly_opaque).save(tmp_path / "speck.png")
    files.append(tmp_path / "speck.png")
    polygon = [[20, 10], [60, 10], [60, 30], [20, 30]]
    written = [polygon, np.ravel(polygon).tolist(), [20, 10, 60, 30], "20,10,60,30", [0.2, 0.2, 0.6, 0.6], str(polygon)]
    for region in (*map(str, files), *written):
        np.testing.assert_array_equal(region_in_input(region, (50, 100), Preprocess((50, 100))), wanted, str(region))


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("absent.png", "there is no file"),
        ("square.png", "must have the photos' shape"),
        ("photo.png", "is no mask"),
        ("black.png", "covers nothing"),
        ([1, 2, 3], "must be a mask's file"),
        ([[1, 2, 3], [4, 5, 6]], "must be a mask's file"),
        ({"x": 1}, "must be a mask's file"),
        ([45, 30, 20, 10], "top left and bottom right"),
        ([10, 20, 40, 90], "far outside the photos"),
    ],
)
def test_a_region_that_can_t_be_meant_is_refused(region, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "square.png", np.full((50, 50), 255, np.uint8))
    write(tmp_path / "photo.png", cv2.resize(washer(0), (100, 50)))
    write(tmp_path / "black.png", np.zeros((50, 100), np.uint8))
    with pytest.raises(UsageError, match=message):
        region_in_input(region, (50, 100), Preprocess((50, 100)))


def test_examples_teach_a_faint_defect_and_choose_the_threshold(tmp_path):
    good = {f"train/good/{n}.png": stained_washer(n) for n in range(24)}
    good |= {"test/good/0.png": stained_washer(500), "test/dent/0.png": stained_washer(501, rust=True)}
    examples = {f"train/defect/{n}.png": stained_washer(200 + n, rust=True) for n in range(8)}
    alone, taught = fit(tmp_path / "alone", good), fit(tmp_path, good | examples)
    keen, slack = (load(tmp_path / "run", opts={"PREDICT.RECALL": recall}) for recall in (0.88, 0.3))

    def found(model, rust=True):
        return np.mean([model(stained_washer(100 + n, rust))["labels"] == ["defect"] for n in range(16)])

    assert found(taught) >= found(alone) + 0.25 and found(taught, rust=False) <= 0.125
    assert found(keen) >= 0.8 and found(slack) < found(keen)
    assert [answer["file"] for answer in read_json(tmp_path / "run/eval/predictions.json")] == [
        "test/dent/0.png",
        "test/good/0.png",
    ]
    with pytest.raises(UsageError, match="examples of defects"):
        load(tmp_path / "alone/run", opts={"PREDICT.RECALL": 0.9})


def test_a_tested_copy_of_an_example_is_a_leak_and_a_faulty_twin_of_a_good_part_is_none(tmp_path):
    photos = {f"train/good/{n}.png": washer(n) for n in range(4)} | {"train/defect/part7_a.png": washer(7, dent=True)}
    photos |= {"train/good/part8_a.png": washer(8)}
    photos |= {f"test/dent/part{n}_b.png": washer(n, dent=True) for n in (7, 8)}
    fit(tmp_path, photos, GROUP="(part.|^.*/[0-9].png)")
    assert read_json(tmp_path / "run/eval/verdict.json")["leaked"] == 1


def test_the_banks_learn_nothing_from_faulty_photos_among_the_good(tmp_path, monkeypatch):
    last_fitted, all_views = [], fitting.all_views
    monkeypatch.setattr(
        fitting, "all_views", lambda photos: last_fitted.append(list(photos)) or all_views(last_fitted[-1])
    )
    fit(tmp_path, {f"train/good/{n}.png": washer(n, speck=n < 2) for n in range(50)})
    in_banks, in_places = ({photo.name for photo in photos} for photos in last_fitted[-2:])
    assert (len(in_banks), len(in_places)) == (45, 50) and not in_banks & {"train/good/0.png", "train/good/1.png"}
