"""`edgepipe compare` says whether runs are comparable, whichever release tested them."""

import json
import re
import shutil

import pytest
from helpers import REPOSITORY, from_checkpoint, read_json, results, write, written_config

from pipeline import main
from pipeline.config.load import dump_config
from pipeline.run.options import Options

V1 = REPOSITORY / "tests/v1"


@pytest.fixture
def compare(capsys, monkeypatch):
    monkeypatch.chdir(V1 / "scripts")  # where the stored runs' model is

    def run(*folders):
        capsys.readouterr()
        main(["compare", *map(str, folders)])
        return capsys.readouterr().out

    return run


def test_compare_tells_noise_from_a_difference(detector, tmp_path, capsys):
    from_checkpoint(detector, tmp_path / "same", NMS_IOU=0.5).test()
    from_checkpoint(detector, tmp_path / "worse", MAX_DETECTIONS=1).test()
    assert "The splits leak" not in capsys.readouterr().out
    main(["compare", str(results(detector)), str(tmp_path / "same"), str(tmp_path / "worse")])
    same, worse = capsys.readouterr().out.splitlines()[-2:]
    assert "within the noise" in same and "differs by -0." in worse and "more than" in worse


def test_the_same_labels_in_another_folder_are_comparable_and_changed_ones_are_not(tmp_path, compare):
    data = shutil.copytree(V1 / "data/voc", tmp_path / "data")
    run = V1 / "runs/version_0_2/run"

    def tested_on(root, name):
        flags = ["--weights", run / "snapshots/detector_best.pth", "--data", root, "--output", tmp_path / name]
        main(["--mode", "test", *map(str, flags), "--opts", "PIPELINE.DATA.TEST_SPLIT", "all"])
        return tmp_path / name

    first, moved = tested_on(V1 / "data/voc", "first"), tested_on(data, "moved")
    assert "within the noise" in compare(first, moved)
    labels = data / "annotations/view00.xml"
    write(labels, re.sub(r"<xmin>[^<]*", "<xmin>0.5", labels.read_text()))
    assert "the test data differ" in compare(moved, tested_on(data, "changed"))


@pytest.mark.parametrize("version, dropped", [("0_1", ""), ("0_2", ""), ("0_2", "shapes")])
def test_nothing_is_claimed_of_an_earlier_release_s_test_data_but_its_size(tmp_path, compare, version, dropped):
    stored = V1 / f"runs/version_{version}/run"
    old, new = (shutil.copytree(stored, tmp_path / name) for name in ("old", "new"))
    (old / ".edgepipe").unlink(missing_ok=True)  # so that the edited run.json is still read
    record = {key: value for key, value in read_json(old / "eval/run.json").items() if key != dropped}
    write(old / "eval/run.json", json.dumps(record, indent=1))
    flags = ["--mode", "test", "--cfg", new / "config.yml", "--data", V1 / "data/voc", "--output", new]

    main(list(map(str, flags)))
    said = compare(old, new)
    assert "AP50" in said and "test data differ" not in said and "differs by" not in said
    assert ("run `test` again" in said) == (version == "0_2")

    main([*map(str, flags), "--opts", "PIPELINE.DATA.TEST_SPLIT", "all"])
    assert "the test data differ" in compare(old, new)


def test_a_retired_script_is_no_difference(compare, tmp_path):
    old = V1 / "runs/version_0_2/run"
    config = shutil.copytree(old, tmp_path / "new") / "config.yml"
    write(config, dump_config(written_config(Options(config), check=False)))
    assert "DATA.SCRIPT" not in compare(old, tmp_path / "new") and "upright_boxes" in config.read_text()


@pytest.mark.parametrize("name", ["detector", "classifier", "segmenter", "poser"])
def test_a_test_and_a_score_of_the_same_data_are_comparable(request, name, compare, tmp_path):
    task = request.getfixturevalue(name)
    data = shutil.copytree(task.pipe_cfg.DATA.ROOT, tmp_path / "data")
    words = ["--data", data, "--source", results(task) / "eval/predictions.json", "--output", tmp_path / "scored"]
    main(["--mode", "score", *map(str, words)])
    assert "warning" not in compare(results(task), tmp_path / "scored")
