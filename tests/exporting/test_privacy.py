"""Bundles and reports are passed on, so they hold no password and no path. A bundle holds no photo either."""

import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import onnx
import pytest
import torch
from helpers import REPOSITORY, dotted, hook, python, read_json, require_target, results

from pipeline import export, main, read_image
from pipeline.config.choices import TARGETS
from pipeline.deploy.infer import self_test
from pipeline.exporting.targets.onnxruntime.target import OnnxRuntimeTarget
from pipeline.privacy import hide_locations, hide_paths, name_weights
from pipeline.results.checkpoint import find_best_snapshot
from pipeline.results.names import BUNDLE_DIRS
from pipeline.runtime.passwords import hide_passwords
from pipeline.runtime.selftest import read_vectors
from pipeline.tasks import Classification

PASSWORD, CLIENT = "s3cret", "acme widgets"


def likeness(picture, photo):
    """The correlation of their detail, which the photos' common tint has no part in."""
    one, other = (cv2.resize(np.float32(image), (24, 16), interpolation=cv2.INTER_AREA) for image in (picture, photo))
    return np.corrcoef((one - one.mean((0, 1))).ravel(), (other - other.mean((0, 1))).ravel())[0, 1]


@pytest.mark.plots
def test_no_bundle_or_report_holds_a_password_a_path_or_a_photo(classifier, tmp_path):
    for target in TARGETS:
        require_target(target)
    private, run = tmp_path / CLIENT, tmp_path / CLIENT / "run"
    data = shutil.copytree(classifier.pipe_cfg.DATA.ROOT, private / "data")
    weights = shutil.copy(find_best_snapshot(results(classifier)), private)
    keys = {"SETS": [str(data)], "UNLABELLED": str(data), "HOOKS": [hook("Counter", token=PASSWORD)], "CROP": 1.0}
    keys |= {"RESIZE": "stretch", "WANDB_NAME": f"rtsp://admin:{PASSWORD}@camera/live", "TARGETS": list(TARGETS)}
    task = Classification.from_config(None, dotted(keys), weights=weights, data=data, output=run, mode="test")
    task.test()
    task.deploy()

    planted = [PASSWORD, *CLIENT.split(), tmp_path.name, str(REPOSITORY), sys.prefix, "/tmp/tmp"]
    files = [path for bundle in BUNDLE_DIRS for path in (run / bundle).rglob("*") if path.is_file()]
    for file in [*files, *run.glob("*.onnx"), run / "report.html"]:
        if not file.name.startswith("ort"):  # the browser's runtime, which is its makers' file
            assert not [word for word in planted if word.encode() in file.read_bytes()], file
    assert "--output .../run" in (run / "report.html").read_text()

    photos = list(map(read_image, data.rglob("*.png")))
    for bundle in BUNDLE_DIRS:
        tensor = np.fromfile(run / bundle / "self_test.f32", "<f4")[: 3 * 16 * 24].reshape(3, 16, 24)
        case = read_vectors((run / bundle / "self_test.vectors").read_bytes())[1]
        picture = np.frombuffer(case["image"], np.uint8).reshape(20, 36, 3)
        assert likeness(tensor.transpose(1, 2, 0), picture) > 0.8  # so the measure does see a copy
        assert max(likeness(shown, photo) for shown in (tensor.transpose(1, 2, 0), picture) for photo in photos) < 0.3


class Distribution(torch.nn.Linear):
    def forward(self, shares):
        assert torch.jit.is_tracing() or torch.allclose(shares.sum(1), torch.ones(1))
        return super().forward(shares)


@pytest.mark.parametrize("kind", [torch.nn.Linear, Distribution])
def test_a_sample_that_is_no_photo_stays_out_too(tmp_path, kind):
    samples = torch.rand(3, 40, generator=torch.Generator().manual_seed(0)).softmax(1)
    export(kind(40, 2), samples, tmp_path, targets=["onnxruntime"])
    stored = np.fromfile(tmp_path / "deploy_onnxruntime/self_test.f32", "<f4")[:40]
    assert np.abs(np.corrcoef(stored, samples)[0, 1:]).max() < 0.6
    assert self_test(tmp_path / "deploy_onnxruntime", 1)


