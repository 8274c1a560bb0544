"""Videos, cameras and streams: in the bundle, from its command line, and in --mode predict."""

import csv
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest
from camera import PASSWORD, camera
from helpers import ODD_NAMES, passing_frames, python, read_json, results, write, write_video
from servers import wait_for

from pipeline import RunError, UsageError, main
from pipeline.deploy.infer import BundleError, Model
from pipeline.errors import Stopped
from pipeline.runtime.image import resize
from pipeline.runtime.video.addresses import redact_source
from pipeline.runtime.video.reader import VideoReader

RED = ODD_NAMES[2]
GATE = "gate=50,60,50,0"  # upwards, so "in" is to the right
COUNTED = {"gate": {RED: {"in": 1, "out": 0}}}


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.avi", passing_frames())


def frames_in(file):
    video = cv2.VideoCapture(str(file))
    return list(iter(lambda: video.read()[0], False))


@pytest.mark.parametrize("kind", ["detector", "tiled"])
def test_a_file_gives_every_frame_tracked_and_counted(bundle_of, clip, kind):
    infer = runpy.run_path(bundle_of(kind) / "infer.py")
    model = infer["Model"](bundle_of(kind))
    answers = list(model.stream(clip, lines={"gate": [50, 60, 50, 0]}))
    assert [answer["seconds"] for answer in answers] == pytest.approx(np.arange(20) / 10)
    assert answers[-1]["ids"] == [1] and answers[-1]["counts"] == COUNTED and answers[0]["counts"] == {"gate": {}}
    assert {"Tracker", "Counter"} <= set(infer["__all__"]) and model.post == Model(bundle_of(kind)).post


def test_a_stream_decodes_below_the_lowest_class_s_threshold(bundle_of, clip, monkeypatch):
    model, used = Model(bundle_of("detector")), []
    monkeypatch.setattr(Model, "decode", lambda self, *_: used.append(self.post["score_threshold"]) or {})
    with model.stream(clip) as stream:
        next(stream)
    assert used == [pytest.approx(min(model.thresholds.values()) / 5)]


def test_a_stream_slices_only_the_object_fields_of_a_user_s_decoder(bundle_of, clip):
    class Decoder:
        object_fields = ("notes",)
        frames = 0

        def decode(self, outputs, frame):
            self.frames += 1
            boxes = [[60, 20, 80, 40], [0, 0, 9, 9]]
            count = 1 if self.frames < 5 else 2  # so the fifth frame has an object with no id yet
            labels = model.post["classes"][:2]
            objects = {"labels": labels, "scores": [0.9, 0.9], "boxes": boxes, "notes": ["old", "new"]}
            return {field: values[:count] for field, values in objects.items()} | {"size": list(frame.size)}

    model = Model(bundle_of("detector"))
    model.decoder = Decoder()
    fifth = list(model.stream(clip))[4]
    assert (fifth["ids"], fifth["notes"], fifth["size"]) == ([1], ["old"], [60, 100])


def test_a_model_without_boxes_streams_but_does_not_count(bundle_of, clip):
    model = Model(bundle_of("classifier"))
    assert [answer["frame"] for answer in model.stream(clip) if answer["labels"]] == list(range(20))
    with pytest.raises(BundleError, match="gives none"):
        next(model.stream(clip, lines=[GATE]))


def test_bgr_frames_and_whole_ratios_give_the_same_answers(bundle_of):
    model, frame = Model(bundle_of("tiled")), cv2.resize(passing_frames()[5], (192, 108))
    assert model(frame[..., ::-1].copy(), bgr=True) == model(frame)
    for times in range(2, 18):
        noise = np.random.default_rng(times).integers(0, 256, (50 * times, 71 * times, 3), np.uint8)
        assert np.array_equal(resize(noise, (50, 71)), cv2.resize(noise, (71, 50), interpolation=cv2.INTER_AREA))


def test_infer_py_prints_events_and_writes_the_video(bundle_of, clip, tmp_path):
    infer, video_file = bundle_of("detector") / "infer.py", tmp_path / "out.mp4"
    event, totals = map(
        json.loads, python(infer, clip, "--line", GATE, "--video", video_file, check=0).stdout.splitlines()
    )
    assert (event["name"], event["id"], event["label"], event["direction"]) == ("gate", 1, RED, "in")
    assert (totals["counts"], totals["frames"], len(frames_in(video_file))) == (COUNTED, 20, 20)
    assert len(python(infer, clip, check=0).stdout.splitlines()) == 20
    assert "give pixels" in python(infer, clip, "--line", "a=0,0.5,1,0.5", check=0).stderr
    for words, message in [
        ([clip, "--video", video_file], "a new .mp4 file"),
        ([clip, "--line", "0,0,9,9"], "a name of its own"),
        ([clip, "--zone", "a=0,0,9,x"], "numbers between commas"),
        ([write(tmp_path / "bad.mp4", "no video")], "could be read"),
        ([tmp_path / "gone.mp4", "--track"], "there is no"),
        ([write(tmp_path / "a.png", passing_frames()[0]), "--track"], "tracking needs one"),
    ]:
        assert message in python(infer, *words, check=2).stderr


def test_a_live_source_gives_its_newest_frame_and_comes_back_after_a_break():
    warnings, frames = [], []
    with camera(passing_frames(), breaks_after=40) as address:
        video = VideoReader(address, warnings.append)
        for frame in video:
            frames.append(frame)
            time.sleep(0.1)
            if any("is back" in line for line in warnings):
                video.stop()
    assert video.is_live and video.dropped > len(frames) and "broken off" in warnings[0]
    assert video.dropped + len(frames) >= frames[-1].number + 1 and PASSWORD not in "".join(warnings)


