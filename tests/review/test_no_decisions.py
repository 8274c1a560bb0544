"""A review with no decisions gives back exactly the labels that went in."""

import json

import hotcoco
import numpy as np
import pytest
from formats import WRITERS, write_labelled, write_poses
from helpers import ODD_NAMES, SHARED, results, scenes, write, write_classes
from reviews import assert_same_labels, contents, reviewing
from rods import write_rods

from pipeline import main, read_dataset
from pipeline.data.formats import rle
from pipeline.data.layout import choose_candidate

COUNTS = {"train": 4, "val": 2}


def review(folder, *tasks, task=""):
    before = contents(folder)
    with reviewing(folder, task):
        pass
    reviewed = (folder / "reviewed").rename(folder.with_name("out"))
    assert contents(folder) == before
    for each in tasks:
        assert_same_labels(folder, reviewed, each)
    return reviewed


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_s_boxes_and_splits(tmp_path, form):
    data = write_labelled(tmp_path / "data", form, {name: scenes(count, seed=count) for name, count in COUNTS.items()})
    reviewed = review(data, None, "boxes", "tags")
    assert choose_candidate(reviewed, "")[0].task == choose_candidate(data, "")[0].task


@pytest.mark.parametrize(
    ("write_data", "tasks"),
    [
        (write_poses, [None, "keypoints", "boxes"]),
        (write_rods, [None, "rotated", "instances", "masks", "boxes"]),
        (write_classes, ["classes", "tags"]),
    ],
)
def test_keypoints_polygons_and_class_folders(tmp_path, write_data, tasks):
    review(write_data(tmp_path / "data", COUNTS), *tasks)


def test_coco_s_pieces_masks_crowds_and_photos_of_one_name(tmp_path):
    images, rows, mask = [], [], np.zeros((60, 100), bool)
    mask[10:30, 40:70] = True
    mask[15:20, 50:55] = False
    for number, (image, _) in enumerate(scenes(9)):
        name = f"cam{number % 3}/{number // 3}.png"
        write(tmp_path / "data" / name, image)
        images.append({"id": 100 + number, "file_name": name, "height": 60, "width": 100})
        shapes = [
            {"bbox": [0.1, 0.7, 30.3, 20.9], "segmentation": [[1, 1, 9, 1, 9, 9], [20, 10, 30, 10, 30, 20]], "area": 7},
            {"bbox": [40, 10, 30, 20], "segmentation": rle.encode(mask)},
            {"bbox": [40, 10, 30, 20], "segmentation": rle.encode(mask), "iscrowd": 1},
            {"bbox": [5, 30, 20, 20], "iscrowd": 1},
            {"bbox": [60, 30, 20, 10], "attributes": {"rotation": 30}},
        ]
        rows += [{"id": len(rows) + n, "image_id": 100 + number, "category_id": 7, **s} for n, s in enumerate(shapes)]
    categories = [{"id": 7, "name": ODD_NAMES[2]}, {"id": 3, "name": "unused"}]
    write(tmp_path / "data/labels.json", json.dumps({"images": images, "annotations": rows, "categories": categories}))
    reviewed = review(tmp_path / "data", None, "boxes", "instances", "rotated", "masks")
    other_tool = hotcoco.COCO(str(reviewed / "boxes.reviewed.json"))
    assert len(other_tool.getImgIds()) == 9 and len(other_tool.getAnnIds()) == 45


