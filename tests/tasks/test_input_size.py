"""The input size that follows the data."""

import numpy as np
import pytest
from formats import write_labelled
from helpers import dotted, scenes, snapshot, write

from pipeline.tasks import Detection
from pipeline.tasks.input_size import choose_input_size, describe_input_size
from pipeline.types import TrainingSizes

USUAL = [320, 320]
QUIET = {"AFTER_TRAIN": False, "EVAL_INTERVAL": -1, "FIT_THRESHOLD": "", "NUM_WORKERS": 0}


def sizes(photos, side=None):
    count = len(photos) if side else 0
    return TrainingSizes(np.array(photos), np.full(count, side or 0), np.arange(count))


@pytest.mark.parametrize(
    ("photos", "side", "chosen"),
    [
        ([(640, 640)], 200, [320, 320]),
        ([(640, 640)], 52, [384, 384]),
        ([(640, 640)], 10, [448, 448]),
        ([(480, 640)], 200, [320, 320]),
        ([(400, 600)], 200, [256, 384]),
        ([(1920, 1080)], None, [416, 224]),
        ([(375, 1242)], 30, [256, 800]),
        ([(480, 640), (640, 480)], 200, [320, 320]),
        ([(640, 640)] * 9 + [(100, 4000)], 200, [320, 320]),
        ([(10, 9000)], None, [32, 3200]),
    ],
)
def test_the_photos_give_the_proportions_and_the_objects_the_area(photos, side, chosen):
    assert choose_input_size(sizes(photos, side), USUAL, 32) == chosen


def test_it_says_why_and_what_that_costs():
    said = describe_input_size(sizes([(375, 1242)], 30), [256, 800], USUAL)
    assert "256x800" in said and "under 19 pixels" in said and "2.0 times the work of --input-size 320x320" in said


@pytest.fixture
def wide(tmp_path):
    return write_labelled(tmp_path / "wide", "voc", {"train": scenes(2, size=(50, 200)), "test": scenes(2)})


def test_a_run_keeps_its_size_when_it_resumes_on_other_photos_and_so_does_its_config(wide, tmp_path, capsys):
    Detection.from_config(None, dotted(QUIET), data=wide, output=tmp_path / "run", epochs=1).train()
    assert "The input is 160x640, for the photos' shape: 1.0 times" in capsys.readouterr().out
    tall = write_labelled(tmp_path / "tall", "voc", {"train": scenes(2, size=(200, 50)), "test": scenes(2)})
    again = Detection.from_config(tmp_path / "run/config.yml", data=tall, output=tmp_path / "again")
    assert again.training_data()[0][0].shape == (3, 160, 640)
    Detection.from_config(None, dotted(QUIET), data=tall, output=tmp_path / "run", epochs=2, resume=True).train()
    assert [snapshot(tmp_path / "run", epoch)["input_shape"] for epoch in (1, 2)] == [[3, 160, 640]] * 2


def test_the_check_speaks_of_the_size_that_training_takes(wide, tmp_path, capsys):
    Detection.from_config(data=wide, output=tmp_path / "run", mode="check").check()
    assert "The input is 160x640" in capsys.readouterr().out


@pytest.mark.parametrize("keys", ["{INPUT_SIZE: [320, 320]}", "{FIT_INPUT_SIZE: false}", "{TILE: [64, 64]}"])
def test_a_size_of_the_user_s_or_of_tiles_stays(keys, wide, tmp_path):
    config = write(tmp_path / "mine.yml", f"BASE: voc.yml\nPIPELINE: {{DATA: {keys}}}")
    assert Detection.from_config(config, data=wide, output=tmp_path / "run").training_data()[0][0].shape == (
        3,
        320,
        320,
    )
