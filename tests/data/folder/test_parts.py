"""Good and faulty parts: a folder is taken for either only on evidence, and masks are never photos."""

import json
import shlex
from collections import Counter

import cv2
import numpy as np
import pytest
from dataset_helpers import open_detected
from helpers import config, read_json, write
from parts import part

from pipeline import UsageError, main
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.parts import PartSorter
from pipeline.data.layout import detect_config
from pipeline.dataset.anomaly import PartDataset

EMPTY = part(0)[1]


def write_folders(root, *folders, count=5):
    """Every folder has the same stems, as in most real sets."""
    for start, folder in enumerate(folders):
        for number in range(count):
            write(root / folder / f"{number:03}.png", part(100 * start + number)[0])
    return root


def sort_folders(root, good=(), defects=()):
    parts = PartSorter(FileTree(root), good, defects).sort()
    verdicts = {file: "defect" if found.verdict == "defect" else f"good {found.split}" for file, found in parts.items()}
    return {file.rpartition("/")[0]: verdict for file, verdict in verdicts.items()}


def by_folder(**folders):
    verdicts = {"train": "good train", "test": "good test", "val": "good val", "faulty": "defect"}
    return {folder: verdicts[side] for side, names in folders.items() for folder in names.split(",")}


@pytest.mark.parametrize(
    "wanted",
    [
        by_folder(train="OK", faulty="NG"),
        by_folder(train="normal", faulty="scratch"),
        by_folder(train="line 1", faulty="rejects"),
        by_folder(train="", faulty="bad"),
        by_folder(train="OK_images", faulty="NG_images"),
        by_folder(train="ok_front", faulty="ng_front"),
        by_folder(train="train_good", faulty="test_bad"),
        by_folder(train="good,good_2", test="normal_test", faulty="abnormal,defect_blob"),
        by_folder(train="defect-free,NonDefective,no_defects,faultless", faulty="not_ok,NOK,no good,Ungood,ko"),
        by_folder(train="good/left,good/right", faulty="bad/left"),
        by_folder(train="good", faulty="good/rejects"),
        by_folder(train="without_defects", faulty="with_defects"),
        by_folder(train="widgets"),
        by_folder(train="2024-05-01,20240502,2024/05/03,day 4,monday/images"),
        by_folder(train="2024-05-01/ok,2024-05-02/ok", faulty="2024-05-02/ng"),
        by_folder(train="train/ok", test="test/ok", faulty="test/ko,test/poke,test/missing_label,test/no_thread"),
        by_folder(train="train", test="test/good", faulty="test/poke"),
        by_folder(train="train/good", test="test/good", faulty="test/broken_large,test/defect_0,test/defect_1,test/7"),
        by_folder(train="anomaly_data/train/good", test="anomaly_data/test/good", faulty="anomaly_data/test/poke"),
        by_folder(train="masks/train/good", test="masks/test/good", faulty="masks/test/torn"),
        by_folder(train="batch_A/OK,batch_B/OK", faulty="batch_A/NG,batch_B/NG"),
        by_folder(train="good_1,good_2,ok_0,ok_1,ok_2,good,good/day 2"),
    ],
    ids=" ".join,
)
def test_folders_that_say_what_they_hold_are_read(tmp_path, wanted):
    assert sort_folders(write_folders(tmp_path, *wanted, count=2)) == wanted


