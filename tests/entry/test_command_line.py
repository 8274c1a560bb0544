"""Exit statuses and light imports."""

import pytest
import torch
from formats import write_labelled
from helpers import REPOSITORY, opts, python, scenes, write

from pipeline import main, parse_args


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--cfg kiti.yml --mode train", "did you mean kitti.yml"),
        ("--mode train", "or give --cfg"),
        ("--cfg voc.yml --mode train --data nowhere", "nowhere doesn't exist"),
        ("--cfg yolo.yml --mode train --data data", "use --cfg voc.yml"),
        ("--cfg voc.yml --mode test --data data", "run `train` first"),
        ("--cfg voc.yml --mode test --weights gone.pth", "no checkpoint gone.pth"),
        ("--cfg voc.yml --mode train --data data --weights data", "data is a folder"),
        ("--cfg voc.yml --mode predict", "needs --source"),
        ("--cfg voc.yml --mode score --data data --source gone.json", "no gone.json"),
        ("--cfg voc.yml --mode train --data data --output file", "can't be made"),
        ("--cfg voc.yml --mode train --data data --opts PIPELINE.DATA.INPUT_SIZE [100,100]", "multiples of 32"),
        ("--cfg voc.yml --mode train --data data --opts PIPELINE.DATA.TEST_SPLIT tset", "no labelled split 'tset'"),
        ("--cfg voc.yml --mode train --data data --opts PIPELINE.DATA.CLASSES [cat]", "the data has no cat"),
        ("--cfg voc.yml --mode train --data data --opts MODEL.NUM_CLASSES 9", "NUM_CLASSES is 9"),
        ("--cfg voc.yml --mode train --opts PIPELINE.MODEL.TASK detect", "did you mean detection"),
        ("--cfg voc.yml --mode train --opts PIPELINE.CLASS task", "module:Class"),
        ("--cfg zero_shot.yml --mode train", "nothing to train"),
        ("init data", "not an empty folder"),
        pytest.param(
            "--cfg voc.yml --mode train --cuda",
            "no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_a_mistake_gives_status_2_and_a_message(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write_labelled(tmp_path / "data", "voc", {"train": scenes(2), "val": scenes(1)}), write(tmp_path / "file", "")
    with pytest.raises(SystemExit) as caught:
        main(words.split())
    assert caught.value.code == 2 and message in capsys.readouterr().err


def test_a_task_is_named_in_the_config_or_given_any_arguments(toy_class, tmp_path):
    main(["--cfg", "toy.yml", "--mode", "train", "--output", str(tmp_path), *opts(CLASS="toy_task:Toy")])

    class Args:
        cfg, mode, cuda = str(tmp_path / "config.yml"), "test", False

    assert toy_class(Args).global_step == 12
    with pytest.raises(SystemExit, match="2"):
        parse_args(["--cfg", "toy.yml", "--mode", "trian"])


@pytest.mark.parametrize(
    ("words", "absent"),
    [
        ("--help", "torch numpy yaml rich"),
        ("--cfg voc.yml --mode score --data data --source results.json", "torch sklearn matplotlib onnx"),
    ],
)
def test_a_mode_imports_only_what_it_needs(tmp_path, words, absent):
    write_labelled(tmp_path / "data", "voc", {"val": scenes(1)}), write(tmp_path / "results.json", "[]")
    done = python("-X", "importtime", REPOSITORY / "run.py", *words.split(), cwd=tmp_path, check=0)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported and not imported & set(absent.split())


def test_a_terminal_that_cannot_show_a_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    write_labelled(tmp_path, "voc", {"train": scenes(1, ["grün"]), "val": scenes(1, ["grün"], seed=1)})
    done = python("-m", "pipeline", "--cfg", "voc.yml", "--mode", "check", "--data", ".", cwd=tmp_path, check=0)
    assert "gr\\xfcn" in done.stdout
