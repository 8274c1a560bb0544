"""A format is recognised by its reader, so --task and the task's config agree."""

import json

import numpy as np
import pytest
from dataset_helpers import BLANK, labels_and_boxes, open_detected, open_format, problems_text, write_two_splits
from helpers import write, written_config
from rods import rod

from pipeline import UsageError
from pipeline.data.formats import recognition
from pipeline.data.layout import detect_config
from pipeline.geometry import rotated_iou
from pipeline.run.options import Options
from pipeline.scripts import load_object
from pipeline.tasks.registry import TASKS

CORNERS = rod((50, 30), (40, 16), 30)
COORDS = [f"{value:.2f}" for value in CORNERS.ravel()]
SPACED = " ".join(COORDS)


def write_files(root, files, stems="ab"):
    """Write the photos, and the files. One with {} in its name is written for each photo."""
    for stem in stems:
        write(root / f"images/{stem}.png", BLANK)
        for name, content in files.items():
            write(root / name.format(stem), json.dumps(content) if isinstance(content, dict) else content)
    return root


def coco(name="car", **annotation):
    return {
        "categories": [{"id": 1, "name": name}],
        "images": [{"id": number, "file_name": f"{stem}.png"} for number, stem in enumerate("ab")],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [30, 22, 40, 16], **annotation} for n in (0, 1)],
    }


def outcome(root, **options):
    try:
        cfg = written_config(Options(data=root, output=root / "nowhere", **options), {"POINTS": []}, check=False)
        data = cfg.PIPELINE.DATA
        return labels_and_boxes(load_object(f"dataset.{data.SCRIPT}", data.LOADER, "")(data.ROOT, False, cfg, "all"))
    except UsageError as error:
        return str(error)


@pytest.mark.parametrize("form", ["coco", "kitti", "dota"])
def test_a_task_and_its_config_give_the_same(tmp_path, form):
    write_two_splits(tmp_path, form)
    outcomes = {task: outcome(tmp_path, task=task) for task in TASKS.keys() - {"anomaly"}}
    assert outcomes == {task: outcome(tmp_path, cfg=TASKS[task].config) for task in outcomes}
    refused = {task for task, found in outcomes.items() if "don't serve" in found}
    assert refused == {"classes", "keypoints", *(() if form == "dota" else ("masks", "instances"))}


ROTATED = {
    "cvat's coco": ({"x.json": coco(segmentation=[], attributes={"rotation": 30.0})}, "car"),
    "a number": ({"labelTxt/{}.txt": f"{SPACED} 1 0"}, "1"),
    "a number alone": ({"labelTxt/{}.txt": f"{SPACED} 1"}, "1"),
    "a digit first": ({"labelTxt/{}.txt": f"{SPACED} 2wheeler 0"}, "2wheeler"),
    "a number last": ({"labelTxt/{}.txt": f"{SPACED} Boeing 737"}, "Boeing 737"),
    "commas": ({"labelTxt/{}.txt": ",".join([*COORDS, "small car", "0"])}, "small car"),
    "commas and spaces": ({"labelTxt/{}.txt": ", ".join([*COORDS, "car", "0"])}, "car"),
    "0.0": ({"labelTxt/{}.txt": f"{SPACED} car 0.0\n{SPACED} car 1.0"}, "car"),
}


@pytest.mark.parametrize(("files", "name"), ROTATED.values(), ids=ROTATED)
def test_rotated_boxes_as_tools_write_them(tmp_path, files, name):
    dataset = open_detected(write_files(tmp_path, files), "rotated" if "x.json" in files else None)
    assert dataset.classes == [name] and not dataset.truth(0).ignored[0]
    assert rotated_iou(dataset.truth(0).details["corners"][0], CORNERS) > 0.99


