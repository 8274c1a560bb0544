"""What a Model knows, its answers as arrays, its threshold, its streams, and where it tests and deploys."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import supervision as sv
import torch
from helpers import ODD_NAMES, passing_frames, python, read_json, results, scenes, write, write_video

from edgepipe import Model, UsageError, load, main
from pipeline.engine import stream
from pipeline.results.checkpoint import PRETRAINED_DETECTOR, find_best_snapshot
from pipeline.tasks import Detection

IMAGE, BLANK = next(scenes(1, seed=3))[0], np.full((60, 100, 3), 110, np.uint8)
DOOR = {"door": [50, 60, 50, 0]}
TASK_NAMES = {"detector": "boxes", "segmenter": "masks", "poser": "keypoints", "turner": "rotated", "tagger": "tags"}
TASK_NAMES |= {"outliner": "instances", "inspector": "anomaly", "classifier": "classes", "binary": "classes"}


@pytest.fixture
def run(detector, tmp_path, monkeypatch):
    """A copy of the detector's run, as the default results folder."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(results(detector), tmp_path / "results")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", TASK_NAMES)
def test_each_task_s_run_bundle_and_onnx_file_describe_themselves_and_give_arrays(request, kind):
    task = request.getfixturevalue(kind)
    folder, photo = results(task), task.training_data().source(0)
    trained, bundle, onnx_file = map(load, (folder, folder / "deploy", *folder.glob("*.onnx")))
    has_boxes = kind in ("detector", "poser", "turner", "outliner")
    for model in (trained, bundle, onnx_file):
        assert isinstance(model, Model) and model.task == TASK_NAMES[kind] and model.task in repr(model)
        assert model.classes == list(task.decoder().classes) and model.thresholds == pytest.approx(trained.thresholds)
        answer = model(photo)
        assert [model.classes[index] for index in answer.class_ids] == answer["labels"]
        assert answer.scores.tolist() == answer["scores"]
        assert answer.boxes.shape == (len(answer["labels"]) if has_boxes else 0, 4)
        if not (has_boxes or kind == "tagger"):
            with pytest.raises(UsageError, match=f"this model gives {model.task}"):
                model(photo, threshold=0.5)
            continue
        every, none = model(photo, threshold=0), model(photo, threshold=1)
        assert every.scores.min() < min(model.thresholds.values()) and model(photo) == answer
        assert (none.boxes.shape, none.scores.shape, none.class_ids.shape) == ((0, 4), (0,), (0,))
        assert (none.boxes.dtype, none.scores.dtype, none.class_ids.dtype) == (np.float64, np.float64, np.int64)
    proven, tested = read_json(folder / "deploy/verification.json")["metric"], read_json(folder / "eval/metrics.json")
    assert trained.metrics[task.best_metric] == tested[task.best_metric]
    assert bundle.metrics == {task.best_metric: proven["ncnn"]} and onnx_file.metrics == {}


@pytest.mark.parametrize("opts", [{}, {"DATA.TILE": [40, 60]}, {"DATA.CLASS_MAP": {ODD_NAMES[0]: "thing"}}], ids=str)
def test_a_call_s_threshold_does_what_the_key_does(detector, opts):
    answer = load(results(detector), opts=opts)(IMAGE, threshold=0.02)
    keyed = load(results(detector), opts=opts | {"PREDICT.SCORE_THRESHOLD": 0.02})(IMAGE)
    assert answer["labels"] == keyed["labels"] and np.allclose(answer.boxes, keyed.boxes)


def test_a_threshold_that_is_no_score_or_would_be_ignored_is_refused(detector):
    class OwnAnswers(Detection):
        def predict_step(self, image, output):
            return super().predict_step(image, output) | {"mine": True}

    with pytest.raises(UsageError, match="from 0 to 1, not 50"):
        load(results(detector) / "deploy")(IMAGE, threshold=50)
    with pytest.raises(UsageError, match="predict_step makes the answers"):
        load(results(detector), task=OwnAnswers)(IMAGE, threshold=0.5)


@pytest.mark.parametrize("threshold", [None, 1], ids=["objects", "empty"])
def test_the_way_to_supervision_and_to_pandas(detector, threshold):
    model = load(results(detector) / "deploy")
    answer = model(IMAGE, threshold=threshold)
    assert bool(answer["labels"]) == (threshold is None)
    detections = sv.Detections(answer.boxes, confidence=answer.scores, class_id=answer.class_ids)
    drawn = sv.BoxAnnotator().annotate(IMAGE.copy(), detections.with_nms())
    assert len(detections) == len(answer["labels"]) and (drawn != IMAGE).any() == (threshold is None)
    table = pd.DataFrame(answer.boxes, columns=["x1", "y1", "x2", "y2"])
    table = table.assign(label=answer["labels"], score=answer.scores)
    assert table.shape == (len(answer["labels"]), 6) and table["label"].tolist() == answer["labels"]


