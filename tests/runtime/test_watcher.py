"""The service's counting and keeping, a frame at a time."""

import json
import math
import re
import sqlite3
import threading
import time
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from footage import landscape
from helpers import are_one_clip, read_json, write

from pipeline import main
from pipeline.deploy.infer import BundleError, Model, read_image
from pipeline.runtime.service import kept_frames, outbox, watcher
from pipeline.runtime.service.editing import apply_shape_flags, put_shape, remove_shape
from pipeline.runtime.service.kept_frames import FrameKeeper
from pipeline.runtime.service.live_view import LiveView
from pipeline.runtime.service.served_model import ServedModel, serve_bundle
from pipeline.runtime.service.store import NewEvent, Store
from pipeline.runtime.service.watcher import Watcher
from pipeline.runtime.video.reader import VideoFrame

DOOR, BAY = {"door": [0.0, 200.0, 400.0, 200.0]}, {"bay": [100.0, 100.0, 300.0, 100.0, 300.0, 300.0, 100.0, 300.0]}


class Camera:
    """A service that sees cars wherever it is told."""

    def __init__(self, folder, lines=(), zones=(), side=400):
        self.store, self.number, self.side = Store(folder / "state.sqlite"), 0, side
        apply_shape_flags(self.store, dict(lines), dict(zones))
        model = ServedModel(lambda *_: self.answer, ["car"], (), {"car": 0.5}, has_boxes=True)
        self.watcher = Watcher(model, None, None, self.store, None)

    def show(self, frames):
        for centres in frames:
            boxes = [np.multiply([x - 20, y - 20, x + 20, y + 20], self.side / 400).tolist() for x, y in centres]
            self.answer = {"labels": ["car"] * len(boxes), "scores": [0.9] * len(boxes), "boxes": boxes}
            self.watcher.step(VideoFrame(self.number, self.number / 10, np.zeros((self.side, self.side, 3), np.uint8)))
            self.number += 1
        return [(event.name, event.id, event.direction) for event in self.store.events_after(0, 100)]


def downwards(x=50):
    return [[(x, y)] for y in range(100, 300, 10)]


def test_after_a_restart_one_who_stayed_keeps_its_id_and_one_who_left_is_counted_out(tmp_path, monkeypatch):
    before = Camera(tmp_path, zones=BAY).show([[(150, 150), (250, 250)]] * 5)
    assert before == [("bay", 1, "in"), ("bay", 2, "in")]
    monkeypatch.setattr(time, "time", lambda later=time.time() + 60: later)  # noqa: B008
    camera = Camera(tmp_path, side=800)
    after = camera.show([[(151, 150)]] * 70 + [[(250, 250)]] * 70)
    assert after == [*before, ("bay", 2, "out"), ("bay", 3, "in"), ("bay", 1, "out")]
    assert [event.stay for event in camera.store.events_after(2, 9)] == [0, None, pytest.approx(67, abs=1)]


def test_a_clock_that_jumps_disturbs_no_track(tmp_path, monkeypatch):
    camera, frames = Camera(tmp_path, DOOR), downwards()
    for jump, part in ((0, frames[:5]), (1e9, frames[5:10]), (1e6, frames[10:])):
        monkeypatch.setattr(time, "time", lambda: jump)  # noqa: B023
        events = camera.show(part)
    assert events == [("door", 1, "in")] and camera.store.events_after(0, 1)[0].time == 1e6


def test_events_wait_for_a_full_disk_and_the_counting_goes_on(tmp_path, monkeypatch):
    camera = Camera(tmp_path, DOOR)
    with monkeypatch.context() as full:
        for writing in ("save", "editing_shapes"):
            full.setattr(camera.store, writing, MagicMock(side_effect=sqlite3.OperationalError("disk is full")))
        assert camera.show(downwards() + downwards(350)) == [] and "disk is full" in camera.watcher.trouble
    monkeypatch.setattr(watcher, "RETRY_SECONDS", 0)
    assert camera.show([[]]) == [("door", 1, "in"), ("door", 2, "in")] and not camera.watcher.trouble


def test_editing_keeps_counts_and_stays_and_counts_nothing_itself(tmp_path):
    camera = Camera(tmp_path, DOOR, BAY)
    store, standing = camera.store, [[(200, 290)]] * 3
    events = camera.show(downwards(200))
    put_shape(store, 1, "gate", "line", [0, 390, 400, 390], [400, 400])  # over the car
    assert camera.show(standing) == [("bay", 1, "in"), ("gate", 1, "in")] != events
    apply_shape_flags(store, DOOR, BAY)  # the same flags as before don't undo that
    remove_shape(store, 2)
    assert store.counts() == {"gate": {"car": {"in": 1, "out": 0}}}
    assert put_shape(store, None, "bay", "zone", BAY["bay"], None).key == 2 and "car" in store.counts()["bay"]