@pytest.mark.parametrize(
    ("good", "faulty", "doubted"),
    [
        ("ok_front", "def_front", "def_front"),
        ("良品", "不良品", "不良品"),
        ("MT_Free", "MT_Crack", "MT_Free"),
        ("0", "1", "1"),
        ("class_0", "class_1", "class_1"),
        ("2024-05-01/0", "2024-05-01/1", "2024-05-01/1"),
        ("ok", "nicht_ok", "nicht_ok"),
        ("good,gut", "bad", "gut"),
        ("good,2024-05-01", "bad", "2024-05-01"),
        ("good,", "bad", "."),
        ("sin_defectos", "defectos", "sin_defectos"),
        ("unsorted", "bad", "unsorted"),
        ("day1,day2", "it's kaputt", "it's kaputt"),
        ("train/good,test/no_visible_defects", "test/poke", "test/no_visible_defects"),
        ("train/good,train/extra", "test/poke", "train/extra"),
        ("train/good", "test", "test"),
        ("good/day1", "good/NG品,bad/normal", "bad/normal"),
        ("train/good,test/gut", "test/Riss", "test/gut"),
        ("train/good,test/good,val/golden", "test/chip", "val/golden"),
        ("good,crack_negative", "crack_positive", "crack_negative"),
        ("ok_1", "ok_0", "ok_0"),
        ("good,defect_0", "defect_1", "defect_0"),
        ("OK", "!OK", "!OK"),
        ("good", "good/dented", "good/dented"),
        ("good/front", "good/front/不良/images", "good/front/不良/images"),
    ],
)
def test_other_folders_are_refused_and_the_keys_settle_them(tmp_path, good, faulty, doubted):
    good, faulty = good.split(","), faulty.split(",")
    write_folders(tmp_path, *good, *faulty, count=4)
    with pytest.raises(UsageError, match=rf"(?s)\n  {doubted}: 4 unknown.*DATA.GOOD=.*DATA.DEFECTS="):
        sort_folders(tmp_path)
    found = sort_folders(tmp_path, [folder or "." for folder in good], faulty)
    assert {folder for folder, role in found.items() if role.startswith("good")} == set(good)