def test_a_camera_s_number_is_opened_as_one(clip, monkeypatch):
    opened, real = [], cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda source: opened.append(source) or real(str(clip)))
    for source in (0, "2"):
        video = VideoReader(source)
        assert video.is_live and next(iter(video)).bgr.shape == (60, 100, 3)
    assert set(opened) == {0, 2}


@pytest.mark.parametrize("password", ["s3cret", "s3@cret", "s3/cret", "s3#cret", "s3?cret"])
def test_a_name_for_messages_holds_no_password(password):
    for address in (f"rtsp://admin:{password}@camera:554/a", f"rtsp://camera/user=a&password={password}"):
        assert "s3" not in redact_source(address) and "cret" not in redact_source(address)
    assert redact_source("rtsp://admin:x@camera:554/a?b") == "rtsp://camera:554"


def test_a_wrong_password_is_not_printed(bundle_of):
    with camera(passing_frames()) as address:
        done = python(bundle_of("detector") / "infer.py", address.replace(PASSWORD, "wr0ng"), check=2)
    assert "user and password" in done.stderr and "wr0ng" not in done.stdout + done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_infer_py_s_counts_and_video(bundle_of, tmp_path, number):
    with camera(passing_frames(100)) as address:
        command = [sys.executable, bundle_of("detector") / "infer.py", address, "--line", GATE, "--video", "out.mp4"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            event = json.loads(process.stdout.readline())  # it comes while the stream goes on
            process.send_signal(number)
            out, errors = process.communicate(timeout=60)
    assert process.returncode == 128 + number and event["name"] in json.loads(out.splitlines()[-1])["counts"]
    assert frames_in(tmp_path / "out.mp4") and b"dropped" in errors and PASSWORD.encode() not in out + errors


def test_predict_writes_counts_events_and_tracks(detector, clip, tmp_path):
    (best,) = results(detector).glob("snapshots/*_best.pth")
    flags = ["--mode", "predict", "--weights", str(best), "--output", str(tmp_path / "out"), "--source"]
    main([*flags, str(clip), "--line", GATE, "--zone", "=bay=50,0,100,0,100,60,50,60"])
    folder = tmp_path / "out/predict"
    assert read_json(folder / "counts.json") == COUNTED | {"=bay": {RED: {"in": 1, "out": 0}}}
    events = list(csv.DictReader((folder / "events.csv").open()))
    assert [(row["name"], row["id"], row["label"]) for row in events] == [("'=bay", "1", RED), ("gate", "1", RED)]
    tracks = np.loadtxt(folder / "tracks.txt", delimiter=",")
    assert tracks[-1] == pytest.approx([20, 1, 68, 14, 30, 32, 1, -1, -1, -1], abs=4) and len(tracks) > 13
    assert read_json(folder / "predictions.json")[-1]["ids"] == [1] and len(frames_in(folder / "clip.mp4")) == 20
    task = type(detector).from_config(weights=best, output=tmp_path / "out", track=True, mode="predict")
    with pytest.raises(UsageError, match="the times of a video"):
        task.predict(write(tmp_path / "a.png", passing_frames()[0]))
    assert (folder / "counts.json").exists()


def test_a_signal_ends_predict_on_a_stream_with_all_its_files(detector, tmp_path, capfd):
    (best,) = results(detector).glob("snapshots/*_best.pth")
    task = type(detector).from_config(weights=best, output=tmp_path, line=[GATE])

    def stop_soon():
        while not list(tmp_path.glob("predict/camera.mp4")):
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGTERM)

    with camera(passing_frames()) as address, pytest.raises(Stopped) as stop:
        threading.Thread(target=stop_soon, daemon=True).start()
        task.predict(address)
    assert stop.value.code == 143 and "gate" in read_json(tmp_path / "predict/counts.json")
    assert frames_in(tmp_path / "predict/camera.mp4") and read_json(tmp_path / "predict/predictions.json")
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"dropped" in written and PASSWORD.encode() not in written and PASSWORD not in "".join(capfd.readouterr())


def test_a_killed_count_keeps_its_events_and_its_video_and_refuses_a_second(detector, clip, tmp_path):
    (best,) = results(detector).glob("snapshots/*_best.pth")
    flags, events = ["--weights", best, "--output", tmp_path, "--line", GATE], tmp_path / "predict/events.csv"
    with (
        camera(passing_frames(60) + passing_frames(60)[::-1]) as address,
        subprocess.Popen([sys.executable, "-m", "pipeline", "predict", address, *flags]) as process,
    ):
        try:
            wait_for(lambda: events.exists() and events.read_text().count("gate") > 1, 120)
            with pytest.raises(UsageError, match="another run is using"):
                type(detector).from_config(weights=best, output=tmp_path, mode="predict").predict(clip)
        finally:
            process.kill()
    counted = events.read_text()
    assert frames_in(tmp_path / "predict/camera.mp4")
    main(["predict", str(clip), *map(str, flags)])
    assert (tmp_path / "earlier_events/1.csv").read_text() == counted and events.read_text().count("gate") == 1
    assert not (tmp_path / "predict/camera.mp4").exists()


def test_a_full_disk_leaves_the_events_so_far(detector, tmp_path):
    resource = pytest.importorskip("resource")
    (best,) = results(detector).glob("snapshots/*_best.pth")
    clip = write_video(tmp_path / "clip.avi", (passing_frames() + passing_frames()[::-1]) * 5)
    keys, limits = {"PIPELINE.PREDICT.PICTURES": False}, resource.getrlimit(resource.RLIMIT_FSIZE)
    task = type(detector).from_config(None, keys, weights=best, output=tmp_path / "out", line=[GATE], mode="predict")
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(RunError, match="could not write"):
            task.predict(clip)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "out/predict/events.csv").read_text().count("gate") >= 1
