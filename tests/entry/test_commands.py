"""Commands and their flags, and what a run remembers."""

import re
import shlex
import shutil
from argparse import Namespace

import pytest
from formats import write_labelled
from helpers import hook, read_json, results, scenes, written_config

from pipeline import UsageError, main, parse_args
from pipeline.cli.commands import COMMANDS
from pipeline.cli.flags import FLAGS
from pipeline.cli.parser import parse
from pipeline.config.choices import MODES
from pipeline.config.load import flat_values
from pipeline.results.checkpoint import PRETRAINED_DETECTOR
from pipeline.run.choose_config import choose_config
from pipeline.run.options import Options
from pipeline.run.trained_run import TrainedRun


def refusal(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        main(shlex.split(words))
    return capsys.readouterr().err


def shown_help(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--help"])
    return capsys.readouterr().out


def test_the_help_describes_every_command(capsys):
    lines = shown_help(capsys).splitlines()
    assert set(MODES) < set(COMMANDS) and max(map(len, lines)) <= 80
    assert all(f"  {name:<12}{command.summary}" in lines for name, command in COMMANDS.items())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_s_help_has_its_own_flags_and_two_examples_that_parse(capsys, name):
    flags, _, examples = shown_help(capsys, name).partition("examples:\n")
    assert re.findall(r"(?m)^  (--[a-z-]+)", flags) == COMMANDS[name].flags[1:]
    commands = [shlex.split(line.partition(f" {name}")[2]) for line in examples.splitlines()]
    assert [parse([name, *words], COMMANDS).mode for words in commands] == [name, name]


def test_every_flag_serves_a_command():
    assert set(FLAGS) == {flag for command in COMMANDS.values() for flag in command.flags}


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("train photos --epochs 3", "--epochs 3 --data photos --mode train"),
        ("train --cuda photos", "--mode=train --data photos --cuda"),
        ("predict 0 --line a=0,0,1,1", "--mode predict --source 0 --line a=0,0,1,1"),
        ("label photos", "--mode label --source photos"),
        ("--local-rank=1 test", "--mode test --local_rank 1"),
    ],
)
def test_a_command_is_its_mode(short, long):
    assert parse_args(short.split()) == parse_args(long.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "commands:"),
        ("trian x", "did you mean train?"),
        ("export", "did you mean deploy?"),
        ("--cuda train x", "the command comes first"),
        ("deploy --epochs 0", "--epochs does nothing in deploy; it is for train, audit"),
        ("check x --cuda", "--cuda does nothing in check"),
        ("--mode test --track", "--track does nothing in test; it is for predict"),
        ("--mode test --precision int8", "--precision does nothing in test"),
        ("train x --data y", "x stands for --data, which is given too"),
        ("detect train x", "leave out detect"),
        ("deploy --target onnx", "did you mean onnxruntime?"),
        ("train --resume .", "the data goes before it"),
        ("check --opts SEED=1 x", "a folder goes before it"),
        ("train my photos", "photos is one word too many"),
        ("train data=x", "did you mean --data?"),
        ("train x imgsz=416", "did you mean --input-size?"),
        ("train x --epoch 3", "did you mean --epochs?"),
        ("train x TRAIN.EMA=false", "--opts TRAIN.EMA=false"),
        ("train --cfg voc.yml --opts TRAIN.EMA=false x", "'x' has no value; a folder goes before it"),
        ("train --cfg voc.yml --opts EMA=false", "did you mean PIPELINE.TRAIN.EMA?"),
        ("train --cfg voc.yml --input-size big", "such as 416 or 256x416"),
        ("train --cfg voc.yml --input-size 0", "--input-size: PIPELINE.DATA.INPUT_SIZE"),
        ("train --cfg voc.yml --threshold 50", "--threshold: PIPELINE.PREDICT.SCORE_THRESHOLD"),
        ("train --cfg voc.yml --classes a=b,a=c", "each class once"),
        ("predict x --cfg voc.yml --drafts voc", "one of yolo, coco, labelme"),
        ("predict a rtsp://me:secret@camera/1", "rtsp://...@camera/1 is one word too many"),
        ("deploy --cfg imagefolder.yml --threshold 0.5", "--threshold does nothing for the task classes"),
        ("train --cfg anomaly.yml --threshold 0.5", "PREDICT.FALSE_ALARMS=0.01"),
        ("predict x --cfg anomaly.yml --drafts coco", "--drafts does nothing for the task anomaly"),
        ("test --cfg voc.yml --opts MODEL.TASK=mine", "as in python task.py test"),
        ("train", "edgepipe train DIR"),
        ("train --resume", "there is no run in results"),
        ("test", "train first"),
        ("audit", "edgepipe audit DIR"),
    ],
)
def test_a_mistaken_line_is_refused_with_the_way_on(capsys, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, words)