def test_labelme_s_groups_points_tags_and_lines(tmp_path):
    def shape(label, kind, points, group=None):
        return {"label": label, "shape_type": kind, "points": points, "group_id": group}

    for number, (image, _) in enumerate(scenes(6)):
        shapes = [
            shape("cow", "polygon", [[1, 1], [20, 2], [9, 19.5]], 5),
            shape("cow", "circle", [[70, 30], [75, 33]]),
            shape("nose", "point", [[5, 5]], 5),
            shape("tail", "point", [[70, 31]]),
            shape("__ignore__", "rectangle", [[80, 0], [99, 9]]),
            shape("fence", "linestrip", [[0, 50], [50, 55.25], [99, 50]]),
        ]
        write(tmp_path / f"data/{number}.png", image)
        write(tmp_path / f"data/{number}.json", json.dumps({"shapes": shapes, "flags": {"sunny": True, "wet": False}}))
    reviewed = review(tmp_path / "data", "keypoints", "boxes", "instances", "masks", "tags", "classes")
    assert (reviewed / "keypoints.reviewed.json").read_text().count("[[0.0, 50.0, 50.0, 55.25, 99.0, 50.0]]") == 6


def test_cvat_s_brush_masks_and_skeletons_and_kitti_s_regions(tmp_path):
    shapes = """<mask label="a" rle="0, 2, 2, 2" left="4" top="5" width="3" height="2"/>
        <ellipse label="b" cx="50" cy="30" rx="9" ry="5" rotation="20"/>
        <skeleton label="b"><points label="x" points="50,30" occluded="1"/><points label="y" points="0,0" outside="1"/>
        </skeleton>"""
    images = [f'<image name="{n}.png" width="100" height="60">{shapes}</image>' for n in range(5)]
    for number, (image, _) in enumerate(scenes(5)):
        write(tmp_path / f"cvat/data/{number}.png", image)
        write(tmp_path / f"kitti/data/image_2/{number}.png", image)
        rows = "Car 0.25 2 0 1.5 2 30 40 0 0 0 0 0 0 0\nDontCare -1 -1 0 50 2 70 40 0 0 0 0 0 0 0\n"
        write(tmp_path / f"kitti/data/label_2/{number}.txt", rows)
    write(tmp_path / "cvat/data/annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    review(tmp_path / "cvat/data", "keypoints", "instances", "masks", "boxes")
    review(tmp_path / "kitti/data", None, "boxes")


@pytest.mark.parametrize(
    ("teacher", "form", "task"),
    [
        ("detector", "yolo", "boxes"),
        ("outliner", "coco", "instances"),
        ("outliner", "labelme", "instances"),
        ("turner", "labelme", "rotated"),
        ("poser", "labelme", "keypoints"),
        ("segmenter", "coco", "masks"),
        ("tagger", "labelme", "tags"),
        ("classifier", "labelme", "classes"),
    ],
)
def test_each_task_s_drafts_stay_a_model_s(request, tmp_path, teacher, form, task):
    teacher = request.getfixturevalue(teacher)
    flags = ["--teacher", results(teacher), "--drafts", form, "--output", tmp_path / "run"]
    for photo in read_dataset(teacher.pipe_cfg.DATA.ROOT, task=task)[:6]:
        write(tmp_path / "photos" / photo.file.replace("/", "_"), photo.read())
    main(["label", *map(str, [tmp_path / "photos", *flags])])
    with reviewing(tmp_path / "run") as tab:
        cards = [card for each in tab.progress["classes"] for card in tab.cards(name=each["name"])]
        assert cards and tab.progress["drafts"] == tab.progress["photos"]["all"]
        assert task == "masks" or all(0 < card["score"] <= 1 for card in cards)
    assert_same_labels(tmp_path / "run/label" / form, tmp_path / "run/reviewed", task)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "tasks"),
    [("kitti", ["boxes"]), ("voc100/voc", ["boxes"]), ("aerial", ["rotated"]), ("cows", ["keypoints"]),
     ("ships", ["instances", "boxes"]), ("ppe", ["tags"]), ("trashnet", ["classes"])],
)  # fmt: skip
def test_real_datasets(tmp_path, name, tasks):
    if not SHARED.is_dir():
        pytest.skip("the real datasets are not here")
    (data := tmp_path / "data").mkdir()
    for path in (SHARED / name).iterdir():
        (data / path.name).symlink_to(path)
    review(data, *tasks, task=tasks[0])
