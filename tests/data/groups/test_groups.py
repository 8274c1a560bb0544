"""Related photos are found by their names, times and pictures, and stay on one side."""

import io
import json
from itertools import pairwise

import cv2
import numpy as np
import pytest
from footage import fixed_camera, landscape, pan, shots, unrelated
from helpers import SHARED, config, needs_real_data, write
from PIL import ExifTags, Image

from pipeline import UsageError
from pipeline.data.groups import finding
from pipeline.data.groups.grouping import Evidence, Grouping
from pipeline.dataset.anomaly import PartDataset
from pipeline.dataset.image_folder import ImageFolderDataset
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.imaging import descriptors
from pipeline.imaging.copies import find_copies
from pipeline.run.kfold import make_folds
from pipeline.tasks.anomaly.fitting import Parts


def open_photos(root, photos, labels=None, **keys):
    """A YOLO dataset with no splits, from a photo for each name."""
    for name, photo in photos.items():
        path = write(root / "images" / name, photo)
        label = root / "labels" / path.relative_to(root / "images").with_suffix(".txt")
        write(label, f"{(labels or {}).get(name, 0)} 0.5 0.5 0.2 0.2\n")
    write(root / "data.yaml", "names: [a, b, c]\n")
    return BoxDataset(str(root), True, config(**keys))


def groups_of(dataset):
    whole = dataset.view("all", False)
    names, groups = np.array([file.removeprefix("images/") for file in whole.files()]), whole.grouping().groups
    return {frozenset(names[groups == group].tolist()) for group in set(groups)}


def sides(dataset):
    return {file.removeprefix("images/"): side for side, files in dataset.survey.made_split.items() for file in files}


def shuffled_names(count):
    return [f"{number:04}.png" for number in np.random.default_rng(0).permutation(count)]


@pytest.mark.parametrize(
    "name",
    ["clip{}_frame{:04}.png", "yard{}_mp4-{:04}.png", "part{}_{}.png", "IMG{}_jpg.rf.{}abcdef.png", "{}/frame_{}.png"],
)
def test_telling_names_group_photos_that_look_nothing_alike(tmp_path, name):
    clips = [[name.format(clip, frame) for frame in range(4)] for clip in range(10)]
    dataset = open_photos(tmp_path, dict(zip(np.ravel(clips), unrelated(40), strict=True)))
    assert groups_of(dataset) == set(map(frozenset, clips))
    assert sorted("".join(sides(dataset)[file][0] for file in clip) for clip in clips)[-1] == "vvvv"
    assert all(len({sides(dataset)[file] for file in clip}) == 1 for clip in clips)
    assert "file names, 40 of the 40 photos" in dataset.survey.grouping and "in 10 groups" in dataset.survey.grouping


@pytest.mark.parametrize("name", ["{1}{0}.png", "IMG_{0}{1}.png", "200{0}_0000{1}.png", "kind{0}/{1}.png"])
def test_numbers_alone_group_nothing(tmp_path, name):
    names = [name.format(series, number) for series in range(3) for number in range(10, 30)]
    assert len(groups_of(open_photos(tmp_path, dict(zip(names, unrelated(60), strict=True))))) == 60


def test_folders_of_numbered_frames_are_clips(tmp_path):
    photos = {f"take{clip}/{n}.png": frame[::4, ::4] for clip in range(6) for n, frame in enumerate(pan(clip, 8, 8))}
    dataset = open_photos(tmp_path, photos)
    assert groups_of(dataset) == {frozenset(f"take{clip}/{n}.png" for n in range(8)) for clip in range(6)}
    assert "file names" in dataset.survey.grouping


@pytest.mark.parametrize("make_clip", [pan, shots])
def test_pictures_alone_keep_pans_and_bursts_whole(tmp_path, make_clip):
    names = np.reshape(shuffled_names(100), (20, 5)).tolist()
    photos = {name: photo for n, clip in enumerate(names) for name, photo in zip(clip, make_clip(n, 5), strict=True)}
    dataset = open_photos(tmp_path, photos)
    groups = groups_of(dataset)
    assert all(any(set(clip) <= group for group in groups) for clip in names)
    assert len(groups) == 20 if make_clip is shots else len(groups) >= 4
    assert "Going by the pictures" in dataset.survey.grouping


def test_a_burst_longer_than_the_neighbours_that_are_compared_is_found(tmp_path):
    photos = [photo for part in range(6) for photo in shots(part, 20)]
    dataset = open_photos(tmp_path, dict(zip(shuffled_names(120), photos, strict=True)))
    assert sorted(map(len, groups_of(dataset))) == [20] * 6


@pytest.mark.parametrize(("clock_runs", "groups"), [(True, 20), (False, 80)])
def test_capture_times_find_bursts(tmp_path, clock_runs, groups):
    photos = {}
    for number, (name, pixels) in enumerate(zip(shuffled_names(80), unrelated(80), strict=True)):
        exif, file = Image.Exif(), io.BytesIO()
        time = f"10:{number // 4:02}:{number % 4:02}" if clock_runs else "00:00:00"
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2024:05:01 {time}"}
        Image.fromarray(pixels).save(file, "JPEG", exif=exif)
        photos[name.replace("png", "jpg")] = file.getvalue()
    assert len(groups_of(open_photos(tmp_path, photos))) == groups


