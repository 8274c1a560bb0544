"""The tracker and the counter, on made-up detections whose right answer is known."""

import shutil
import tracemalloc

import numpy as np
import pytest
from buffers import SANITISERS, STRICT, run
from helpers import SHARED, needs_compiler, needs_real_data, python, read_json, write

from benchmarks.scenes import FAMILIES, make_scene
from pipeline import Counter, Tracker
from pipeline.exporting.proof.vectors import serialise_vectors
from pipeline.exporting.targets.ncnn import cpp
from pipeline.runtime.selftest import track_sequence
from pipeline.runtime.tracking import kalman

DOOR = {"door": [0, 200, 400, 200]}
BAY = {"bay": [[100, 100], [300, 100], [300, 300], [100, 300]]}
RATES = [2, 5, 10, 30]


def answer(*centres, score=0.9, label="car"):
    boxes = [[x - 20, y - 20, x + 20, y + 20] for x, y in centres]
    return {"labels": [label] * len(boxes), "scores": [score] * len(boxes), "boxes": boxes}


def track_and_count(scene, seconds, rate, lines=DOOR, zones=None, jitter=1.0):
    """`scene(t)` is the answer at that time, in uneven frames. Returns each frame's ids, the events, the counter."""
    tracker, counter, random = Tracker(), Counter(lines, zones), np.random.default_rng(0)
    ids, events = [], []
    for now in (np.arange(seconds * rate) + random.uniform(-0.2, 0.2, seconds * rate)) / rate:
        detections = scene(now)
        detections["boxes"] = np.reshape(detections["boxes"], (-1, 4)) + random.normal(
            0, jitter, (len(detections["boxes"]), 4)
        )
        tracked = tracker.update(detections, now)
        ids.append(tracked["ids"])
        events += counter.update(tracked, now)
    return ids, events, counter


def distinct(ids):
    return {number for frame in ids for number in frame}


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("speed", [50, 150])
def test_each_crossing_counts_once_in_its_direction(rate, speed):
    ids, events, counter = track_and_count(lambda t: answer((80, 50 + speed * t), (320, 360 - speed * t)), 5, rate)
    assert distinct(ids) == {1, 2} and counter.counts == {"door": {"car": {"in": 1, "out": 1}}}
    assert {(event["id"], event["direction"]) for event in events} == {(1, "in"), (2, "out")}


def test_an_object_that_is_over_the_line_by_its_second_frame_is_counted():
    counter = track_and_count(lambda t: answer((80, 170 + 120 * t)), 2, 2)[2]
    assert counter.counts["door"] == {"car": {"in": 1, "out": 0}}


