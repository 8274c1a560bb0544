"""infer.py where the shell expands nothing, OpenCV is old, or the cores are few."""

import json
import os
import sys
from unittest.mock import MagicMock

import cv2
import numpy as np
import onnxruntime
import pytest
from helpers import write

from pipeline.runtime import cli, threads
from pipeline.runtime.backends import NcnnBackend, OnnxRuntimeBackend
from pipeline.runtime.backends.backend import BackendOptions
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.nms import nms
from pipeline.runtime.sources import expand_sources

PHOTOS = ["day [1]/a.JPG", "day [1]/b.heic", "day [1]/cam/c.png"]
OTHERS = ["day [1]/._a.JPG", "day [1]/a.txt", "day [1]/.cache/d.png", "day [1]/run/.edgepipe", "day [1]/run/e.png"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*PHOTOS, *OTHERS, "clips/v.mp4", "notes/n.txt"):
        write(tmp_path / name, "")
    (tmp_path / "day [1]/cam/loop").symlink_to(tmp_path / "day [1]/cam")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("day [1]", PHOTOS),
        ("day [1]/*", PHOTOS),
        ("day*/?.JPG", PHOTOS[:1]),
        ("day*/[ab].*", PHOTOS[:2]),
        ("day [1]/a.txt", ["day [1]/a.txt"]),
        ("clips/*.mp4", ["clips/v.mp4"]),
        ("rtsp://camera/a?b=*", ["rtsp://camera/a?b=*"]),
    ],
)
def test_folders_and_patterns_stand_for_their_images(folder, source, expected):
    assert expand_sources([source]) == expected


@pytest.mark.parametrize("source", ["notes", "notes/*", "*.png"])
def test_a_source_with_no_images_is_refused(folder, source):
    with pytest.raises(BundleError, match="no images in"):
        expand_sources([source])


@pytest.mark.parametrize("flags", [[], ["--masks", "out"]])
def test_a_folder_is_answered_without_the_masks_of_an_earlier_run(tmp_path, monkeypatch, capsys, flags):
    model = MagicMock(spec=["spec", "kind", "__call__"], return_value={"mask": np.zeros((2, 3), np.uint8)})
    model.spec, model.kind.image_fields = {}, ["mask"]
    monkeypatch.setattr(cli, "Model", lambda *_, **__: model)
    monkeypatch.setattr(sys, "argv", ["infer.py", ".", *flags])
    monkeypatch.chdir(write(tmp_path / "a.png", "").parent)
    for _ in range(2):
        assert cli.main() == 0
        assert [answer["file"] for answer in json.loads(capsys.readouterr().out)] == ["./a.png"]


def test_nms_gives_opencv_lists_and_takes_its_older_column_of_rows(monkeypatch):
    def old_nms(boxes, scores, *thresholds, new_nms=cv2.dnn.NMSBoxes):
        assert isinstance(boxes, list)
        return np.reshape(new_nms(boxes, scores, *thresholds), (-1, 1))

    monkeypatch.setattr(cv2.dnn, "NMSBoxes", old_nms)
    assert nms(np.zeros(3), np.array([[0, 0, 4, 4.0], [0, 0, 4, 5], [6, 6, 9, 9]]), 0.5).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("files", "affinity", "expected"),
    [
        ({}, 16, 0),
        ({}, 3, 3),
        ({"cpu.max": "max 100000"}, 16, 0),
        ({"cpu.max": "150000 100000"}, 16, 2),
        ({"system.slice/cpu.max": "400000 100000", "system.slice/a.service/cpu.max": "max 100000"}, 8, 4),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 16, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16, 0),
    ],
)
def test_threads_keep_to_the_cores_that_are_allowed(tmp_path, monkeypatch, files, affinity, expected):
    for name, text in files.items():
        write(tmp_path / name, text)
    monkeypatch.setattr(threads, "CGROUPS", tmp_path)
    monkeypatch.setattr(threads, "OWN_CGROUPS", write(tmp_path / "own", "1:cpu:/\n0::/system.slice/a.service\n"))
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert threads.thread_limit() == expected


def test_onnxruntime_s_threads_do_not_spin(monkeypatch):
    session = MagicMock()
    session.return_value.get_providers.return_value = ["CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    OnnxRuntimeBackend(MagicMock(options={}), BackendOptions(0, None, []))
    settings = session.call_args.args[1]
    assert settings.intra_op_num_threads == 1  # as OMP_NUM_THREADS says
    assert settings.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_ncnn_alone_is_loaded_with_threads_that_do_not_spin(tmp_path, monkeypatch):
    write(tmp_path / "ncnn.py", "import os\nPOLICY = os.environ['OMP_WAIT_POLICY']\nraise ImportError(POLICY)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "ncnn", raising=False)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    with pytest.raises(ImportError, match="passive"):
        NcnnBackend(MagicMock(), BackendOptions(0, None, []))
    assert "OMP_WAIT_POLICY" not in os.environ