@pytest.mark.parametrize(
    "photos", [fixed_camera(60), [shots(part, 1)[0] for part in range(60)]], ids=["camera", "parts"]
)
def test_a_shared_view_or_look_relates_nothing(tmp_path, photos):
    assert len(groups_of(open_photos(tmp_path, dict(zip(shuffled_names(60), photos, strict=True))))) == 60


@pytest.mark.parametrize("names", [[f"{n}.png" for n in range(200)], shuffled_names(200)], ids=["own", "shuffled"])
def test_one_long_video_gives_whole_stretches_with_a_gap_on_each_side(tmp_path, names):
    dataset = open_photos(tmp_path, dict(zip(names, pan(0, 200, 10), strict=True)))
    in_order = [sides(dataset)[name] for name in names]
    assert {"train", "val"} not in map(set, pairwise(in_order))
    assert 25 <= in_order.count("val") <= 55 and in_order.count("train") >= 100
    assert sum(one != "val" == other for one, other in pairwise(in_order)) <= 8
    for trained, held_out in make_folds(whole := dataset.view("all", False), 3, seed=0):
        frames = np.array([names.index(file.removeprefix("images/")) for file in whole.files()])
        assert np.abs(frames[trained, None] - frames[held_out]).min() > 1


def test_folds_keep_clips_whole_and_hold_out_no_draft(tmp_path):
    photos = dict(zip([f"clip{n // 4}_{n % 4}.png" for n in range(16)], unrelated(16), strict=True))
    folds = make_folds(open_photos(tmp_path, photos).view("all", False), 2, seed=0, drafts={5})
    assert sorted(index for _, held_out in folds for index in held_out) == [n for n in range(16) if n != 5]
    assert all({n // 4 for n in trained}.isdisjoint(n // 4 for n in held_out) for trained, held_out in folds)


def test_the_user_s_pattern_replaces_the_guess(tmp_path):
    photos = {f"{cow}-{n}.png": photo for n, photo in enumerate(pan(0, 4)) for cow in ("daisy", "bella", "molly")}
    dataset = open_photos(tmp_path, photos, GROUP=r"^([a-z]+)-")
    assert {frozenset(name[0] for name in group) for group in groups_of(dataset)} == set(map(frozenset, "dbm"))
    for pattern, message in (
        ("(", "not a regular"),
        ("daisy", "brackets"),
        ("(x+)", "matches no"),
        ("(png)", "one group"),
    ):
        with pytest.raises(UsageError, match=message):
            open_photos(tmp_path, photos, GROUP=pattern)


def test_a_stored_split_keeps_its_sides_and_new_frames_follow_their_clips(tmp_path):
    photos = dict(zip([f"clip{n // 4}_{n % 4}.png" for n in range(24)], unrelated(24), strict=True))
    stored = {"train": ["clip0_0.png", "clip1_0.png"], "val": ["clip0_1.png", "clip2_0.png"]}
    write(tmp_path / "split.json", json.dumps({side: [f"images/{name}" for name in stored[side]] for side in stored}))
    found = sides(open_photos(tmp_path / "data", photos, RESULTS_ROOT=tmp_path))
    assert all(found[name] == side for side in stored for name in stored[side])
    assert (found["clip1_3.png"], found["clip2_3.png"]) == ("train", "val")


@pytest.mark.parametrize("seed", range(4))
def test_the_only_clip_with_a_class_is_trained_on(tmp_path, seed):
    photos = dict(zip([f"clip{n // 4}_{n % 4}.png" for n in range(16)], unrelated(16), strict=True))
    assert (
        sides(open_photos(tmp_path, photos, {"clip2_1.png": 1}, SEED=seed, VAL_FRACTION=0.5))["clip2_1.png"] == "train"
    )


def test_good_parts_are_held_out_with_all_their_shots(tmp_path):
    for part in range(20):
        for number, photo in enumerate(shots(part, 5)):
            write(tmp_path / f"{'abcde'[number]}{part}.png", photo)
    split = PartDataset(str(tmp_path), True, config(VAL_FRACTION=0.1)).survey.made_split
    assert len(split["test"]) == 10 and {file[1:] for file in split["test"]}.isdisjoint(f[1:] for f in split["train"])


def test_groups_are_cached_until_a_photo_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPIPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(finding, "MIN_CACHED_SECONDS", 0)
    first = open_photos(tmp_path / "data", dict(zip(shuffled_names(12), [*unrelated(9), *pan(0, 3)], strict=True)))
    gallery, reads = finding.Gallery, []
    monkeypatch.setattr(finding, "Gallery", lambda *arguments: reads.append(1) or gallery(*arguments))
    assert groups_of(open_photos(tmp_path / "data", {})) == groups_of(first) and not reads
    (cached,) = tmp_path.glob("cache/groups/*")
    cached.write_bytes(cached.read_bytes()[:100])
    assert groups_of(open_photos(tmp_path / "data", {})) == groups_of(first) and len(reads) == 1
    open_photos(tmp_path / "data", {"0000.png": landscape(99)})
    assert len(reads) == 2


def test_a_large_search_in_blocks_finds_near_neighbours(monkeypatch):
    monkeypatch.setattr(descriptors, "MAX_BLOCK", 100)
    points = np.random.default_rng(0).normal(size=(400, 8)).astype("f4")
    nearest = descriptors.nearest_neighbours(np.vstack([points, points + 1e-3]), 3)[:400, 0]
    assert np.mean(nearest == np.arange(400, 800)) > 0.98


def test_copies_and_crops_are_copies_and_a_fixed_camera_s_other_frames_are_not():
    known, others = [*fixed_camera(10), landscape(1, (240, 320))], fixed_camera(10, seed=1)
    smaller = cv2.resize(known[3], (120, 90), interpolation=cv2.INTER_AREA)[..., ::-1].clip(0, 247) + 8
    copies = [known[0], cv2.imencode(".jpg", smaller, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes(), known[-1][20:, 40:]]
    photos, sizes = [*known, *copies, *others], [(120, 160)] * 24
    assert find_copies(photos.__getitem__, sizes, len(known)).tolist() == [True] * 3 + [False] * 10


@needs_real_data
def test_real_clips_are_kept_apart_and_real_parts_are_not_grouped(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPIPE_CACHE", str(tmp_path / ".cache"))
    photos = {path.name: path.read_bytes() for path in SHARED.glob("cows/*/images/*")}
    clips = {(name.rpartition("-")[0], side) for name, side in sides(open_photos(tmp_path, photos)).items()}
    assert len(clips) == len(dict(clips))
    assert PartDataset(str(SHARED / "bottle"), True, config()).grouping().count > 200


def test_clips_that_each_have_their_own_class_are_cut_so_that_all_are_learnt(tmp_path):
    names = [f"clip{n // 20}_{n % 20}.png" for n in range(60)]
    labels = {name: int(name[4]) for name in names}
    split = open_photos(tmp_path, dict(zip(names, unrelated(60), strict=True)), labels).survey.splits
    assert len(split["train"]["classes"]) == 3 and split["val"]["images"] >= 8


def test_the_gap_never_takes_a_class_s_last_photo(tmp_path):
    names = [*(f"a/x{chr(97 + n)}.png" for n in range(20)), "b/frame_0.png", "b/frame_1.png"]
    for name, photo in zip(names, unrelated(22), strict=True):
        write(tmp_path / name, photo)
    splits = ImageFolderDataset(str(tmp_path), True, config()).survey.splits
    assert splits["train"]["classes"]["b"] == splits["val"]["classes"]["b"] == 1


def test_a_part_s_shots_set_the_threshold_once_and_a_video_s_frames_or_a_lot_s_parts_all_do():
    files, chain = list(map(str, range(200))), np.column_stack([np.arange(199), np.arange(1, 200)])
    shots, lots = chain[chain[:, 1] % 5 > 0], chain[chain[:, 1] % 40 > 0]
    for links, evidence, scored in (
        (shots, Evidence.NAMES, 40),
        (chain, Evidence.NAMES, 200),
        (lots, Evidence.NAMES, 200),
        (lots, Evidence.TIMES, 200),
        (lots, Evidence.PICTURES, 5),
        (lots, Evidence.PATTERN, 5),
    ):
        grouping = Grouping.from_links(links, np.full(len(links), evidence), np.zeros(200, int))
        parts = Parts(files, grouping)
        assert len(parts.one_for_each(np.zeros(200))) == scored
        assert len(set(zip(grouping.groups, parts.folds(), strict=True))) == grouping.count


def test_augmented_copies_are_known_by_their_original_s_name(tmp_path):
    copies = [[name.format(n) for name in ("p{}.png", "p{}_flip.png", "aug_p{}.png", "p{} (1).png")] for n in range(12)]
    photos = dict(zip(np.ravel(copies), unrelated(48), strict=True))
    assert groups_of(open_photos(tmp_path, photos)) == set(map(frozenset, copies))


@pytest.mark.parametrize("names", [[f"IMG_{n:04}.png" for n in range(90)], shuffled_names(90)], ids=["own", "shuffled"])
def test_bursts_with_running_numbers_are_no_long_video(tmp_path, names):
    photos = [photo for burst in range(30) for photo in pan(burst, 3, step=4)]
    dataset = open_photos(tmp_path, dict(zip(names, photos, strict=True)))
    assert (
        groups_of(dataset) == set(map(frozenset, np.reshape(names, (30, 3)))) and "gap" not in sides(dataset).values()
    )


def test_a_class_s_name_makes_no_video_or_burst(tmp_path):
    for number, photo in enumerate(unrelated(60)):
        name = ["paper_clip", *(f"sku{n}" for n in range(5))][number // 10]
        write(tmp_path / name / f"{name}_{number % 10}.png", photo)
    assert ImageFolderDataset(str(tmp_path), True, config()).view("all", False).grouping().count == 60
