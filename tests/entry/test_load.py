"""Models in memory, the ladder of latencies, and runs side by side."""

import json
import os
import pickle
import shlex
import shutil
import tracemalloc

import numpy as np
import pytest
from helpers import assert_same_answers, dotted, from_checkpoint, python, read_json, results, scenes, write
from PIL import Image

from pipeline import UsageError, load, main, parse_args
from pipeline.runtime.latency import format_latency_table
from pipeline.tasks import Detection

IMAGE = next(scenes(1, seed=3))[0]


def test_load_takes_any_model_and_any_image_and_writes_nothing(detector, tmp_path, monkeypatch):
    folder, file = results(detector), write(tmp_path / "a.png", IMAGE)
    (wanted,) = from_checkpoint(detector, tmp_path / "out").predict(file)
    monkeypatch.chdir(tmp_path)
    before = sorted(map(str, [*tmp_path.rglob("*"), *folder.rglob("*")]))
    turned = Image.fromarray(np.rot90(IMAGE))
    turned.getexif()[0x0112] = 6
    for model in map(load, (folder, folder / "snapshots/detector_best.pth", folder / "deploy")):
        answers = model([file, str(file), file.read_bytes(), IMAGE, Image.open(file).convert("RGBA"), turned])
        for answer in [*answers, model(IMAGE)]:
            assert_same_answers(answer, wanted, pixels=0.01, score=1e-4)
        assert answers[0]._repr_png_().startswith(b"\x89PNG") and (answers[0].picture() != IMAGE).any()
        assert pickle.loads(pickle.dumps(answers[0])) == json.loads(json.dumps(answers[0]))
        for bad in (IMAGE / 255, IMAGE.transpose(2, 0, 1), None, "missing.png"):
            with pytest.raises(UsageError):
                model(bad)
    task = from_checkpoint(detector, tmp_path / "unused")
    assert task.predict([IMAGE, IMAGE]) == 2 * task.predict(IMAGE)
    assert sorted(map(str, [*tmp_path.rglob("*"), *folder.rglob("*")])) == before
    with pytest.raises(UsageError, match="no checkpoint, results folder or whole bundle"):
        load(tmp_path)


def test_edgepipe_is_pipeline():
    code = "import edgepipe.tasks, pipeline.tasks; from edgepipe.decoders import Boxes; import edgepipe as e"
    python("-c", f"{code}; assert e is pipeline and e.tasks is pipeline.tasks and Boxes is e.decoders.Boxes", check=0)


def test_the_ladder_reruns_without_edgepipe_and_names_what_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(Detection, "ladder", lambda task: task.at_input_sizes([{"MODEL.SIZE": "small"}], (0.5, 1)))
    ladder = Detection.from_config(None, dotted({"INPUT_SIZE": [64, 128]}), output=tmp_path, mode="latency").latency()
    rungs = read_json(tmp_path / "latency/latency.json")["rungs"]
    assert rungs == ladder["rungs"] and len(rungs) == 6 and all(r["ms"] > r["network_ms"] > 0 for r in rungs)
    assert rungs[2]["bytes"] < rungs[0]["bytes"] / 3 and rungs[3]["flops"] == 4 * rungs[0]["flops"]
    board = shutil.copytree(tmp_path / "latency", tmp_path / "board")
    for name in ("torch", "pipeline"):
        write(board / f"{name}.py", "raise ImportError")
    assert "small [64,128]" in python(board / "latency.py", cwd=os.sep, check=0, fresh=True).stdout
    timed = [rung | {"ms": ms} for rung, ms in zip(rungs, (1, 1, 1, 4, 3, 3), strict=True)]
    assert "no quicker" in format_latency_table(timed) and "Nothing fits" in format_latency_table(timed, 0.5)
    flags = parse_args(["--mode", "train", *shlex.split(format_latency_table(timed, 3.5).splitlines()[-1])])
    chosen = Detection.from_config("yolo.yml", flags.opts).pipe_cfg
    assert (chosen.DATA.INPUT_SIZE, chosen.DEPLOY.PRECISION) == ([64, 128], "fp16")


def test_compare_shows_what_differs(detector, tmp_path, capsys):
    other = shutil.copytree(results(detector), tmp_path / "other")
    write(other / "config.yml", (other / "config.yml").read_text().replace("SEED: 0", "SEED: 7"))
    (other / ".edgepipe").unlink()
    capsys.readouterr()
    main(["compare", str(results(detector)), str(other)])
    said = capsys.readouterr().out
    assert all(word in said for word in ("AP50", "latency, ms", "size, MB", "PIPELINE.SEED"))
    assert "BATCH_SIZE" not in said and "test data differ" not in said
    from_checkpoint(detector, other, TEST_SPLIT="val").test()
    main(["compare", str(results(detector)), str(other)])
    assert "test data differ" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main(["compare", str(tmp_path)])


def test_answers_keep_no_pixels_of_a_file_and_no_buffer_of_the_callers(detector, tmp_path):
    model, (frame, _) = load(results(detector) / "deploy"), next(scenes(1))
    answer = model(frame)
    picture = answer.picture()
    frame[:] = 0
    assert (answer.picture() == picture).all()
    photo = write(tmp_path / "large.png", np.zeros((1500, 2000, 3), np.uint8))
    tracemalloc.start()
    answers = model([photo] * 5)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    photo.unlink()
    assert held < 1500 * 2000 and answers[0].picture().shape == (1500, 2000, 3)


def test_load_refuses_an_image_over_the_limit_by_its_header(detector, tmp_path):
    Image.new("1", (10_001, 10_000)).save(tmp_path / "huge.png")
    for model in (load(results(detector)), load(results(detector) / "deploy")):
        for image in (tmp_path / "huge.png", (tmp_path / "huge.png").read_bytes()):
            with pytest.raises(UsageError, match="over 100 megapixels"):
                model(image)
