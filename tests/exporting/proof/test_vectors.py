"""The test vectors: a bundle whose decoding or preprocessing is wrong fails its self-test, in every language."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from buffers import SANITISERS, STRICT, run
from helpers import BUNDLE_KINDS, needs_compiler, python, read_json, write

from pipeline import Preprocess, RunError, UsageError, export
from pipeline.decoders import Boxes, Classes
from pipeline.deploy.infer import self_test
from pipeline.exporting.targets.ncnn import cpp

# For each fault: the manifest's field, what becomes of it, and the step that notices.
FAULTS = {
    "strides": ("strides", lambda strides: [2 * stride for stride in strides], "decoding"),
    "last stride": ("strides", lambda strides: [*strides[:-1], 16.0], "decoding"),
    "classes": ("classes", lambda names: names[::-1], "classes"),
    "points": ("points", lambda names: names[::-1], "points"),
    "mean": ("mean", lambda mean: [value + 2 for value in mean], "preprocessing"),
    "colours": ("color", lambda _: "BGR", "preprocessing"),
    "resizing": ("resize", lambda _: "stretch", "preprocessing"),
    "overlap": ("nms_iou", lambda _: 0.1, "decoding"),
    "tile": ("tile", lambda tile: [tile[0], tile[1] + 9], "decoding"),
    "thresholds": ("thresholds", lambda thresholds: [0.999] * len(thresholds), "decoding"),
    "threshold": ("threshold", lambda threshold: threshold / 4, "decoding"),
}
CASES = [("detector", fault) for fault in ("strides", "last stride", "classes", "mean", "resizing", "overlap")]
CASES += [("classifier", "classes"), ("classifier", "colours"), ("binary", "threshold"), ("segmenter", "classes")]
CASES += [("poser", "points"), ("poser", "strides"), ("tiled", "tile"), ("yolo", "mean")]
CASES += [("tagger", "thresholds"), ("turner", "overlap"), ("outliner", "strides")]


def edit(bundle, field, change):
    """Changes the manifest, and the C++ constants alike."""
    (path,) = (path for path in bundle.glob("*.json") if path.name != "verification.json")
    network, post = manifest = read_json(path)
    holder = post if field in post else network["inputs"][0]
    holder[field] = change(holder[field])
    write(path, json.dumps(manifest))
    cpp.write_cpp(manifest, bundle)


def replay_in_cpp(bundle, *flags):
    run("g++", *STRICT, *flags, bundle / "cpp/replay.cpp", "-o", bundle / "replay")
    return subprocess.run([bundle / "replay", bundle], capture_output=True, text=True)


@needs_compiler
@pytest.mark.parametrize("kind", BUNDLE_KINDS)
def test_the_proof_replays_every_kind_in_python_and_cpp(bundle_of, kind):
    bundle = bundle_of(kind)
    assert read_json(bundle / "verification.json")["languages"] == ["python", "cpp"]
    assert "every step gives the proven result" in python(bundle / "infer.py", "--self-test", check=0).stdout
    vectors = (bundle / "self_test.vectors").read_bytes()
    assert len(re.findall(rb"rows [1-9]\d*\n", vectors)) >= (1 if kind in ("yolo", "tagger") else 2)


@pytest.mark.parametrize(("kind", "fault"), CASES)
def test_a_fault_fails_the_self_test_in_python_and_cpp(bundle_of, tmp_path, capsys, kind, fault):
    bundle, (field, change, step) = shutil.copytree(bundle_of(kind), tmp_path / "copy"), FAULTS[fault]
    edit(bundle, field, change)
    assert not self_test(bundle, 1)
    assert re.search(f"test vectors: .*{step}.*: FAILED", capsys.readouterr().out)
    if shutil.which("g++"):
        done = replay_in_cpp(bundle)
        assert done.returncode == 1 and step in done.stdout


@needs_compiler
def test_the_score_threshold_is_the_user_s_to_change(bundle_of, tmp_path):
    bundle = shutil.copytree(bundle_of("tiled"), tmp_path / "copy")
    edit(bundle, "score_threshold", lambda _: 0.9)
    assert self_test(bundle, 1) and replay_in_cpp(bundle, *SANITISERS).returncode == 0
    write(bundle / "self_test.vectors", (bundle / "self_test.vectors").read_bytes()[:-9])
    assert "cut" in subprocess.run([bundle / "replay", bundle], capture_output=True, text=True).stdout
    assert "self_test.vectors" in python(bundle / "infer.py", "--self-test", check=2).stderr


def export_tiny(folder, decoder=None, channels=6):
    torch.manual_seed(0)
    settings = {"preprocess": Preprocess((16, 24), "letterbox"), "decoder": decoder or Boxes(["a", "b"])}
    return export(torch.nn.Conv2d(3, channels, 4, 4), torch.rand(2, 3, 16, 24), folder, **settings)


@needs_compiler
def test_wrong_cpp_is_never_published(tmp_path, monkeypatch):
    sources = shutil.copytree(cpp.SOURCES, tmp_path / "cpp")
    header = sources / "edgepipe_boxes.h"
    write(header, header.read_text().replace("cell % columns + 0.5", "cell % columns + 0.0"))
    monkeypatch.setattr(cpp, "SOURCES", sources)
    with pytest.raises(RunError, match=r"C\+\+: .*decoding gives another answer"):
        export_tiny(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("compiler", "reason"), [("no-such-compiler", "no C++ compiler"), ("false", "builds no")])
def test_without_a_working_compiler_the_proof_says_what_was_left_out(tmp_path, monkeypatch, compiler, reason):
    monkeypatch.setenv("CXX", compiler)
    proof = export_tiny(tmp_path)
    assert proof["languages"] == ["python"] and any(reason in note for note in proof["notes"])


def test_a_model_whose_boxes_all_tie_is_not_blamed(tmp_path):
    model = torch.nn.Conv2d(3, 5, 4, 4)
    model.weight.data.mul_(1e-7), model.bias.data.fill_(2.0)  # neighbours overlap by NMS's very limit
    preprocess = Preprocess((32, 48), "letterbox")
    assert export(model, torch.rand(2, 3, 32, 48), tmp_path, preprocess=preprocess, decoder=Boxes(["a"]))["passed"]


def test_a_task_that_no_kind_decodes_is_refused(tmp_path):
    class Rotated(Boxes):
        def manifest_entry(self, dims, input_size):
            return super().manifest_entry(dims, input_size) | {"task": "rotated_detection"}

    with pytest.raises(UsageError, match="'rotated_detection', which no bundle can decode"):
        export_tiny(tmp_path, Rotated(["a", "b"]))


def test_export_holds_a_subclass_of_a_built_in_decoder_to_its_bundle(tmp_path):
    class Doubtful(Classes):
        def decode(self, outputs, frame):
            answer = super().decode(outputs, frame)
            return answer | {"scores": np.sqrt(answer["scores"]).tolist()}

    with pytest.raises(RunError, match="decoding"):
        export_tiny(tmp_path, Doubtful(list(map(str, range(24)))), channels=1)