def test_the_refusal_s_options_can_be_pasted_and_the_check_shows_each_folder(tmp_path, capsys):
    data = write_folders(write_folders(tmp_path / "data", "良品", count=8), "it's 0", count=2)
    command = ["--mode", "check", "--data", str(data), "--output", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--task", "anomaly"])
    main([*command, *shlex.split(capsys.readouterr().err.partition("add it: ")[2].splitlines()[0])])
    assert "良品: 8 good, by DATA.GOOD" in capsys.readouterr().out
    assert read_json(tmp_path / "out/check.json")["folders"] == [
        {"folder": "it's 0", "images": 2, "taken_for": "defect", "reason": "by DATA.DEFECTS"},
        {"folder": "良品", "images": 8, "taken_for": "good", "reason": "by DATA.GOOD"},
    ]


def sort_as_suggested(root):
    with pytest.raises(UsageError) as refusal:
        sort_folders(root)
    words = shlex.split(str(refusal.value).partition("--opts ")[2].splitlines()[0])
    return PartSorter(FileTree(root), *(json.loads(word.partition("=")[2]) for word in words)).sort()


@pytest.mark.parametrize(
    ("good", "faulty"),
    [("train/ok_front,test/ok_front", "train/def_front,test/def_front"), ("OK", "!OK"), ("good", "good/dented")],
)
def test_the_suggested_keys_train_on_no_doubtful_folder(tmp_path, good, faulty):
    write_folders(write_folders(tmp_path, *good.split(","), count=2), *faulty.split(","), count=3)
    found = {file.rpartition("/")[0] for file, found in sort_as_suggested(tmp_path).items() if found.verdict == "good"}
    assert found == set(good.split(","))


def test_the_suggested_keys_leave_splits_with_a_few_masks_to_those(tmp_path):
    for split in ("Test", "Train"):
        write(write_folders(tmp_path, split) / split / "Label/001_label.png", part(1, "red")[1])
    found = Counter((found.verdict, found.split) for found in sort_as_suggested(tmp_path).values())
    assert found == {("good", "train"): 4, ("good", "test"): 4, ("defect", "train"): 1, ("defect", "test"): 1}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("labels.csv", "image,label\nimages/000.png,good\nimages/001.png,defect\n"),
        ("train.csv", "ImageId,EncodedPixels\n001,200 12\n"),
        ("faulty.txt", "001.png 1\n"),
        ("coco.json", '{"images": [{"file_name": "001.png"}]}'),
        ("labels.xlsx", "PK"),
        ("images/001.json", '{"shapes": [{"label": "crack"}]}'),
        ("images/001.png.json", '{"objects": [{"label": "crack"}]}'),
        ("labels/001.txt", "0 .5 .5 .2 .2\n"),
        ("images/NG_000.png", part(9)[0]),
        ("images/OK_000.png", part(9)[0]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_folder_with_labels_is_not_plain_unless_the_key_says_so(tmp_path, file, content):
    write(write_folders(tmp_path, "images", count=2) / file, content)
    with pytest.raises(UsageError, match=f"no plain folder .*{file}"):
        sort_folders(tmp_path)
    assert {found.verdict for found in sort_as_suggested(tmp_path).values()} == {"good"}


def test_notes_empty_labels_and_random_names_leave_a_folder_plain(tmp_path):
    write(write_folders(tmp_path, "images", count=2) / "readme.txt", "Taken on line 1, in May.\n")
    write(tmp_path / "labels/001.txt", ""), write(tmp_path / f"images/{'01bad234' * 4}.png", part(9)[0])
    assert sort_folders(tmp_path) == by_folder(train="images")


def test_one_key_settles_what_it_can_and_must_match(tmp_path):
    write_folders(tmp_path, "gut", "Riss", "Delle", count=2)
    wanted = by_folder(train="gut", faulty="Riss,Delle")
    assert sort_folders(tmp_path, ["gut/"]) == sort_folders(tmp_path, [str(tmp_path / "gut")]) == wanted
    assert sort_folders(tmp_path, defects=["Riss", "Delle"]) == wanted
    assert sort_folders(tmp_path, ["."]) == by_folder(train="gut,Riss,Delle")
    for good, defects, message in [
        ([], ["Riss"], "Delle: 2 unknown"),
        (["gut"], ["Riss"], "Delle: 2 unknown"),
        (["Gut"], [], "DATA.GOOD: .* no folder of photos 'Gut'; did you mean gut"),
        (["gut"], ["gut"], "both"),
    ]:
        with pytest.raises(UsageError, match=message):
            sort_folders(tmp_path, good, defects)


def test_a_further_test_set_need_not_have_the_keys_folders(tmp_path):
    write_folders(tmp_path, "test/good", "test/bad", count=2)
    assert len(PartDataset(str(tmp_path), False, config(GOOD=["gut"], SETS=[str(tmp_path)]))) == 4


# Each has the paths of a good photo, of its empty mask, of a faulty photo and of its mask; then the kind of defect.
LAYOUTS = {
    "MVTec": ("train/good/{}.png", "", "test/poke/{}.png", "ground_truth/poke/{}_mask.png", "poke"),
    "LOCO": ("train/good/{}.png", "", "test/logical/{}.png", "ground_truth/logical/{}/000.png", "logical"),
    "BTAD": ("train/ok/{}.bmp", "", "test/ko/{}.bmp", "ground_truth/ko/{}.png", "ko"),
    "anomalib": ("good/{}.jpg", "", "colour/{}.jpg", "mask/colour/{}.jpg", "colour"),
    "anomalib, flat": ("normal/{}.png", "", "abnormal/{}.png", "mask_dir/{}.png", "abnormal"),
    "VisA": ("Data/Images/Normal/{}.JPG", "", "Data/Images/Anomaly/{}.JPG", "Data/Masks/Anomaly/{}.png", "Anomaly"),
    "tiles": ("MT_Free/Imgs/{}.jpg", "MT_Free/Imgs/{}.png", "MT_Fray/Imgs/{}.jpg", "MT_Fray/Imgs/{}.png", "MT_Fray"),
    "KSDD": ("kos{}/Part0.jpg", "kos{}/Part0_label.bmp", "kos{}/Part1.jpg", "kos{}/Part1_label.bmp", "defect"),
    "KSDD2": ("train/1{}.png", "train/1{}_GT.png", "train/2{} (copy).png", "train/2{}_GT (copy).png", "defect"),
    "one folder each": ("images/a{}.png", "masks/a{}.png", "images/b{}.png", "masks/b{}.png", "defect"),
    "unnamed folder": ("ok/{}.png", "", "ng/{}.png", "掩膜/{}.png", "ng"),
    "unnamed, beside": ("ok/{}.png", "ok/{}_maske.png", "ng/{}.png", "ng/{}_maske.png", "ng"),
}


def write_layout(root, name):
    *paths, _ = LAYOUTS[name]
    for number in range(6):
        for path, pixels in zip(paths, (*part(number), *part(100 + number, "red")), strict=True):
            if path:
                write(root / path.format(f"{number:03}"), pixels)
    return root


@pytest.mark.parametrize("name", LAYOUTS)
def test_masks_are_never_photos_and_each_finds_its_own(tmp_path, name):
    truths = list(PartDataset(str(write_layout(tmp_path, name)), False, config(), "all").truths())
    good, _, faulty, _, kind = LAYOUTS[name]
    wanted = {path.format(f"{n:03}"): [label] for path, label in ((good, "good"), (faulty, "defect")) for n in range(6)}
    assert {truth.file: truth.labels for truth in truths} == wanted
    for number, truth in enumerate(truth for truth in truths if truth.labels == ["defect"]):
        assert np.array_equal(truth.mask, part(100 + number, "red")[1] > 0) and truth.details["kind"] == [kind]


@pytest.mark.parametrize("name", ["MVTec", "LOCO", "BTAD", "anomalib", "anomalib, flat"])
def test_these_layouts_need_no_task(tmp_path, name):
    assert detect_config(write_layout(tmp_path, name), "").task == "anomaly"


def test_a_photo_s_several_masks_are_joined_whatever_their_levels(tmp_path):
    masks = np.zeros((3, 60, 100), np.uint8)
    masks[0, :9, :9], masks[1, 20:30, 50:], masks[2, 50:] = 234, 1, 255
    folder = write_folders(tmp_path, "train/good", "test/logical") / "ground_truth/logical/001"
    write(folder / "000.png", masks[0]), write(folder / "001.png", masks[1].astype(np.uint16))
    cv2.imwrite(str(folder / "002.png"), np.dstack([EMPTY, EMPTY, EMPTY, masks[2]]))
    found = {t.file: t.mask for t in PartDataset(str(tmp_path), False).truths() if t.mask is not None}
    assert list(found) == ["test/logical/001.png"] and np.array_equal(found["test/logical/001.png"], masks.any(0))


@pytest.mark.parametrize(
    "colours", [(255, 0), (1, 2), ((68, 1, 84), (253, 231, 36)), ((0, 0, 255), (255, 0, 0))], ids=str
)
def test_masks_may_have_any_background(tmp_path, colours):
    wanted = [part(0, "red")[1] > 0, part(1, "red")[1] > 0, EMPTY > 0, EMPTY == 0]
    write_folders(tmp_path, "train/good", "test/bad", count=4)
    for number, mask in enumerate(wanted):
        write(tmp_path / f"ground_truth/bad/00{number}_mask.png", np.array(colours, np.uint8)[mask.astype(int)])
    found = [truth.mask for truth in PartDataset(str(tmp_path), False).truths() if truth.labels == ["defect"]]
    assert np.array_equal(found, wanted)


@pytest.mark.parametrize(
    ("photos", "mask", "background"),
    [("img_{}.png", "ann_1.png", 0), ("bad/img{}.png", "bad/z1.jpg", 0), ("good/{}.bmp", "good/x.bmp", 200)],
)
def test_a_mask_that_fits_no_photo_s_name_is_refused_whatever_the_keys(tmp_path, photos, mask, background):
    for number in range(8):
        write(tmp_path / photos.format(number), part(number)[0])
    write(tmp_path / mask, np.dstack([np.maximum(part(1, "red")[1], background)] * 3))
    with pytest.raises(UsageError, match=f"{mask} has a few flat colours"):
        sort_folders(tmp_path, ["."])


def test_silhouettes_alone_are_photos(tmp_path):
    for number in range(3):
        write(tmp_path / f"good/{number}.png", part(number, "red")[1])
    assert sort_folders(tmp_path) == by_folder(train="good")


def test_one_empty_mask_among_a_kind_of_defect_and_a_cover_picture_are_no_good_parts(tmp_path):
    write(write_layout(tmp_path, "tiles") / "MT_Fray/Imgs/003.png", EMPTY), write(tmp_path / "cover.jpg", part(9)[0])
    parts = PartSorter(FileTree(tmp_path)).sort()
    assert Counter(found.verdict for found in parts.values()) == {"good": 6, "defect": 6}


def test_photos_with_no_mask_among_marked_ones_need_the_key_which_leaves_those_faulty(tmp_path):
    write(write_folders(tmp_path, "images") / "masks/001.png", part(1, "red")[1])
    with pytest.raises(UsageError, match="images: 4 unknown"):
        sort_folders(tmp_path)
    parts = PartSorter(FileTree(tmp_path), ["images"]).sort()
    assert [file for file, found in parts.items() if found.verdict == "defect"] == ["images/001.png"]


def test_flat_photos_are_no_masks_and_a_stray_mask_makes_no_good_part_faulty(tmp_path):
    write_folders(tmp_path, "train/good", "test/good", "test/poke")
    for number in range(3):
        write(tmp_path / f"test/dark/00{number}.png", EMPTY), write(tmp_path / f"test/gone/00{number}.png", ~EMPTY)
    write(tmp_path / "train/good/007.png", part(7)[0])
    write(tmp_path / "ground_truth/poke/007_mask.png", part(7, "red")[1])
    survey = PartDataset(str(tmp_path)).survey
    assert sum((Counter(split["classes"]) for split in survey.splits.values()), Counter()) == {"good": 11, "defect": 11}
    assert "1 masks belong to no one photo" in str(survey.problems)


def test_mvtec_ad_2_is_tested_on_its_public_test(tmp_path):
    folders = (
        "train/good",
        "validation/good",
        "test_public/good",
        "test_public/bad",
        "test_private",
        "test_private_mixed",
    )
    write(write_folders(tmp_path, *folders) / "test_public/ground_truth/bad/000_mask.png", part(0, "red")[1])
    dataset = open_detected(tmp_path, split="test")
    counts = {name: split["classes"] for name, split in dataset.survey.splits.items()}
    assert counts == {"train": {"good": 5}, "val": {"good": 5}, "test": {"defect": 5, "good": 5}}
    assert dataset.truth(0).mask.any()
    left_out = [role["folder"] for role in dataset.survey.folders if role["taken_for"] == "left out"]
    assert left_out == ["test_private", "test_private_mixed"]


@pytest.mark.parametrize("name", ["MVTec", "VisA"])
@pytest.mark.parametrize("task", [None, "anomaly"])
def test_several_kinds_of_part_are_refused(tmp_path, name, task):
    write_layout(tmp_path / "nut", name), write_layout(tmp_path / "screw", name)
    with pytest.raises(UsageError, match="one of nut, screw"):
        open_detected(tmp_path, task)


def test_paths_in_the_key_make_one_kind_of_several_folders(tmp_path):
    write_folders(tmp_path, "anna/good", "ben/good", "ben/bad", count=2)
    assert sort_folders(tmp_path, ["anna/good", "ben/good"]) == by_folder(train="anna/good,ben/good", faulty="ben/bad")


def test_some_good_parts_are_held_out_beside_the_faulty_ones(tmp_path):
    splits = PartDataset(str(write_folders(write_folders(tmp_path, "OK", count=10), "NG", count=2))).survey.splits
    assert (splits["train"]["classes"], splits["test"]["classes"]) == ({"good": 8}, {"defect": 2, "good": 2})


@pytest.mark.parametrize("name", ["picture_frame", "photo_frame", "door frame", "frame_bent"])
def test_a_frame_may_be_a_class(tmp_path, name):
    assert open_detected(write_folders(tmp_path, name, "vase")).classes == [name, "vase"]


def test_cellpose_s_own_masks_are_no_photos(tmp_path):
    write(write_folders(tmp_path, "", count=2) / "001_cp_masks.png", EMPTY)
    assert FileTree(tmp_path).masks == {"001_cp_masks.png": "001"}
