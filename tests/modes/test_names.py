"""Points and classes are matched by name: between data, checkpoints, results and DATA.CLASS_MAP."""

import json
import shutil

import numpy as np
import pytest
import torch
from drawings import POINTS, coco, write_drawn
from helpers import SMALL_DETECTOR, dotted, from_checkpoint, read_json, results, scenes, snapshot, write
from PIL import Image

from pipeline import UsageError, load, main
from pipeline.tasks import Keypoints, Segmentation


def pose_data(root, order=POINTS):
    for split in ("train", "val"):
        write_drawn(root / split, coco, "skeletons", count=6, prefix=split, order=order)
    return root


@pytest.fixture(scope="module")
def named_poser(poser, tmp_path_factory):
    """The trained model, with its numbered points named nose, chin and ear."""
    root = tmp_path_factory.mktemp("named")
    return fine_tuned(poser, pose_data(root / "data"), root / "run")


def fine_tuned(task, data, output):
    """For no steps, so that the weights are the ones that were carried over."""
    (weights,) = {*results(task).glob("snapshots/*_best.pth")} or results(task).glob("snapshots/*")
    keys = dotted(SMALL_DETECTOR | {"AFTER_TRAIN": False})
    tuned = Keypoints.from_config(None, keys, weights=weights, data=data, output=output, epochs=0)
    tuned.train()
    return tuned


def test_fine_tuning_gives_each_point_its_own_rows(named_poser, tmp_path):
    data = pose_data(tmp_path / "data", POINTS[::-1])
    for file in data.glob("*/*.json"):
        write(file, file.read_text().replace("chin", "tail"))
    tuned = fine_tuned(named_poser, data, tmp_path / "run")
    assert tuned.model_cfg.POINTS == ["ear", "tail", "nose"]
    for layer in tuned.model.point_layers:
        old, new = (snapshot(results(task), 0)["model"][f"{layer}.weight"].split(3) for task in (named_poser, tuned))
        assert torch.equal(new[0], old[2]) and torch.equal(new[2], old[0]) and not torch.equal(new[1], old[1])


def test_testing_and_scoring_match_points_by_name_and_refuse_others(named_poser, tmp_path):
    (weights,) = results(named_poser).glob("snapshots/*")
    data, flags = pose_data(tmp_path / "data", POINTS[::-1]), {"weights": weights, "mode": "test"}
    wanted = read_json(results(named_poser) / "eval/metrics.json")
    tested = Keypoints.from_config(None, data=data, output=tmp_path / "tested", **flags).test()
    scored = Keypoints.from_config(None, data=data, output=tmp_path / "scored", mode="score").score(
        tmp_path / "tested/eval/predictions.json"
    )
    assert tested["keypoint_AP"] == pytest.approx(wanted["keypoint_AP"]) == scored["keypoint_AP"] > 0
    runs = (results(named_poser), tmp_path / "tested")
    assert len({read_json(run / "eval/run.json")["labels_digest"] for run in runs}) == 1
    for file in data.glob("*/*.json"):
        write(file, file.read_text().replace("chin", "tail"))
    with pytest.raises(UsageError, match=r"ear, tail, nose, but the model's .* nose, chin, ear"):
        Keypoints.from_config(None, data=data, output=tmp_path / "other", **flags).test()
    with pytest.raises(UsageError, match="names the points nose, chin, ear"):
        Keypoints.from_config(None, data=data, output=tmp_path / "other", mode="score").score(
            tmp_path / "tested/eval/predictions.json"
        )


def changed_masks(segmenter, root, change):
    shutil.copytree(segmenter.pipe_cfg.DATA.ROOT, root)
    for file in root.glob("masks/*/*.png"):
        write(file, change(np.asarray(Image.open(file))))
    return root


def test_masks_are_scored_by_their_classes_names(segmenter, tmp_path):
    data = changed_masks(segmenter, tmp_path / "data", lambda mask: np.where(mask == 255, mask, 3 - mask))
    write(data / "classes.txt", "\n".join(segmenter.classes[::-1]))
    task = Segmentation.from_config(None, data=data, output=tmp_path / "run", mode="score")
    wanted = read_json(results(segmenter) / "eval/metrics.json")["mIoU"]
    assert task.score(results(segmenter) / "eval/predictions.json")["mIoU"] == pytest.approx(wanted)


def test_compare_sees_other_masks(segmenter, tmp_path, capsys):
    for name, shift in (("same", 0), ("moved", 1)):
        data = changed_masks(segmenter, tmp_path / f"{name}_data", lambda mask, by=shift: np.roll(mask, by, 1))
        from_checkpoint(segmenter, tmp_path / name, data=data).test()
        capsys.readouterr()
        main(["compare", str(results(segmenter)), str(tmp_path / name)])
        assert ("the test data differ" in capsys.readouterr().out) == bool(shift)


@pytest.mark.parametrize("name", ["poser", "segmenter", "classifier"])
def test_a_class_map_renames_merges_and_drops_while_predicting(request, name, tmp_path):
    trained, class_map = request.getfixturevalue(name), {"blue": "cool", "green": "cool", "red": None}
    photo = write(tmp_path / "photos/a.png", next(scenes(1))[0])  # of a blue and a green rectangle
    task = from_checkpoint(trained, tmp_path / "run", CLASS_MAP=class_map, DRAFTS=["labelme"])
    (answer,) = task.predict(photo)
    assert set(answer["labels"]) - {"background"} == {"cool"} and task.classes == trained.classes
    draft = json.dumps(read_json(tmp_path / "run/predict/drafts/labelme/a.json"))
    assert "cool" in draft and "green" not in draft
    assert load(results(trained), opts=dotted({"CLASS_MAP": class_map}))(photo)["labels"] == answer["labels"]
    if name == "segmenter":
        plain = load(results(trained))(photo)["mask"]
        merged = np.asarray(Image.open(tmp_path / "run/predict" / answer["mask"]))
        assert (merged[np.isin(plain, [1, 2])] == 1).all() and (merged[plain == 0] == 0).mean() > 0.9