def test_the_newer_exporter_s_stack_traces_stay_out(tmp_path, monkeypatch):
    monkeypatch.setattr(OnnxRuntimeTarget, "routes", ("onnx-dynamo",))
    export(torch.nn.Linear(4, 2), torch.rand(2, 4), tmp_path, targets=["onnxruntime"])
    model = onnx.load(tmp_path / "deploy_onnxruntime/model.onnx")
    assert ".py" not in str(model)
    assert read_json(tmp_path / "deploy_onnxruntime/verification.json")["route"] == "onnx-dynamo"


@pytest.mark.parametrize(
    "words",
    [
        ["deploy", "--source", f"rtsp://admin:{PASSWORD}@camera/live"],
        ["deploy", "--source", f"rtsp://camera/user=admin&password={PASSWORD}"],
        ["deploy", "--source", f"rtsp:/admin:{PASSWORD}@camera/live"],
        ["predict", "--source", f"admin:{PASSWORD}@camera/live"],
        ["predict", "--source", f"camera/video.cgi?user=admin&pwd={PASSWORD}"],
        ["predict", "--oops", f"rtsp://admin:{PASSWORD}@camera/live"],
        ["check", "--data", f"https://admin:{PASSWORD}@server/data"],
        ["check", "--cfg", "voc.yml", "--opts", "PIPELINE.DATA.ROOT", f"https://server/data/{PASSWORD}"],
        ["predict", "--source", ".", "--weights", f"https://server/best.pth?token={PASSWORD}"],
    ],
)
def test_an_address_in_place_of_a_path_is_refused_without_its_password(tmp_path, capsys, words):
    with pytest.raises(SystemExit, match="2"):
        main(["--output", str(tmp_path / "run"), "--mode", *words])
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert PASSWORD not in "".join([*capsys.readouterr(), *written])


def test_ffmpeg_prints_no_password_for_a_playlist_that_fails(bundle_of):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200), self.end_headers()
            if self.path.endswith(".m3u8"):
                self.wfile.write(b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n0.ts\n#EXT-X-ENDLIST\n")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/live.m3u8"
        done = python(bundle_of("classifier") / "infer.py", address, check=2)
        server.shutdown()
    assert PASSWORD not in done.stdout + done.stderr


def test_only_paths_and_passwords_are_hidden(tmp_path):
    (tmp_path / CLIENT).mkdir()
    text = f"/stem/Conv differs in '{tmp_path}/{CLIENT}/gone/net.py:12' and/or {tmp_path}/a.onnx, at 3/4 for a@2x.png"
    assert hide_paths(text) == "/stem/Conv differs in 'net.py:12' and/or a.onnx, at 3/4 for a@2x.png"
    assert hide_passwords(text) == text
    assert name_weights(r"C:\my runs\a\best.pth (raw weights)") == "best.pth (raw weights)"
    assert name_weights("the transformers detector owner/name") == "the transformers detector owner/name"
    settings = {"CLASSES": ["/m/01g317"], "ARCH": "torchvision/resnet18", "FILES": ["~/a", "D:/b", "../c"]}
    assert hide_locations("", settings) == settings | {"FILES": ["..."] * 3}


@pytest.mark.parametrize(
    "words", [[f"camera/live?pwd={PASSWORD}"], ["--oops", "a", "-x", f"rtsp://a:{PASSWORD}@camera"]]
)
def test_infer_py_repeats_no_password_of_a_mistyped_command(bundle_of, words):
    done = python(bundle_of("classifier") / "infer.py", *words, check=2)
    assert "camera" in done.stderr and PASSWORD not in done.stdout + done.stderr
