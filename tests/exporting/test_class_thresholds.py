"""A detector's threshold for each class holds in every language, until the user sets one for all."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from buffers import STRICT, run
from helpers import dotted, needs_compiler, python, read_json, require_target, results, scenes, snapshot, write

from pipeline import load
from pipeline.deploy.infer import Model, Tracker
from pipeline.tasks import Detection

PHOTOS = [image for image, _ in scenes(3, seed=11)]


@pytest.fixture(scope="module")
def deaf(detector, tmp_path_factory):
    """The folder and the checkpoint of a detector whose first class has a threshold that nothing reaches."""
    require_target("web")
    folder, state = tmp_path_factory.mktemp("deaf"), snapshot(results(detector), "best")
    state["validation"] |= {f"{name}/score_threshold": 0.2 for name in detector.classes}
    state["validation"][f"{detector.classes[0]}/score_threshold"] = 0.9999
    torch.save(state, folder / "deaf.pth")
    keys = dotted({"TARGETS": ["ncnn", "web"]})
    Detection.from_config(None, keys, weights=folder / "deaf.pth", output=folder / "run", mode="deploy").deploy()
    return folder


def said(model):
    return {label for photo in PHOTOS for label in model(photo)["labels"]}


def test_the_checkpoint_the_bundle_and_its_onnx_file_keep_to_them(deaf, detector):
    assert read_json(deaf / "run/deploy/detector.json")[1]["thresholds"] == [0.9999, 0.2, 0.2]
    for model in ("deaf.pth", "run/deploy"):
        assert said(load(deaf / model)) == set(detector.classes[1:])
    for weights in (deaf / "deaf.pth", deaf / "run/deploy_web/detector.onnx"):
        for keys, wanted in (({}, [0.9999, 0.2, 0.2]), ({"SCORE_THRESHOLD": 0.3}, [0.3] * 3)):
            task = Detection.from_config(None, dotted(keys), weights=weights, output=deaf / "other", mode="predict")
            task.predictor()
            assert list(task.decoder().thresholds.values()) == wanted


def test_a_renamed_class_keeps_its_own(deaf, detector, tmp_path):
    for number, photo in enumerate(PHOTOS):
        write(tmp_path / f"photos/{number}.png", photo)
    keys = dotted({"CLASS_MAP": dict(zip(detector.classes, "abc", strict=True))})
    task = Detection.from_config(None, keys, weights=deaf / "deaf.pth", output=tmp_path / "out", mode="predict")
    assert {label for answer in task.predict(tmp_path / "photos") for label in answer["labels"]} == {"b", "c"}


@pytest.mark.parametrize("change", [{"score_threshold": 0.2}, {"thresholds": [0.2] * 3}])
def test_either_field_of_the_manifest_may_be_edited(deaf, detector, tmp_path, change):
    for name in ("deploy", "deploy_web"):
        bundle = shutil.copytree(deaf / "run" / name, tmp_path / name)
        network, post = read_json(bundle / "detector.json")
        write(bundle / "detector.json", json.dumps([network, post | change]))
    assert said(Model(tmp_path / "deploy")) == set(detector.classes)
    python(tmp_path / "deploy/infer.py", "--self-test", check=0)
    run("node", tmp_path / "deploy_web/infer.mjs", "--self-test")


@needs_compiler
def test_a_port_that_passes_over_them_fails_the_self_test(deaf, tmp_path):
    ncnn, web = (shutil.copytree(deaf / "run" / name, tmp_path / name) for name in ("deploy", "deploy_web"))
    for path, condition, never in (
        (ncnn / "infer.py", '"thresholds" in post', "False"),
        (ncnn / "cpp/edgepipe_core.h", "threshold == kScoreThreshold", "false"),
        (web / "infer.mjs", "post.score_threshold === post.fitted_threshold", "false"),
    ):
        write(path, path.read_text().replace(condition, never))
    assert "decoding gives another" in python(ncnn / "infer.py", "--self-test", check=1).stdout
    run("g++", *STRICT, ncnn / "cpp/replay.cpp", "-o", ncnn / "replay")
    assert "decoding gives another" in run(ncnn / "replay", ncnn, status=1)
    assert "decoding gives another" in run("node", web / "infer.mjs", "--self-test", status=1)


TRACKING = """
#include "edgepipe.h"
int main() {
    edgepipe::Tracker tracker(edgepipe::kScoreThreshold);
    std::vector<edgepipe::Tracked> tracked;
    for (int frame = 0; frame < 10; ++frame)
        tracker.update({{0, "", 0.9f, 0, 0, 9, 9, {}}, {1, "", 0.21f, 50, 0, 59, 9, {}}}, frame / 10.0, tracked);
    return tracked.size() == 1 && tracked[0].label == 1 && std::abs(tracker.least_score() - 0.04) < 1e-9 ? 0 : 1;
}
"""


@needs_compiler
def test_the_trackers_trust_each_class_from_its_own(deaf, tmp_path):
    tracker = Tracker({"a": 0.9999, "b": 0.2})
    answer = {"labels": ["a", "b"], "scores": [0.9, 0.21], "boxes": [[0, 0, 9, 9], [50, 0, 59, 9]]}
    assert [tracker.update(answer, frame / 10) for frame in range(10)][-1]["labels"] == ["b"]
    source = write(tmp_path / "track.cpp", TRACKING)
    run("g++", *STRICT, "-DEDGEPIPE_NO_NCNN", "-I", deaf / "run/deploy/cpp", source, "-o", tmp_path / "track")
    assert subprocess.run(tmp_path / "track").returncode == 0


def test_a_merged_box_is_given_whenever_one_of_its_parts_would_be(deaf, detector):
    def boxes(model):
        return [sorted(np.round(answer["boxes"], 1).tolist()) for answer in model(list(PHOTOS))]

    first, second, _ = detector.classes  # of which the first never reaches its threshold
    merged = load(deaf / "deaf.pth", opts=dotted({"CLASS_MAP": {first: "both", second: "both", "*": None}}))
    alone = load(deaf / "deaf.pth", opts=dotted({"CLASS_MAP": {second: "both", "*": None}}))
    assert boxes(merged) == boxes(alone) and any(boxes(alone))