def test_a_stream_tracks_and_counts_as_the_command_does(run, tmp_path):
    clip = write_video(tmp_path / "clip.avi", passing_frames())
    main(["predict", str(clip), "--line", "door=50,60,50,0"])
    listed, counts = (read_json(run / "predict" / name) for name in ("predictions.json", "counts.json"))
    assert sum(count["in"] for count in counts["door"].values()) == 1
    for model in (load(run), load(run / "deploy")):
        answers = list(model.stream(clip, lines=DOOR))
        for answer, entry in zip(answers, listed, strict=True):
            assert (answer["file"], answer["ids"]) == (entry["file"], entry["ids"])
            assert np.allclose(answer.boxes, np.reshape(entry["boxes"], (-1, 4)), atol=0.01)
        assert answers[-1]["counts"] == counts != answers[0]["counts"] and answers[-1]["frame"] == 19
        in_the_loop = [answer.picture() for answer in model.stream(clip, lines=DOOR)]
        assert (answers[5].picture() == in_the_loop[5]).all()  # with the counts and the trails of its own time
        assert not any(answer["ids"] for answer in model.stream(clip, threshold=1))
        first = next(model.stream(clip, track=False))
        assert first["labels"] and "ids" not in first


def test_a_stream_is_lazy_and_holds_few_frames(detector, tmp_path, monkeypatch):
    model, clip = load(results(detector) / "deploy"), write_video(tmp_path / "clip.avi", passing_frames(6))
    monkeypatch.setattr(stream, "MAX_KEPT_BYTES", 2 * IMAGE.nbytes)
    answers = list(model.stream(clip))
    assert answers[-2].picture().shape == IMAGE.shape and answers[-3]._repr_png_() is None
    with pytest.raises(UsageError, match="inside the loop"):
        answers[-3].picture()
    with model.stream(clip) as frames:
        assert next(frames)["frame"] == 0
    assert list(frames) == []

    write(tmp_path / "photos/a.png", BLANK), write(tmp_path / "photos/more/b.png", BLANK)
    photos = model.stream(tmp_path / "photos")
    assert next(photos) == {"file": "a.png", **model(BLANK)}
    write(tmp_path / "photos/more/b.png", IMAGE)
    assert list(photos) == [{"file": "more/b.png", **model(IMAGE)}]


def test_what_cannot_be_streamed_or_counted_is_refused_at_once(detector, classifier, tmp_path):
    model, clip = load(results(detector) / "deploy"), write_video(tmp_path / "clip.avi", passing_frames(2))
    write(tmp_path / "a.png", IMAGE)
    for call, message in (
        (lambda: model.stream(tmp_path / "gone.mp4"), "there is no"),
        (lambda: model.stream(tmp_path, lines=DOOR), "need the times of a video"),
        (lambda: model.stream(clip, lines={"door": [1, 2, 3]}), "door"),
        (lambda: model.stream(clip, lines=DOOR, track=False), "track=False"),
        (lambda: load(results(classifier) / "deploy").stream(clip, lines=DOOR), "gives classes"),
        (lambda: model(clip), r"stream\(\)"),
        (model.test, "is a bundle"),
        (model.deploy, "is a bundle"),
    ):
        with pytest.raises(UsageError, match=message):
            call()


def test_a_bundle_streams_without_torch(detector, tmp_path):
    clip = write_video(tmp_path / "clip.avi", passing_frames(2))
    code = "import sys, edgepipe; [answer.picture() for answer in edgepipe.load(sys.argv[1]).stream(sys.argv[2])]"
    python("-c", f"{code}; assert 'torch' not in sys.modules", results(detector) / "deploy", clip, check=0)


def test_a_model_tests_and_deploys_in_its_own_run_from_any_directory(run, tmp_path, monkeypatch):
    model = load("results")
    shutil.rmtree(run / "eval")
    (tmp_path / "elsewhere").mkdir(), monkeypatch.chdir(tmp_path / "elsewhere")
    assert model.test()["AP"] == model.metrics["AP"] == read_json(run / "eval/metrics.json")["AP"]
    bundle = model.deploy(target="onnxruntime", threshold=0.125)
    assert bundle == run / "deploy_onnxruntime" and set(load(bundle).thresholds.values()) == {0.125}
    assert not os.listdir()


def test_other_weights_get_neither_a_run_s_metrics_nor_its_folder(run, detector):
    other = load(shutil.copy(PRETRAINED_DETECTOR, run / "snapshots/other.safetensors"))
    assert other.metrics == {} and len(other.classes) == 80
    with pytest.raises(UsageError, match="no labelled photos"):
        other.test()
    before, model = contents(run), load(shutil.copy(find_best_snapshot(run), "copy.pth"))
    assert model.metrics == {} and model.test()["AP"] == load(run).metrics["AP"]
    (spare,) = run.glob("copy_*/eval/metrics.json")
    assert read_json(spare)["AP"] == model.metrics["AP"] and before.items() <= contents(run).items()
    with pytest.raises(UsageError, match="holds the run of another model"):
        model.deploy(output="results")
    shutil.copy(run / "snapshots/other.safetensors", "copy.pth")
    with pytest.raises(UsageError, match="has changed"):
        model.test()


def test_a_run_of_one_s_own_task_opens_as_its_bundle_without_the_class(run):
    best = find_best_snapshot(run)
    state = torch.load(best, weights_only=True)
    state["config"]["MODEL"]["MY_KEY"] = 1  # as a subclass would declare it
    torch.save(state, best)
    with pytest.raises(UsageError, match="with its task's class as task="):
        load(run).test()
    with pytest.raises(UsageError, match=r"MY_KEY.*give its class as task="):
        load(best)