def test_a_script_may_give_one_flag_to_every_mode(capsys):
    assert parse_args(["--mode", "check", "--cuda", "--epochs", "3"]).epochs == 3
    assert "warning: --epochs does nothing in check" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        ("train --input-size 416", "DATA.INPUT_SIZE", [416, 416]),
        ("train --input-size 256x416", "DATA.INPUT_SIZE", [256, 416]),
        ("deploy --precision int8", "DEPLOY.PRECISION", "int8"),
        ("predict --threshold 0", "PREDICT.SCORE_THRESHOLD", 0),
        ("predict --drafts coco,yolo", "PREDICT.DRAFTS", ["coco", "yolo"]),
        ("train --classes 'van=car, big truck = car,1=2,sign='", "DATA.CLASS_MAP",
         {"van": "car", "big truck": "car", "1": "2", "sign": None}),
        ("predict --classes car,van=car", "DATA.CLASS_MAP", {"car": "car", "van": "car", "*": None}),
        ("train --classes car,*=other", "DATA.CLASS_MAP", {"car": "car", "*": "other"}),
        ("train --opts TRAIN.BATCH_SIZE=16", "TRAIN.BATCH_SIZE", 16),
        ("train --opts SEED=1 TRAIN.BATCH_SIZE 16 PIPELINE.TRAIN.EMA=false", "TRAIN.BATCH_SIZE", 16),
        ("train --opts PIPELINE.TRAIN.BATCH_SIZE 16", "TRAIN.BATCH_SIZE", 16),
        ("train --opts DATA.GROUP '(a=b)'", "DATA.GROUP", "(a=b)"),
        ("train --opts DATA.GROUP=(a=b)", "DATA.GROUP", "(a=b)"),
        ("train --opts MODEL.SCRIPT=mine", "MODEL.SCRIPT", "mine"),
    ],
)  # fmt: skip
def test_a_flag_sets_its_key(words, key, value):
    options = Options.from_args(parse_args([*shlex.split(words), "--cfg", "voc.yml"]))
    assert flat_values(written_config(options))[f"PIPELINE.{key}"] == value