@pytest.mark.parametrize("rate", RATES)
def test_flickers_get_no_id_and_no_count(rate):
    tracker, counter = Tracker(), Counter(DOOR, BAY)
    for frame in range(60):
        detections = answer((200, 180 + 40 * (frame // 4 % 2))) if frame % 4 == 0 else answer()
        tracked = tracker.update(detections, frame / min(rate, 10))
        assert tracked["ids"] == [] and counter.update(tracked, frame / min(rate, 10)) == []


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize(("speed", "after", "count"), [(60, 1, 1), (120, 1, 1), (60, -1, 0)])
def test_one_that_waits_on_the_line_counts_once_if_it_goes_on(rate, speed, after, count):
    def scene(t):
        return answer((80, 200 + speed * (min(t - 2, 0) + after * max(t - 10, 0))))

    ids, events, _ = track_and_count(scene, 12, rate, jitter=2.5)
    assert distinct(ids) == {1} and [event["direction"] for event in events] == ["in"] * count


@pytest.mark.parametrize("rate", RATES)
def test_one_that_is_hidden_as_it_crosses_keeps_its_id_and_counts(rate):
    ids, events, _ = track_and_count(lambda t: answer() if 2.4 < t < 3.6 else answer((80, 20 + 60 * t)), 6, rate)
    assert distinct(ids) == {1} and len(events) == 1


@pytest.mark.parametrize("rate", RATES)
def test_one_that_passes_beyond_an_end_is_not_counted_until_it_comes_back_through(rate):
    assert track_and_count(lambda t: answer((430, 50 + 60 * t)), 5, rate)[1] == []
    _, events, _ = track_and_count(lambda t: answer((400 + 90 * np.sin(t / 2), 200 - 90 * np.cos(t / 2))), 13, rate)
    assert [event["direction"] for event in events] == ["out"]


@pytest.mark.parametrize("length", [100, 200, 300, 500])
@pytest.mark.parametrize("speed", [10, 14, 20, 40])
def test_a_car_that_the_frame_s_edges_cut_keeps_its_id_and_counts_at_every_line(length, speed):
    tracker, ids = Tracker(), []
    counter = Counter({str(y): [0, y, 768, y] for y in (120, 216, 320)})
    for frame, front in enumerate(range(30, 402 + length, speed)):
        box = [100, max(front - length, 0), 100 + length * 2 / 3, min(front, 432)]
        tracked = tracker.update({"labels": ["car"], "scores": [0.9], "boxes": [box]}, frame / 12.5)
        counter.update(tracked, frame / 12.5)
        ids.append(tracked["ids"])
    assert distinct(ids) == {1} and list(counter.counts.values()) == [{"car": {"in": 1, "out": 0}}] * 3


@pytest.mark.parametrize("interval", [2.5, 5, 30])
def test_a_slow_camera_gives_one_id_and_one_count_but_a_break_joins_no_one(interval):
    def count(times):
        tracker, counter = Tracker(), Counter(DOOR)
        frames = [tracker.update(answer((80, 40 * frame)), now) for frame, now in enumerate(times)]
        events = [event for tracked, now in zip(frames, times, strict=True) for event in counter.update(tracked, now)]
        return distinct(tracked["ids"] for tracked in frames), len(events)

    assert count(interval * np.arange(10)) == ({1}, 1)
    assert count(np.arange(10) / 2 + 600 * (np.arange(10) > 5)) == ({1, 2}, 0)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("hidden", [2.5, 5])
def test_one_that_stands_hidden_in_a_zone_has_one_stay_though_many_pass(rate, hidden):
    def scene(t):
        passing = [(60 * (t - start), 500) for start in range(-5, 25) if 0 < t - start < 6]
        return answer(*passing, *[(min(20 + 60 * t, 200), 200)] * int(t % 10 < 10 - hidden))

    events = track_and_count(scene, 24, rate, {}, BAY)[1]
    assert [event["direction"] for event in events] == ["in"]


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("gap", [1, 3, 5])
def test_the_next_large_one_to_come_in_is_not_taken_for_the_one_that_left(rate, gap):
    def scene(t):
        front = 250 * (t % (4 + gap))
        box = [max(front - 250, 0), 20, min(front, 750), 420]
        return {key: value * int(box[2] - box[0] > 30) for key, value in (answer((0, 0)) | {"boxes": [box]}).items()}

    ids, _, counter = track_and_count(scene, 4 * (4 + gap), rate, {"door": [380, 440, 380, 0]})
    assert len(distinct(ids)) == 4 and counter.counts == {"door": {"car": {"in": 4, "out": 0}}}


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize(("back_at", "ids_and_counts"), [(170, (1, 0)), (230, (2, 0))])
def test_one_that_is_hidden_as_it_stops_comes_back_only_where_it_was(rate, back_at, ids_and_counts):
    stop = 2 if back_at == 170 else 5  # the first is hidden at once, and the second only after it has stood

    def scene(t):
        return answer((80, min(50 + 60 * t, 170))) if t < stop + 0.2 else answer(*[(80, back_at)] * int(t > stop + 3))

    ids, events, _ = track_and_count(scene, 10, rate, jitter=0.3)
    assert (len(distinct(ids)), len(events)) == ids_and_counts


@pytest.mark.parametrize("seed", range(50, 60))
def test_a_sliver_that_is_missed_as_it_leaves_does_not_turn_back_to_the_next_one(seed):
    tracker, counter, random = Tracker(), Counter({"door": [320, 480, 320, 0]}), np.random.default_rng(seed)
    for frame in range(194):
        front = 20 * (frame % 97)
        box = ([front - 800, -60, front, 540] + random.normal(0, 16, 4)).clip(0, [640, 480, 640, 480])
        count = int(box[2] - box[0] >= 10 and random.random() > 0.1)
        detections = {"labels": ["car"] * count, "scores": [0.9] * count, "boxes": [box] * count}
        counter.update(tracker.update(detections, frame / 10), frame / 10)
    assert counter.counts == {"door": {"car": {"in": 2, "out": 0}}}


def test_weak_echoes_of_an_object_confirm_no_second_track():
    def scene(t):
        echo = answer((105, 50 + 30 * t), score=0.6 if 0.95 < t < 1.05 else 0.2)
        return {key: value + echo[key] for key, value in answer((80, 50 + 30 * t)).items()}

    assert distinct(track_and_count(scene, 4, 10, jitter=0)[0]) == {1}


@pytest.mark.parametrize(("last", "count"), [(203, 0), (210, 1)])
def test_one_that_vanishes_just_past_the_line_counts_soon_after(last, count):
    events = track_and_count(lambda t: answer(*[(80, last + 30 * (t - 3))] * int(t < 3.05)), 4, 10, jitter=0)[1]
    assert len(events) == count


def test_another_tracker_s_objects_with_no_id_are_not_counted():
    counter = Counter(DOOR, BAY)
    assert not any(counter.update(answer((200, y)) | {"ids": [-1]}, now) for now, y in enumerate([150, 250, 150]))


def test_clean_boxes_give_the_true_counts_of_simulated_scenes():
    wrong = crossings = 0
    for scene in (make_scene(family, seed, is_clean=True) for family in FAMILIES for seed in (500, 501)):
        tracker, counter = Tracker(), Counter(scene.lines)
        for detections, now in zip(scene.answers(), scene.times, strict=True):
            counter.update(tracker.update(detections, now), now)
        for line, counts in counter.counts.items():
            wrong += np.abs(np.subtract([*counts.get("a", {0: 0}).values()], scene.counts[line])).sum()
            crossings += sum(scene.counts[line])
    assert wrong <= 0.01 * crossings > 5


def test_weak_detections_keep_a_track_but_start_none():
    ids, _, _ = track_and_count(lambda t: answer((80, 50 + 30 * t), score=0.9 if t < 1 else 0.15), 8, 10)
    assert ids[-1] == [1] and distinct(ids) == {1}
    assert not distinct(track_and_count(lambda t: answer((80, 50), score=0.45), 3, 10)[0])
    assert track_and_count(lambda t: answer((80, 50), score=0.9 if t < 1 else 0.05), 3, 10)[0][-1] == []
    assert track_and_count(lambda t: answer((80, 50), score=0.5), 1, 10)[0][-1] == [1]


def test_a_flickering_or_doubled_class_makes_one_track_of_the_usual_class():
    def scene(t):
        detections = answer((80, 50 + 60 * t), label="truck" if round(10 * t) % 3 == 2 else "car")
        twin = answer((81, 50 + 60 * t), score=0.6, label="bus")
        return {key: detections[key] + twin[key] for key in detections}

    ids, _, counter = track_and_count(scene, 5, 10)
    assert distinct(ids) == {1} and counter.counts["door"] == {"car": {"in": 1, "out": 0}}


def test_two_that_meet_keep_their_ids():
    ids, _, _ = track_and_count(lambda t: answer((50 + 80 * t, 100), (370 - 80 * t, 112)), 4, 10, jitter=0.5)
    assert ids[3] == ids[-1] == [1, 2]


def test_further_fields_follow_their_objects_and_the_answer_is_left_alone():
    tracker = Tracker(object_fields=["notes"])
    fields = {"keypoints": np.arange(6).reshape(2, 1, 3), "notes": ["new", "old"], "size": 7}
    tracker.update(answer((200, 200)), 0)
    given = answer((50, 50), (202, 200)) | fields
    tracked = tracker.update(given, 0.2)
    assert (tracked["ids"], tracked["notes"], tracked["size"]) == ([1], ["old"], 7)
    assert tracked["keypoints"].tolist() == [[[3, 4, 5]]] and len(given["labels"]) == 2 and "ids" not in given


@pytest.mark.parametrize(
    ("field", "value"),
    [("size", [480, 640]), ("size", (480, 640)), ("mask", np.zeros((2, 5))), ("regions", [[0, 0, 1, 1], [2, 2, 3, 3]])],
)
def test_a_field_of_the_whole_image_stays_whole_though_it_is_as_long_as_the_labels(field, value):
    tracker = Tracker()
    tracker.update(answer((200, 200)), 0)
    tracked = tracker.update(answer((50, 50), (202, 200)) | {field: value}, 0.2)
    assert tracked["ids"] == [1] and tracked[field] is value


def test_a_list_that_is_not_named_follows_once_its_length_has_changed_with_the_labels():
    tracker, of_the_image = Tracker(), {"size": [480, 640], "weather": ["rain"]}
    tracker.update(answer((200, 200)) | of_the_image | {"depths": [7.0]}, 0)
    tracked = tracker.update(answer((50, 50), (202, 200)) | of_the_image | {"depths": [3.0, 7.1]}, 0.2)
    assert (tracked["ids"], tracked["depths"], tracked["size"], tracked["weather"]) == (
        [1],
        [7.1],
        [480, 640],
        ["rain"],
    )


@pytest.mark.parametrize("field", ["keypoints", "corners", "masks", "areas"])
def test_each_built_in_field_of_an_object_follows_it(field):
    tracker = Tracker()
    tracker.update(answer((200, 200)), 0)
    assert tracker.update(answer((50, 50), (202, 200)) | {field: ["new", "old"]}, 0.2)[field] == ["old"]


@pytest.mark.parametrize("rate", RATES)
def test_a_zone_knows_who_is_inside_and_for_how_long(rate):
    _, events, counter = track_and_count(lambda t: answer((20 + 50 * t, 150), (200, 250)), 8, rate, {}, BAY)
    assert counter.counts == {"bay": {"car": {"in": 2, "out": 1}}}
    assert events[-1]["stay"] == pytest.approx(4.2, abs=0.6) and counter.inside == {
        "bay": {2: pytest.approx(7.4, abs=0.7)}
    }
    (lost,) = counter.update({"ids": [], "labels": [], "boxes": []}, 15)
    assert (lost["id"], lost["direction"], counter.inside) == (2, "out", {"bay": {}})
    assert len(track_and_count(lambda t: answer((100, 200)), 9, rate, {}, BAY, jitter=2.5)[1]) == 1


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Counter({"a": [1, 2, 1, 2]}), "two different ends"),
        (lambda: Counter({"a": [1, 2, 3]}), "pairs of x and y"),
        (lambda: Counter({"a": [1, 2, 3, np.nan]}), "finite"),
        (lambda: Counter(zones={"a": [[0, 0], [1, 1], [2, 2]]}), "around an area"),
        (lambda: Counter({"bay": [0, 0, 1, 1]}, BAY), "both a line and a zone"),
        (lambda: Counter(DOOR).update(answer(), 0), "needs the ids"),
        (lambda: Tracker(50), "from 0 to 1"),
        (lambda: Tracker().update({"labels": [], "scores": []}, 0), "needs labels, scores and boxes"),
        (lambda: Tracker().update(answer((np.nan, 0)), 0), "finite"),
        (lambda: [tracker.update(answer(), now) for tracker in [Tracker()] for now in (1, 0)], "time must go on"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_memory_stays_flat_while_objects_come_and_go():
    tracker, counter, used = Tracker(), Counter(DOOR, BAY), []
    tracemalloc.start()
    for frame in range(2400):
        detections = answer((150, 40 * (frame % 10))) if frame % 20 < 10 else answer()
        counter.update(tracker.update(detections, frame / 2), frame / 2)
        used += [tracemalloc.get_traced_memory()[0]] if frame % 600 == 599 else []
    tracemalloc.stop()
    assert counter.counts["door"]["car"]["in"] == 120 and used[-1] - used[1] < 8000


def test_a_crowd_keeps_its_ids_and_pairs_are_found_as_by_trying_all(monkeypatch):
    grid = np.mgrid[0:40, 0:25].reshape(2, -1).T * 70.0
    ids, _, _ = track_and_count(lambda t: answer(*(grid + 50 * t)), 1, 10)
    assert ids[2] == ids[-1] == list(range(1, 1001))
    centres, reach, others = np.random.default_rng(0).uniform(0, 100, (3, 60, 2))
    actual = set(zip(*kalman.pairs_within(centres, reach / 5, others), strict=True))
    monkeypatch.setattr(kalman, "MAX_BRUTE_FORCE_PAIRS", 10**6)
    assert actual == set(zip(*kalman.pairs_within(centres, reach / 5, others), strict=True)) != set()


@needs_compiler
@pytest.mark.parametrize(
    ("files", "constants", "step"),
    [
        (("infer.py", "cpp/edgepipe_tracker.h"), ("LOST_SECONDS = 6.0", "kLostSeconds = 6"), "tracking"),
        (("infer.py", "cpp/edgepipe_counter.h"), ("MARGIN = 0.35", "kMargin = 0.35"), "counting"),
    ],
)
def test_a_changed_tracker_or_counter_fails_the_self_test(bundle_of, tmp_path, files, constants, step):
    bundle = shutil.copytree(bundle_of("detector"), tmp_path / "copy")
    for file, constant in zip(files, constants, strict=True):
        write(bundle / file, (bundle / file).read_text().replace(constant, f"{constant} / 10"))
    assert f"{step} gives other" in python(bundle / "infer.py", "--self-test", check=1).stdout
    run("g++", *STRICT, bundle / "cpp/replay.cpp", "-o", bundle / "replay")
    assert f"{step} gives other" in run(bundle / "replay", bundle, status=1)


@needs_compiler
@needs_real_data
def test_cpp_gives_python_s_ids_and_events_on_real_and_simulated_detections(bundle_of, tmp_path):
    bundle, sequences, cases = shutil.copytree(bundle_of("detector"), tmp_path / "copy"), [], []
    for name, rate, step in [("ETH-Bahnhof", 14, 1), ("ADL-Rundle-8", 30, 5), ("PETS09-S2L1", 7, 3)]:
        rows = np.loadtxt(SHARED / f"mot15/{name}/det/det.txt", delimiter=",")
        rows = rows[rows[:, 0] % step == 0]
        labels, corners = rows[:, 4].round() % 2, rows[:, 2:4]
        sequence = np.column_stack([rows[:, 0] / rate, labels, rows[:, 6], corners, corners + rows[:, 4:6]])
        sequences.append(sequence)
    for family in ("large", "fast", "slow camera", "pillar", "hidden standing"):
        scene = make_scene(family, 3, is_clean=False)
        times = np.repeat(scene.times, list(map(len, scene.frames)))
        sequences.append(np.column_stack([times, 0 * times, np.roll(np.vstack(scene.frames), 1, 1)]))
    for sequence in sequences:
        parts = {
            "case": [1, 1, 0.8 if len(cases) < 3 else 0.5],
            "sequence": sequence,
            "line": [320, 0, 400, 600],
            "zone": [0, 0, 500, 99, 300, 600],
        }
        case = {key: np.array(values, "<f4").tobytes() for key, values in parts.items()}
        cases.append(case | track_sequence(case))
    manifest = read_json(bundle / "detector.json")
    manifest[0]["files"]["vectors"]["bytes"] = len(vectors := serialise_vectors(manifest[1], cases))
    write(bundle / "self_test.vectors", vectors), cpp.write_cpp(manifest, bundle)
    run("g++", *STRICT, *SANITISERS, bundle / "cpp/replay.cpp", "-o", bundle / "replay")
    assert all(len(case["events"]) > 200 for case in cases[:3]) and "proven" in run(bundle / "replay", bundle)