CSV = "filename,class,xmin,ymin,xmax,ymax,{}\na.png,car,1,2,30,40,{}\nb.png,bus,1,2,30,40,{}"
REFUSED = {
    "five numbers": ({"x.json": coco(bbox=[50, 30, 40, 16, 30])}, "bbox has five numbers"),
    "coco's angle": ({"x.json": coco(angle=30)}, "`angle` has no known unit"),
    "corners in pixels": ({"labels/{}.txt": f"0 {SPACED}"}, "a.txt:1: these look like pixels"),
    "decimal commas": ({"labels/{}.txt": "0 0,5 0,5 0,2 0,2"}, "a.txt:1: .*not a comma"),
    "dota's decimal commas": ({"labelTxt/{}.txt": f"{SPACED} car 0".replace(".", ",")}, "a.txt:1: .*not a comma"),
    "a score": ({"labelTxt/{}.txt": f"{SPACED} car 0.87"}, "a.txt:1: .*ends in 'car 0.87'"),
    "csv's angle": ({"x.csv": CSV.format("angle", 30, 0)}, r"x.csv:1: `angle` could turn .*\{angle: null\}"),
    "csv's absent": ({"x.csv": CSV.format("present", 1, 0)}, "x.csv:1: `present` could say"),
    "tracks": ({"gt/gt.txt": "1,1,912,484,97,109,1,1,1.0"}, "holds no labels"),
    "broken json": ({"x.json": '{"images": [\n}'}, "x.json:2: broken JSON"),
    "broken xml": ({"{}.xml": "<annotation>\n<object>"}, "a.xml:2: broken XML"),
    "utf-16": ({"labels/{}.txt": "0 .5 .5 .2 .2".encode("utf-16")}, "a.txt: UTF-16"),
}


@pytest.mark.parametrize("task", [None, "rotated"])
@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_can_t_be_read_rightly_is_refused_with_its_cause(tmp_path, files, message, task):
    with pytest.raises(UsageError, match=message):
        open_detected(write_files(tmp_path, files), task)


def test_a_csv_of_boxes_uses_or_names_each_column(tmp_path):
    assert "not used: `camera`" in problems_text(
        open_detected(write_files(tmp_path, {"x.csv": CSV.format("camera", 1, 2)}))
    )
    dataset = open_detected(write_files(tmp_path, {"x.csv": CSV.format("difficult", 0, 1)}))
    assert [truth.ignored.tolist() for truth in dataset.truths()] == [[False], [True]]
    write_files(tmp_path, {"x.csv": CSV.format("kind", "a", "b").replace("xmin", "left")})
    dataset = open_detected(tmp_path, "boxes", COLUMNS={"left": "xmin", "kind": "label"})
    assert labels_and_boxes(dataset)[0] == (["a"], [[1, 2, 30, 40]])


def write_sixth_column(root, words):
    return write_files(root, {"labels/{}.txt": "".join(f"0 .5 .5 .2 .2 {word}\n" for word in words.split())})


@pytest.mark.parametrize("words", ["0.52", "-20", "30", "17.0", "17 64 131", "7 7"])
def test_a_sixth_column_that_could_be_an_angle_is_never_dropped_unasked(tmp_path, words):
    with pytest.raises(UsageError, match=r"a.txt:1: the sixth column.*DATA.COLUMNS='\{6: null\}'"):
        open_detected(write_sixth_column(tmp_path, words))
    assert labels_and_boxes(open_detected(tmp_path, COLUMNS={"6": None}))[0][1][0] == [40, 24, 60, 36]


def test_track_ids_are_said_to_be_so_unless_angles_are_asked_for(tmp_path):
    assert "taken for a track id" in problems_text(open_detected(write_sixth_column(tmp_path, "1 2 4 -1")))
    with pytest.raises(UsageError, match="could be an angle"):
        open_detected(tmp_path, "rotated")