@pytest.mark.parametrize(
    ("name", "kind", "points", "message"),
    [
        ("door", "line", [0, 0, 9, 9], "is taken"),
        (" ", "line", [0, 0, 9, 9], "needs a name"),
        ("a", "circle", [0, 0, 9, 9], "a line or a zone"),
        ("a", "zone", [0, 0, 9, 9], "three or more corners"),
        ("a", "line", {"x": 1}, "pairs of x and y"),
        ("a", "line", [0, 0, 1e300, 9], "near the picture"),
    ],
)
def test_a_bad_shape_is_named_and_changes_nothing(tmp_path, name, kind, points, message):
    store = Camera(tmp_path, DOOR).store
    with pytest.raises(ValueError, match=message):
        put_shape(store, None, name, kind, points, None)
    assert list(Store(tmp_path / "state.sqlite").counts()) == list(store.counts()) == ["door"]


def test_a_newer_state_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "state.sqlite").execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(BundleError, match="newer format 2"):
        Store(tmp_path / "state.sqlite")


def test_only_the_newest_events_wait_for_a_receiver(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING_EVENTS", 150)
    store, stop, sent = Store(tmp_path / "state.sqlite"), threading.Event(), []
    receiver = outbox.Outbox("test", "it", store, stop)
    receiver.send = lambda event: sent.append(event.number) or stop.set()
    store.save([NewEvent(0, None, None, "a")] * 200)
    receiver.run()
    assert sent == list(range(51, 201)) and Store(tmp_path / "state.sqlite").settings["sent to test"] == 200


def offer(keeper, scores_by_scene):
    for seconds, (scene, score) in enumerate(scores_by_scene):
        answer = {"labels": ["car", "car"], "scores": [0.99, score], "boxes": [[0, 0, 9, 9], [20, 20, 40, 40]]}
        keeper.consider(landscape(scene, (60, 80)), answer, seconds)


def test_the_kept_frames_are_the_most_doubtful_unlike_ones_and_a_correction_stays(tmp_path):
    def drafts():
        return {round(read_json(file)["doubt"], 2): file for file in tmp_path.glob("*.json")}

    model = ServedModel(None, ["car"], (), {"car": 0.5}, has_boxes=True)
    offer(FrameKeeper(tmp_path, 3, model, None), [(1, 0.95), (2, 0.4), (2, 0.3), (2, 0.45), (3, 0.3)])
    assert drafts().keys() == {0.9, 0.6} and len(read_json(drafts()[0.9])["shapes"]) == 1
    keeper = FrameKeeper(tmp_path, 3, model, None)  # after a restart
    write(drafts()[0.6], json.dumps(read_json(drafts()[0.6]) | {"shapes": []}))
    offer(keeper, [(4, 0.35), (5, 0.52), (5, 0.52), (7, 0.3), (3, 0.5)])
    assert drafts().keys() == {0.6, 0.9, 0.96}
    photos = list(tmp_path.glob("*.jpg"))
    assert len(photos) == 3 and are_one_clip(photos)


@pytest.mark.parametrize(
    ("kind", "task"),
    [
        *[("detector", "boxes"), ("turner", "rotated"), ("poser", "keypoints"), ("outliner", "instances")],
        *[("segmenter", "masks"), ("classifier", "classes"), ("tagger", "tags"), ("inspector", "anomaly")],
    ],
)
def test_every_task_is_shown_and_its_kept_frames_are_a_dataset(kind, task, request, bundle_of, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_frames, "MIN_DOUBT", -math.inf), monkeypatch.setattr(kept_frames, "MIN_CHANGED_SHARE", 0)
    model, store = serve_bundle(Model(bundle_of(kind), 1)), Store(tmp_path / "state.sqlite")
    service = Watcher(model, None, None, store, FrameKeeper(tmp_path / "kept", 12, model, None))
    files = sorted(Path(request.getfixturevalue(kind).pipe_cfg.DATA.ROOT).rglob("*"))
    photos = [
        file for file in files if file.suffix in (".png", ".jpg") and not re.search("mask|truth", str(file.parts[-3:]))
    ]
    for number, photo in enumerate(photos[:: len(photos) // 12][:12]):
        service.step(VideoFrame(number, number + 1.0, read_image(photo)[..., ::-1].copy()))
        view = LiveView().of(service.latest)
        assert view["picture"].startswith("data:image/jpeg") and "labels" in json.loads(json.dumps(view))["answer"]
    assert model.has_boxes or store.events_after(0, 99)[-1].label == service.verdict
    main(["check", str(tmp_path / "kept"), "--task", task, "--output", str(tmp_path / "out")])
    said = "good, by its name" if task == "anomaly" else "12 images are model-labelled"
    assert said in (tmp_path / "out/log.txt").read_text()


def test_an_unusable_frame_is_a_verdict_of_its_own_and_is_not_kept(bundle_of, tmp_path):
    model, store = serve_bundle(Model(bundle_of("inspector"), 1)), Store(tmp_path / "state.sqlite")
    service = Watcher(model, None, None, store, FrameKeeper(tmp_path / "kept", 12, model, None))
    service.step(VideoFrame(0, 9.0, np.zeros((60, 100, 3), np.uint8)))
    assert store.events_after(0, 9)[-1].label == "unusable: dark" and not list(tmp_path.rglob("*.jpg"))