def test_a_misspelt_class_to_keep_is_refused(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labelled(tmp_path / "boxes", "voc", {"train": scenes(4)})
    assert "the data has no gren; did you mean green?" in refusal(capsys, "check boxes --classes gren,red")
    assert "CLASS_MAP drops blue, green, red" in refusal(capsys, "check boxes --classes cat")
    main(["check", "boxes", "--classes", "cat,red"])
    assert "the data has no cat" in capsys.readouterr().out


def test_a_task_s_own_model_key_comes_before_the_pipeline_s():
    cfg = written_config(Options({}, opts=["MODEL.NAME=mine"]), {"NAME": ""})
    assert (cfg.MODEL.NAME, cfg.PIPELINE.MODEL.NAME) == ("mine", "")


def test_a_user_s_own_parser_keeps_its_own_meanings():
    args = Namespace(cfg="voc.yml", mode="train", epochs=3, precision="16-mixed", classes=10, threshold=128, line=2)
    assert Options.from_args(args) == Options("voc.yml", epochs=3)


@pytest.fixture
def run(classifier, tmp_path, monkeypatch):
    """A trained run, moved to where commands look by default."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(results(classifier), tmp_path / "results")


def test_a_run_remembers_its_data(run, classifier, capsys):
    metrics = read_json(run / "eval/metrics.json")
    (run / "eval/metrics.json").unlink()
    main(["test"])
    assert read_json(run / "eval/metrics.json") == metrics
    assert f"The data is that of the run in results: {classifier.pipe_cfg.DATA.ROOT}" in capsys.readouterr().out
    main(["deploy", "--target", "onnxruntime"])
    assert read_json(run / "deploy_onnxruntime/verification.json")["passed"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("inspector", {"FALSE_ALARMS": 0.3, "RECALL": 0.9}),
        ("detector", {"SCORE_THRESHOLD": 0.7, "FIT_THRESHOLD": ""}),
        ("detector", {"FIT_THRESHOLD": "recall", "FIT_TARGET": 0.5}),
    ],
)
def test_a_run_keeps_its_threshold_with_other_data(name, keys, request, monkeypatch):
    task = request.getfixturevalue(name)
    stored = TrainedRun.find(results(task)).pipe
    monkeypatch.setattr(TrainedRun, "pipe", stored | {"PREDICT": stored["PREDICT"] | keys})
    options = choose_config(Options(mode="test", data=task.pipe_cfg.DATA.ROOT, output=results(task)))
    assert keys.items() <= written_config(options, check=False).PIPELINE.PREDICT.items()


def test_resuming_keeps_the_run_s_settings(run, classifier):
    before = classifier.pipe_cfg
    options = choose_config(Options(resume=True, epochs=99))
    after = written_config(options, check=False).PIPELINE
    assert (after.TRAIN.END_EPOCH, after.TRAIN.RESULTS_ROOT, after.DATA.CROP) == (99, "results", 0.8)
    assert (after.TRAIN.BATCH_SIZE, after.DATA.ROOT) == (before.TRAIN.BATCH_SIZE, before.DATA.ROOT)


def test_a_run_s_folder_is_told_from_data_and_serves_as_weights(run, capsys, tmp_path):
    assert "name it as --output results" in refusal(capsys, "test results")
    assert "give --resume --output results" in refusal(capsys, "train results")
    assert "name one, as in --output results" in refusal(capsys, "test --output .")
    assert choose_config(Options(mode="test", weights="results")).weights.name.endswith("_best.pth")
    write_labelled(tmp_path / "boxes", "voc", {"train": scenes(2)})
    assert "already holds snapshots" in refusal(capsys, "train boxes")


@pytest.mark.parametrize("output", ["resutls", "."])
def test_the_pretrained_detector_is_not_taken_for_a_run_nearby(run, capsys, output):
    assert "for your own model, give --output results" in refusal(capsys, f"deploy --output {output}")
    assert choose_config(Options(mode="predict", output=output)).note.endswith("give --output results")
    assert choose_config(Options(mode="deploy", output="everyday")).weights == PRETRAINED_DETECTOR


def test_data_that_has_moved_is_asked_for(run, capsys, monkeypatch):
    monkeypatch.setattr(TrainedRun, "data_root", run / "moved")
    assert "which is gone; name the folder where it is now, as in `deploy DIR`" in refusal(capsys, "deploy")


def test_a_task_s_script_remembers_its_config_and_its_folds(toy, toy_class, tmp_path):
    metrics = toy(KFOLD=2, AFTER_TRAIN=False).train()
    assert toy_class.from_config(mode="test", output=tmp_path / "run").test() == metrics
    with pytest.raises(UsageError, match=r"a model for each fold; name one, as in --weights .*fold_1"):
        toy_class.from_config(mode="predict", output=tmp_path / "run")


def test_a_checkpoint_starts_no_hook(toy, toy_class, tmp_path):
    toy(HOOKS=[hook("Counter")], AFTER_TRAIN=False).train()
    with pytest.raises(UsageError, match=r"has hooks; to go on with them, add --cfg .*config\.yml"):
        toy_class.from_config(resume=True, output=tmp_path / "run")