def test_a_shape_outside_the_sample_serves_its_task(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.data.formats.format.MAX_SAMPLED_FILES", 2)
    write_files(tmp_path, {"labels/{}.txt": "0 .5 .5 .2 .2"}, "abc")
    write(tmp_path / "labels/b.txt", "0 .1 .1 .9 .1 .5 .9")
    assert "instances" not in detect_config(tmp_path, "").note
    assert len(open_detected(tmp_path, "instances")) == 3


def test_a_large_file_is_tried_once(tmp_path, monkeypatch):
    tried, try_readers = [], recognition._try_readers
    monkeypatch.setattr(recognition, "LARGE_BYTES", 10)
    monkeypatch.setattr(recognition, "_try_readers", lambda *args: tried.append(args[1]) or try_readers(*args))
    assert len(open_detected(write_two_splits(tmp_path, "coco"))) == 5 and len(tried) == 1


def test_a_broken_split_is_refused_and_other_files_are_no_labels(tmp_path):
    write_two_splits(tmp_path, "createml")
    for name, text in {
        "notes.json": "{oops",
        "results.json": '[{"image_id": 1}]',
        "stats.json": '{"images": 5}',
    }.items():
        write(tmp_path / name, text)
    assert len(open_detected(tmp_path)) == 5
    write(tmp_path / "valid/_annotations.createml.json", '[{"image": ')
    with pytest.raises(UsageError, match=r"valid/_annotations.createml.json:1: broken JSON"):
        open_detected(tmp_path)


def test_photos_in_folders_beside_broken_labels_are_no_classes(tmp_path):
    write(tmp_path / "day/a.png", BLANK), write(tmp_path / "night/b.png", BLANK)
    write(tmp_path / "x.json", json.dumps(coco())[:-9])
    with pytest.raises(UsageError, match=r"x.json:1: broken JSON"):
        open_detected(tmp_path)


@pytest.mark.parametrize("points", [[], ["nose"]])
@pytest.mark.parametrize("options", [{}, {"task": "keypoints"}, {"cfg": "pose.yml"}])
def test_an_empty_export_of_keypoints_is_refused_with_the_cause(tmp_path, points, options):
    tables = coco() | {"annotations": [], "categories": [{"id": 1, "name": "cow", "keypoints": points}]}
    said = outcome(write_files(tmp_path, {"annotations/person_keypoints_default.json": tables}), **options)
    assert "nothing to learn from" in said and "no annotations" in said and "--cfg" not in said


def numbered_mask(count):
    mask = np.zeros((60, 100), np.uint8)
    for number in range(1, count + 1):
        mask[10:50, 20 * number - 15 : 20 * number] = number
    return mask


@pytest.mark.parametrize(
    ("photo", "mask", "counts", "task"),
    [
        ("PNGImages/{}.png", "PedMasks/{}_mask.png", [2, 2], "instances"),
        ("{}_img.png", "{}_masks.png", [1, 3], "instances"),
        ("images/{}.png", "instances/{}.png", [1, 1], "instances"),
        ("images/{}.png", "masks/{}.png", [1, 2, 3, 4], "masks"),
        ("{}.png", "{}_masks.png", [1, 1], "masks"),
    ],
)
def test_masks_that_number_their_objects_are_instances(tmp_path, photo, mask, counts, task):
    for stem, count in enumerate(counts):
        write(tmp_path / photo.format(stem), BLANK), write(tmp_path / mask.format(stem), numbered_mask(count))
    assert open_detected(tmp_path).task == task
    assert [len(truth.labels) for truth in open_detected(tmp_path, "instances").truths()] == counts
    for other in ("classes", "tags"):
        with pytest.raises(UsageError, match=f"don't serve --task {other}"):
            open_detected(tmp_path, other)


def test_masks_of_objects_go_before_the_boxes_around_them(tmp_path):
    write_two_splits(tmp_path, "voc")
    for photo in list(tmp_path.glob("*/images/*.png")):
        write(photo.parents[1] / "SegmentationObject" / photo.name, numbered_mask(3))
    assert len(open_detected(tmp_path, "instances").truth(0).labels) == 3
    assert len(open_format(tmp_path, "voc").truth(0).labels) == 2


def test_track_ids_with_gaps_are_known_by_the_boxes_that_they_follow(tmp_path):
    for frame, stem in enumerate("abcd"):
        rows = "".join(f"0 {x + frame / 100} .5 .2 .2 {track}\n" for x, track in ((0.2, 3), (0.5, 17), (0.8, 88)))
        write_files(tmp_path, {"labels/{}.txt": rows}, stem)
    assert "taken for a track id" in problems_text(open_detected(tmp_path))


def test_dota_s_difficult_may_be_a_word(tmp_path):
    write_files(tmp_path, {"labelTxt/{}.txt": f"{SPACED} car False\n{SPACED} car True\n"})
    truth = next(iter(open_detected(tmp_path).truths()))
    assert truth.labels == ["car", "car"] and truth.ignored.tolist() == [False, True]


def test_voc_s_polygon_is_read_and_its_bare_angle_is_refused(tmp_path):
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>50</xmax><ymax>50</ymax>{}</bndbox>"
    voc = "<annotation><object><name>car</name>{}</object></annotation>"
    corners = "".join(f"<{'xy'[n % 2]}{n // 2}>{value}</{'xy'[n % 2]}{n // 2}>" for n, value in enumerate(COORDS))
    write_files(tmp_path, {"Annotations/{}.xml": voc.format(box.format("") + f"<polygon>{corners}</polygon>")})
    (found,) = next(iter(open_detected(tmp_path, "rotated").truths())).details["corners"]
    assert rotated_iou(found[None], CORNERS[None]) > 0.99
    write_files(tmp_path, {"Annotations/{}.xml": voc.format(box.format("<angle>30</angle>"))})
    with pytest.raises(UsageError, match="<angle> has no known unit"):
        open_detected(tmp_path)
